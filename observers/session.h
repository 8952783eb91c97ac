#pragma once

#include "observers/steps/steps.h"
#include "observers/timeline.h"
#include "recording/format/clock.h"
#include "recording/write/writer.h"

namespace recscope::observers {

/// One process's part in one recording.
struct Session {
  Session(const recording::Plan& plan, const recording::Place& place, bool ops)
      : writer(plan, place),
        steps(writer, Thread::current(), recording::monotonicNs()),
        ops(ops) {}

  /// In a child: whether the process that began the recording has stopped it.
  bool isStoppedByMain() const {
    return main_header &&
        __atomic_load_n(&main_header->stop_ns, __ATOMIC_RELAXED) != 0;
  }

  recording::Writer writer;
  Steps steps;
  const bool ops;
  const bool uses_counter = recording::isCounterTrustworthy();
  /// The number that threads put in a GpuMark, or 0 if no one collects them.
  std::atomic<uint8_t> gpu_collection{0};
  Timelines timelines;
  recording::Mapping<const recording::Header> main_header;
};

} // namespace recscope::observers
