// Decodes a file, and trusts no byte of it. Every function here may throw
// FormatError.
#pragma once

#include "recording/read/contents.h"

namespace recscope::recording {

/// Reads no finished event, unless the file is older than version 3. Such a
/// file has one checksum for everything, so its events are read to verify that.
Contents readContents(const Source& source);

/// Leaves out the finished events that do not overlap `period`.
Events
readEvents(const Source& source, const Contents& contents, Period period = {});

/// The scope that ended last on the process's main thread.
std::optional<Event> readLatest(const Source& source, const Contents& contents);

/// The finished events that the rings hold now and that overlap `period`.
std::vector<Event> readEventsDuring(const Source& source, Period period);

} // namespace recscope::recording
