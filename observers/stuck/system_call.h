#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>

namespace recscope::observers {

/// The system call that a thread is blocked in. See proc_pid_syscall(5).
struct SystemCall {
  static constexpr long kRunning = -2;

  // The number is -1 if the thread is blocked outside any call, as in a page
  // fault.
  long number = kRunning;
  std::array<uint64_t, 6> arguments{};
  uint64_t stack_pointer = 0;
  uint64_t program_counter = 0;
};

/// `task` is the thread's directory in /proc. Returns nothing if the file
/// cannot be read, as in some sandboxes.
std::optional<SystemCall> systemCallOf(const std::filesystem::path& task);

} // namespace recscope::observers
