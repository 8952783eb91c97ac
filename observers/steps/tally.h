#pragma once

#include <atomic>
#include <deque>
#include <map>

#include "observers/steps/phase_log.h"
#include "recording/write/history.h"
#include "recording/write/path_table.h"

namespace recscope::observers {

/// What the sampler needs to know about a thread. All zeros mean no thread.
struct Thread {
  uint64_t handle = 0; // Its pthread_t, by which Python knows it.
  uint32_t tid = 0;
  const void* probe = nullptr; // See torch_private::operatorProbe.

  static Thread current();
};

/// What a probe of the devices has found. See observers/steps/idle_estimator.h.
enum class Probe : uint8_t { None, Busy, Idle };

/// A sample's place in the file.
struct SampleId {
  uint64_t key; // The SampleKey that it was taken under.
  bool is_in_file; // Whether the file already has its time under `key`.
  recording::Activity activity;
  Phase phase; // The phase that its stretch ended up with.
  Probe probe; // If it is a probe, its time overlaps that of ordinary samples.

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
  std::optional<Usage> usage; // Copied from the step's StepEnding.
  // For a slow step that awaits the next heartbeat: how much of its time that
  // may still show to have been a wait for a CPU.
  uint64_t unexplained_ns = 0;
};

/// Collects the phases, scopes and samples of a thread since its last step, or
/// of one instance of the step scope. The lock of Steps guards it, except where
/// a comment says otherwise.
class Tally {
 public:
  /// Only the paths whose ids are below this number get a time in a step. A
  /// parent's id is lower than its children's.
  static constexpr uint32_t kMaxPaths = 8192;

  /// What the thread was doing at its latest sample.
  struct LastSample {
    recording::FrameId frame = 0;
    recording::Activity activity = recording::Activity::Python;
    bool is_idle = false;
  };

  explicit Tally(const recording::PathTable& paths);

  /// Forgets all but the phases that are open.
  void restart(const Moment& now, DeviceClock* device);

  /// Forgets the thread and its open phases, so that the tally can be reused.
  void reset();

  /// Removes everything up to `ending`, and returns it as a step. The time for
  /// which the thread waited for work is left out.
  EndedStep take(const StepEnding& ending, uint64_t sample_pause_ns);

  /// Keeps the scopes' times up to `ending` apart from later ones, since
  /// `ending` may yet turn out to end a step.
  void setScopesAside(const StepEnding& ending);

  /// Removes and returns the samples so far, which will then be in no step.
  Samples takeSamples();

  /// Whether the log has grown so long that trim must shorten it.
  bool isFull() const {
    return log.numFinished() >= kMaxStretches;
  }

  /// Removes and returns the oldest samples since the last step, up to a total
  /// time of `ns`.
  Samples takeFirstSamples(uint64_t ns);

  /// Replaces the older half of the log with its totals. No step can end in
  /// that half afterwards.
  void trim(bool trains);

  /// The phases of the step that `ending` would end.
  recording::PhaseTimes phasesUntil(const StepEnding& ending) const;

  /// If `phase` is set, it overrides the phase of `stretch`.
  void addSample(
      recording::SampleKey key,
      bool is_in_file,
      uint64_t ns,
      PhaseLog::StretchId stretch,
      std::optional<Phase> phase);

  /// Adds a probe that stands for `ns`, at the place of the latest sample.
  void addProbe(Probe probe, uint64_t ns);

  /// Returns when the thread last began or ended a phase. With `may_idle`,
  /// being seen idle counts as progress too.
  uint64_t progressNs(bool may_idle) const {
    return std::max(log.progressNs(), may_idle ? idle_at_ns : 0);
  }

  /// Returns the frame that most samples have been in since the last progress,
  /// or 0.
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

  // The same as thread.tid, but readable with no lock. It is set only for a
  // thread's own tally.
  std::atomic<uint32_t> tid{0};

  PhaseLog log;
  Thread thread;
  std::string args;
  std::optional<LastSample> last_sample;
  uint64_t idle_at_ns = 0;
  uint64_t moved_ns = 0; // When the thread was first seen on its latest line.
  uint64_t num_samples = 0;
  uint64_t sampled_ns = 0; // The time that all its samples stand for.
  uint64_t close_up_ns = 0;

  // Only a thread's own tally uses the remaining public fields.
  bool takes_part = false; // The thread has begun a phase of a step.
  // The thread's CPU time when the open step began.
  std::optional<uint64_t> cpu_ns;
  std::deque<StepEnding>
      endings; // The endings of the sources that do not lead.
  Rounds rounds;
  Rounds waiting_rounds; // The rounds of the model calls in `endings`.
  // The leader's latest ending, while its round is still open.
  std::optional<StepEnding> in_round;
  // The source that the next request to a loader would count as.
  StepSource next_batch = StepSource::None;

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
  uint64_t idleNsIn(const EndedStep& ended, const StepEnding& ending);
  std::vector<recording::ScopeTime> takeScopes();

  const recording::PathTable& paths_;
  std::atomic<uint64_t> start_ns_{0};
  // Indexed by path. The pages that no path touches take no physical memory.
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): it comes from calloc
  std::unique_ptr<ScopeTimes[], Free> scopes_;
  // One bit for each path, which is set if the path has any time in scopes_.
  std::array<std::atomic<uint64_t>, kMaxPaths / 64> touched_{};
  // The times that setScopesAside has kept, each with its StepEnding::stretch.
  std::deque<std::pair<uint64_t, recording::ScopeTime>> scopes_aside_;
  std::vector<Sample> samples_; // The samples of the stretches in the log.
  // The totals, samples and events of the stretches that have left the log, and
  // whose phases are therefore final.
  PhaseLog::Sum settled_;
  Samples settled_samples_;
  DeviceMarks settled_marks_;
  uint64_t num_settled_probes_ = 0;
  // The share of the latest sampled waits that were waits for work.
  double idle_share_ = 1;
  Vote vote_;
};

} // namespace recscope::observers
