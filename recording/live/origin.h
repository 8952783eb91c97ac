// Which process wrote a recording, who started it, and whether it still lives.
#pragma once

#include "recording/format/format.h"

namespace recscope::recording {

/// Identifies the host, its boot and the namespace of process ids. Wherever
/// this is the same, a process id means the same process.
uint64_t thisMachine();

Origin originOfThisProcess();

/// An environment variable as a number, or `fallback`.
int environmentNumber(const char* name, int fallback);

/// Whether a process of this machine is alive. With `start_ticks`, a later
/// process that has reused the id is not taken for it.
bool isAlive(uint32_t pid, uint64_t start_ticks = 0);

/// Whether a thread of this process runs, or is ready to.
bool isRunnable(uint32_t tid);

/// Whether a signal or a debugger has stopped a process of this machine.
bool isSuspended(uint32_t pid);

} // namespace recscope::recording
