#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace recscope::recording {

/// Returns at most `limit` bytes of UTF-8 `text`, without splitting a
/// character.
std::string_view cutAtCharacter(std::string_view text, size_t limit);

/// Returns `name` with "#" for each number or long hexadecimal id, as in
/// "request #", or nothing if it has neither.
std::optional<std::string> familyOf(std::string_view name);

/// Whether a user who gave `wanted` meant `name`. "step #" stands for "step 7".
bool isNamed(std::string_view name, std::string_view wanted);

/// Whether `name` ends in "#" and a number, as PyTorch's "ProfilerStep#7" does.
bool isCounted(std::string_view name);

/// Whether a GPU kernel is NCCL's: ncclKernel_, ncclDevKernel_, or for
/// symmetric memory ncclSymDevKernel_ and ncclSymkDevKernel_.
bool isCollectiveKernel(std::string_view name);

/// Whether the label, operator or kernel of a process group sends or receives.
bool isMessage(std::string_view name);

/// The prefix of the names of a run's files.
std::string prefixOf(uint64_t run);

/// The file that has a byte for each process that could not be recorded.
/// _capture/bootstrap.py writes to it too.
std::string unrecordedFileOf(uint64_t run);

} // namespace recscope::recording
