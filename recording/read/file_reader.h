// Decodes a file, and trusts no byte of it. All of this throws FormatError.
#pragma once

#include "recording/read/contents.h"

namespace recscope::recording {

/// It reads no finished event, unless the file is older than version 3. Those
/// have one checksum for everything, so it passes over them a block at a time.
Contents readContents(const Source& source);

/// Of the finished events, it has those that overlap `period`.
Events
readEvents(const Source& source, const Contents& contents, Period period = {});

/// The scope that ended last on the process's main thread.
std::optional<Event> readLatest(const Source& source, const Contents& contents);

/// The finished events that the rings hold now and that overlap `period`.
std::vector<Event> readEventsDuring(const Source& source, Period period);

} // namespace recscope::recording
