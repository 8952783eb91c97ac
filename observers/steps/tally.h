#pragma once

#include <atomic>
#include <map>

#include "observers/steps/phase_log.h"
#include "recording/write/history.h"
#include "recording/write/path_table.h"

namespace recscope::observers {

/// What the sampler needs of a thread. It is all zero for none.
struct Thread {
  uint64_t handle = 0; // Its pthread_t, by which Python knows it.
  uint32_t tid = 0;
  const void* probe = nullptr; // See torch_private::operatorProbe.

  static Thread current();
};

/// A step, or the part of one up to an optimizer's step.
struct Piece {
  struct SampleId {
    uint64_t key; // The SampleKey that the file has it under for now.
    recording::Activity activity;
    Phase phase; // As it turned out.

    auto operator<=>(const SampleId&) const = default;
  };

  recording::Step step;
  DeviceMarks marks;
  std::map<SampleId, uint64_t> samples;

  void append(Piece next);
};

/// What is known of a step that is open. Steps' lock guards it, but for the
/// functions that say otherwise.
class Tally {
 public:
  /// A step tells only the paths below this number apart. Parents come first.
  static constexpr uint32_t kMaxPaths = 8192;

  Tally();

  /// Forgets all but the phases that are open.
  void restart(
      const Moment& now,
      DeviceClock* device,
      const recording::PathTable& paths);

  /// Returns all since the start, and starts again from the same moment.
  Piece take(const Moment& now, const recording::PathTable& paths);

  /// Keeps the log short in a step that goes on and on.
  void trim() {
    if (log.numFinished() >= kMaxStretches) [[unlikely]] {
      settle(kMaxStretches / 2, nullptr);
    }
  }

  /// `phase` overrides that of `stretch`.
  void addSample(
      recording::SampleKey key,
      recording::Activity activity,
      uint64_t ns,
      PhaseLog::StretchId stretch,
      std::optional<Phase> phase);

  /// Where most samples have been since the last progress, or 0.
  recording::FrameId stuckFrame() const {
    return vote_.since_ns == log.progressNs() ? vote_.frame : 0;
  }

  // The thread that runs the step calls these with no lock, as do autograd's
  // threads while it waits for them.

  void addScope(recording::PathId path, uint64_t start_ns, uint64_t end_ns) {
    // A scope may have begun in an earlier step.
    const uint64_t from = start_ns_.load(std::memory_order_relaxed);
    if (path < kMaxPaths && end_ns > from) {
      add(scopes_[path].forward_ns, end_ns - std::max(start_ns, from));
    }
  }

  void addBackward(recording::PathId path, uint64_t ns) {
    if (path < kMaxPaths) {
      add(scopes_[path].backward_ns, ns);
    }
  }

  std::atomic<recording::PathId> innermost{recording::kRootPath};

  PhaseLog log;
  Thread thread;
  std::string args;

 private:
  static constexpr size_t kMaxStretches = 4096;
  static constexpr size_t kMaxSamples = 4096;

  struct ScopeTimes {
    uint64_t forward_ns;
    uint64_t backward_ns; // Without that of the path's children.
  };

  struct Sample {
    recording::SampleKey key;
    recording::Activity activity;
    std::optional<Phase> phase;
    PhaseLog::StretchId stretch;
    uint64_t ns;
  };

  struct Vote {
    uint64_t since_ns = 0;
    recording::FrameId frame = 0;
    uint64_t lead_ns = 0;
  };

  struct Free {
    void operator()(ScopeTimes* times) const {
      std::free(times);
    }
  };

  static void add(uint64_t& sum, uint64_t ns) {
    const std::atomic_ref word(sum);
    word.store(
        word.load(std::memory_order_relaxed) + ns, std::memory_order_relaxed);
  }

  void settle(size_t stretches, DeviceMarks* marks);
  void settleSamplesBefore(PhaseLog::StretchId end);
  std::vector<recording::ScopeTime> takeScopes(
      const recording::PathTable& paths);

  std::atomic<uint64_t> start_ns_{0};
  // By path. The pages that no path reaches take no memory.
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): it comes from calloc
  std::unique_ptr<ScopeTimes[], Free> scopes_;
  std::vector<ScopeTimes> children_; // Scratch space of takeScopes.
  std::vector<Sample> samples_; // Of the stretches in the log.
  Piece settled_;
  Vote vote_;
};

} // namespace recscope::observers
