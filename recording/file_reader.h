// Decodes a copy of a file, and trusts no byte of it.
#pragma once

#include "recording/contents.h"
#include "recording/file_copy.h"

namespace recscope::recording {

// These throw FormatError.

/// Of the finished events, it has those that overlap `period`.
Contents readContents(
    const Descriptor& file,
    Detail detail = Detail::Events,
    Period period = {});

/// The finished events in the rings that overlap `period`, and nothing else.
std::vector<Event> readEventsDuring(const Descriptor& file, Period period);

} // namespace recscope::recording
