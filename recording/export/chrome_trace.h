#pragma once

#include "recording/format/json_stream.h"
#include "recording/read/run.h"

namespace recscope::recording {

struct TraceOptions {
  /// Only this rank's processes. -1 chooses those that have none.
  std::optional<int32_t> rank;
  /// Only the kept scopes, and what ran meanwhile.
  bool is_slowest_only = false;
};

/// Writes a run's events as Chrome's trace JSON. It reads one file at a time,
/// so it takes the memory of one.
void writeChromeTrace(
    const Run& run,
    const TraceOptions& options,
    const JsonStream::Write& write,
    const OnProblem& on_problem);

} // namespace recscope::recording
