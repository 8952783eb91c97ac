#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace recscope::observers {

/// Returns the names of the native functions that another thread of this
/// process is in, innermost first. It needs no signal and no ptrace, because it
/// unwinds a copy of the stack with the system's libdw. Without that library
/// the result is empty. A call may take a second.
std::vector<std::string> nativeStackOf(uint32_t tid);

} // namespace recscope::observers
