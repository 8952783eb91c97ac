// Reads the section Memory, and trusts no byte of it. It throws FormatError.
#pragma once

#include "recording/format/memory.h"
#include "recording/read/file_copy.h"

namespace recscope::recording {

/// It is empty for a process whose memory was not tracked.
struct MemoryContents {
  Memory::Head head{};
  std::vector<DeviceMemory> devices;
  /// Their devices, phases and uses are valid. Their paths and frames are
  /// unchecked.
  std::vector<Holder> holders;
};

MemoryContents readMemory(SectionReader& sections, const Header& header);

} // namespace recscope::recording
