#pragma once

#include <recscope/recscope.h>

#include "observers/shared_scope.h"
#include "observers/steps/steps.h"
#include "observers/timeline.h"
#include "recording/format/clock.h"
#include "recording/write/writer.h"

namespace recscope::observers {

/// One process's part in one recording.
struct Session {
  Session(
      const recording::Plan& plan,
      const recording::Place& place,
      const RecordingOptions& options)
      : writer(plan, place),
        steps(writer, Thread::current(), recording::monotonicNs(), &cpuNsOf),
        ops(options.ops),
        tracks_memory(options.memory) {}

  /// In a child: whether the process that began the recording has stopped it.
  bool isStoppedByMain() const {
    return main_segment && main_segment->isStopped();
  }

  /// The source of `id`, which starts at 1. A forked child counts on from its
  /// parent.
  static inline std::atomic<uint64_t> count{0};

  const uint64_t id = ++count;
  recording::Writer writer;
  Steps steps;
  const bool ops;
  const bool tracks_memory;
  const bool uses_counter = recording::isCounterTrustworthy();
  /// The number that threads put in a GpuMark, or 0 while no GPU work is
  /// collected.
  std::atomic<uint8_t> gpu_collection{0};
  Timelines timelines;
  SuspendedScopes suspended;
  /// How many threads are inside a backward pass that they began.
  std::atomic<uint32_t> backward_passes{0};
  /// The total time for which autograd's own threads have worked on such
  /// passes.
  std::atomic<uint64_t> engine_ns{0};
  // In a child, the main process's segment. It is null if the child does not
  // stop when that process does.
  recording::Segment::Ptr main_segment;
};

} // namespace recscope::observers
