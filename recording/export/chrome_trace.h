#pragma once

#include "recording/format/json_stream.h"
#include "recording/read/run.h"

namespace recscope::recording {

struct TraceOptions {
  /// If set, only this rank's processes are written. -1 chooses the processes
  /// that have no rank.
  std::optional<int32_t> rank;
  /// Writes only the scopes that `keep_slowest` kept, and what ran during them.
  bool is_slowest_only = false;
};

/// Writes a run's events as Chrome's trace JSON. It reads one file at a time,
/// so it holds only one file's events in memory.
void writeChromeTrace(
    const Run& run,
    const TraceOptions& options,
    const JsonStream::Write& write,
    const OnProblem& on_problem);

} // namespace recscope::recording
