// Reads a file that may be changing, left by a crash, damaged or something else
// altogether. It copies with pread, so not even truncation can crash it.
#pragma once

#include <stdexcept>

#include "recording/contents.h"
#include "recording/posix.h"

namespace recscope::recording {

/// Says what is wrong with a file, to follow its name: "is truncated".
struct FormatError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// These throw FormatError.

Descriptor openToRead(const std::filesystem::path& path);
Header readHeader(const Descriptor& file);
Contents readContents(const Descriptor& file, Detail detail = Detail::Events);

/// The finished events that overlap [start_ns, end_ns].
std::vector<Event>
readEventsDuring(const Descriptor& file, uint64_t start_ns, uint64_t end_ns);

/// What belongs in contents_checksum. Nothing may be writing.
uint64_t readChecksum(const Descriptor& file);

} // namespace recscope::recording
