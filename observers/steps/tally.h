#pragma once

#include <atomic>
#include <deque>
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

/// What a probe of the devices has found. See observers/steps/idleness.h.
enum class Probe : uint8_t { None, Busy, Idle };

/// A sample's place in the file.
struct SampleId {
  uint64_t key; // The SampleKey that it was taken under.
  bool is_in_file; // Under that key.
  recording::Activity activity;
  Phase phase; // As it turned out.
  Probe probe; // With one, its time is that of other samples too.

  auto operator<=>(const SampleId&) const = default;
};

using Samples = std::map<SampleId, uint64_t>;

/// A step that has ended, and is not written yet.
struct EndedStep {
  recording::Step step;
  bool may_idle = false;
  DeviceMarks marks;
  Samples samples;
  uint64_t num_probes = 0;
  std::optional<Usage> usage; // As that of its Ending.
};

/// What is known of a thread's or a scope's time since its last step. Steps'
/// lock guards it, but for the functions that say otherwise.
class Tally {
 public:
  /// A step tells only the paths below this number apart. Parents come first.
  static constexpr uint32_t kMaxPaths = 8192;

  /// What the thread was doing at its latest sample.
  struct Sighting {
    recording::FrameId frame = 0;
    recording::Activity activity = recording::Activity::Python;
    bool is_idle = false;
  };

  explicit Tally(const recording::PathTable& paths);

  /// Forgets all but the phases that are open.
  void restart(const Moment& now, DeviceClock* device);

  /// Forgets its thread too, so that another can have it.
  void reset();

  /// Returns all up to `ending` as a step, without the time for which it idled.
  EndedStep take(const Ending& ending);

  /// Keeps the scopes' times so far apart, since `ending` may yet end a step.
  void setScopesAside(const Ending& ending);

  /// Returns the samples so far, which are to be in no step.
  Samples takeSamples();

  /// Whether the log has grown so long that trim must shorten it.
  bool isFull() const {
    return log.numFinished() >= kMaxStretches;
  }

  /// Returns the oldest of the samples since the last step that make up `ns`.
  Samples takeFirstSamples(uint64_t ns);

  /// Adds up the older half of the log. No step can end there afterwards.
  void trim(bool trains);

  /// The phases of the step that `ending` would end.
  recording::PhaseTimes phasesUntil(const Ending& ending) const;

  /// `phase` overrides that of `stretch`.
  void addSample(
      recording::SampleKey key,
      bool is_in_file,
      uint64_t ns,
      PhaseLog::StretchId stretch,
      std::optional<Phase> phase);

  /// It stands for `ns`, at the place of the latest sample.
  void addProbe(Probe probe, uint64_t ns);

  /// When it last began or ended a phase, or if it `may_idle`, was seen idle.
  uint64_t progressNs(bool may_idle) const {
    return std::max(log.progressNs(), may_idle ? idle_at_ns : 0);
  }

  /// Where most samples have been since the last progress, or 0.
  recording::FrameId stuckFrame() const {
    return vote_.since_ns == progressNs(/*may_idle=*/true) ? vote_.frame : 0;
  }

  // The thread that runs the step calls these with no lock, as do autograd's
  // threads while it waits for them.

  void addScope(recording::PathId path, uint64_t start_ns, uint64_t end_ns) {
    // A scope may have begun in an earlier step.
    const uint64_t from = start_ns_.load(std::memory_order_relaxed);
    if (path < kMaxPaths && end_ns > from) {
      add(path, scopes_[path].forward_ns, end_ns - std::max(start_ns, from));
    }
  }

  void addBackward(recording::PathId path, uint64_t ns) {
    if (path < kMaxPaths) {
      add(path, scopes_[path].backward_ns, ns);
    }
  }

  std::atomic<recording::PathId> innermost{recording::kRootPath};

  std::atomic<uint32_t> tid{0}; // That of `thread`, for a thread's own tally.

  PhaseLog log;
  Thread thread;
  std::string args;
  std::optional<Sighting> sighting;
  uint64_t idle_at_ns = 0;
  uint64_t moved_ns = 0; // When it was first seen on its latest line.
  uint64_t num_sightings = 0;
  uint64_t close_up_ns = 0;

  // For a thread's own.
  bool takes_part = false; // It has begun a phase of a step.
  std::optional<uint64_t> cpu_ns; // The thread's, as the open step began.
  std::deque<Ending> endings; // Of the sources that do not lead.
  Rounds rounds;
  Rounds waiting_rounds; // Of the calls that wait to become steps.
  std::optional<Ending>
      in_round; // The leader's latest, in a round that is open.
  Source next_batch = Source::None; // What asking a loader for more would be.

 private:
  static constexpr size_t kMaxStretches = 16384;
  static constexpr size_t kMaxSamples = 4096;

  struct ScopeTimes {
    uint64_t forward_ns;
    uint64_t backward_ns; // Without that of the path's children.
    uint64_t children_ns; // Scratch space of takeScopes.
  };

  struct Sample {
    recording::SampleKey key;
    bool is_in_file;
    recording::Activity activity;
    std::optional<Phase> phase;
    PhaseLog::StretchId stretch;
    uint64_t ns;
    Probe probe = Probe::None;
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

  void add(recording::PathId path, uint64_t& sum, uint64_t ns) {
    const std::atomic_ref word(sum);
    const uint64_t before = word.load(std::memory_order_relaxed);
    word.store(before + ns, std::memory_order_relaxed);
    if (before == 0) {
      touch(path);
    }
  }

  void touch(recording::PathId path) {
    touched_[path / 64].fetch_or(
        1ULL << (path % 64U), std::memory_order_relaxed);
  }

  SampleId idOf(const Sample& sample, bool trains) const;
  void settle(PhaseLog::StretchId end, bool trains);
  void settleSamplesBefore(PhaseLog::StretchId end, bool trains);
  uint64_t idleNsIn(const EndedStep& ended, const Ending& ending);
  std::vector<recording::ScopeTime> takeScopes();

  const recording::PathTable& paths_;
  std::atomic<uint64_t> start_ns_{0};
  // By path. The pages that no path reaches take no memory.
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): it comes from calloc
  std::unique_ptr<ScopeTimes[], Free> scopes_;
  std::array<std::atomic<uint64_t>, kMaxPaths / 64>
      touched_{}; // A bit for each.
  // Each with the first stretch after it.
  std::deque<std::pair<uint64_t, recording::ScopeTime>> scopes_aside_;
  std::vector<Sample> samples_; // Of the stretches in the log.
  PhaseLog::Sum settled_; // The stretches that have left it,
  Samples settled_samples_; // their samples,
  DeviceMarks settled_marks_; // and their events.
  uint64_t num_settled_probes_ = 0;
  double idle_share_ = 1; // Of the latest waits that were sampled.
  Vote vote_;
};

} // namespace recscope::observers
