#pragma once

#include <functional>

#include "classes/torch_private.h"
#include "interface/interface.h"
#include "observers/busy_clock.h"
#include "observers/spin_lock.h"
#include "observers/steps/close_ups.h"
#include "observers/steps/device_use.h"
#include "observers/steps/rates.h"
#include "observers/steps/step_writer.h"
#include "recording/write/collectives.h"
#include "recording/write/notes.h"

namespace recscope::observers {

/// Finds the steps of one process, and writes them with their phases and their
/// samples. It is told the time. Any thread may call it.
///
/// Each thread that runs Python has a Tally, which is taken whenever the source
/// that leads ends a step there. See boundary.h. One thread trains at a time,
/// and any number may serve. Where a scope is the step, each of its instances
/// has a Tally, and those of the threads only have the time outside them.
class Steps {
 public:
  /// A thread to sample, and where it was when the sampler woke.
  struct Target {
    Thread thread;
    Tally* tally;
    PhaseLog::StretchId stretch;
    recording::PathId path;
    torch_private::InOperator in_operator;
    bool may_idle; // It is in no phase.
    bool takes_part; // In the steps.
    bool is_bystander; // It does not, and is not the main thread either.
    Thread awaited; // One that the main thread waits for as Python exits.
  };

  /// As cpuNsOf. Without one, only samples tell idleness, and none a
  /// suspension.
  using CpuClock = std::function<uint64_t(uint32_t tid)>;

  Steps(
      recording::Writer& writer,
      const Thread& thread,
      uint64_t now_ns,
      CpuClock cpu_clock = nullptr);

  /// Writes what is pending, since the job is over.
  void finish(uint64_t now_ns);

  // These three take no lock.

  /// The tally for a scope of the thread `tid` that is inside no step's scope,
  /// or null.
  Tally* tallyOf(uint32_t tid) {
    Tally* tally =
        by_tid_[tid % by_tid_.size()].load(std::memory_order_acquire);
    return tally != nullptr && tally->tid.load(std::memory_order_relaxed) == tid
        ? tally
        : nullptr;
  }

  /// Charges backward time. `tally` is null on a thread of autograd's own.
  void addBackward(Tally* tally, recording::PathId path, uint64_t ns) {
    tally =
        tally != nullptr ? tally : in_backward_.load(std::memory_order_acquire);
    if (tally != nullptr) {
      tally->addBackward(path, ns);
    }
  }

  /// An autograd node has ended, on any thread.
  void noteNodeEnd(uint64_t now_ns) {
    last_node_ns_.store(now_ns, std::memory_order_relaxed);
    // Threads of several devices may lose a count, which does no harm.
    nodes_since_launch_.store(
        nodes_since_launch_.load(std::memory_order_relaxed) + 1,
        std::memory_order_relaxed);
  }

  /// For how long collectives have run since then. DDP waits for its last
  /// buckets once the last node has run.
  uint64_t waitedSinceLastNode(uint64_t now_ns);

  /// For the scope that is the step. Null if too many are open.
  Tally* beginStep(const Thread& thread, std::string_view args, Moment now);
  void endStep(Tally& tally, Moment now);
  void endStepByHand(const Thread& thread, Moment now);

  /// A trainer ends the steps by hand until it has ended, and calls the one
  /// that is open `number`.
  void beginTraining(uint64_t number);
  void endTraining();

  /// The job has made an optimizer, so its batches are probably no steps.
  void expectOptimizer();

  /// Whether any has ended, as far as is known.
  bool hasSteps() {
    return totals(UINT64_MAX).steps != 0;
  }

  /// `longest_ns` is that of the recent steps from the index `first` on.
  StepTotals totals(uint64_t first);

  /// `tally` is that of the caller's innermost scope, if it has one. Returns
  /// what to end the phase with, or 0 if it does not count.
  uint64_t
  beginPhase(Tally* tally, const Thread& thread, Beginning what, Moment now);
  /// `optimizer` identifies the one whose step this ends, if it does.
  void endPhase(
      Tally* tally,
      uint64_t token,
      Moment now,
      uint64_t optimizer,
      bool has_thrown = false);

  /// A collection stops all Python threads, so it is a phase of every open
  /// step.
  void beginCollection(const Thread& thread, bool is_full, Moment now);
  void endCollection(const Thread& thread, Moment now);

  void joinGroup(const recording::Group& group);
  /// As CollectiveWriter::launch.
  void noteLaunch(
      const recording::Group& group,
      std::string_view name,
      uint64_t now_ns);

  /// For a collective that runs on a thread of its own.
  void beginCollective(uint64_t now_ns);
  void endCollective(uint64_t now_ns);

  struct Device {
    c10::Device device;
    bool is_timed;
    std::string_view bus_id; // Empty unless it is NVIDIA's.
    recording::Accelerators facts; // Without the count.
  };

  /// The job computes on it. Its facts may have changed since the last call.
  void useDevice(const Device& device);

  /// See recording/format/notes.h.
  void note(std::string_view key, std::string_view json) {
    const std::scoped_lock lock(lock_);
    recording::writeNote(writer_.store(), key, json);
  }

  const std::shared_ptr<recording::Captures>& captures() const {
    return close_ups_.captures;
  }

  bool isWorker() const {
    return writer_.store().role() == recording::Role::LoaderWorker;
  }

  /// A thread of Python's has started, and may come to serve a request.
  void noteThread(const Thread& thread, Moment now, bool is_daemon = true);

  /// Call it before a thread that has called any of the others exits.
  void forgetThread(uint32_t tid, uint64_t now_ns);

  /// The step, the phase and the line of the calling thread, but not its path.
  /// `tally` is as for beginPhase, and `locator` may be null.
  recording::Maker locate(
      Tally* tally,
      const Thread& thread,
      bool is_backward,
      Moment now,
      const RecscopeLocator* locator);

  // For the sampler.

  /// The process began at `birth_ns`, before this was there to sample it.
  void noteBirth(uint64_t birth_ns);
  void addEarlySample(
      std::span<const recording::SampledFrame> stack,
      uint64_t ns);

  /// Returns for how long the process has been suspended so far.
  uint64_t wake(uint64_t now_ns);
  std::vector<Target> targets();

  /// Whether a thread has ended that took no part in the steps.
  bool hasEndedABystander() {
    const std::scoped_lock lock(lock_);
    return has_ended_a_bystander_;
  }

  struct Sample {
    std::span<const recording::SampledFrame>
        stack; // Empty if the thread has not moved.
    recording::Activity activity;
    bool is_idle = false;
  };

  /// The sample stands for `ns`.
  void addSample(
      const Target& target,
      const Sample& sample,
      uint64_t ns,
      uint64_t now_ns);

  /// Since when the thread that steps has been at one place, or 0 if it is
  /// idle.
  uint64_t stillSinceNs();
  /// That one first.
  std::vector<Thread> pythonThreads();
  recording::FrameId intern(std::span<const recording::SampledFrame> stack);

  struct ProbeRequest {
    Streams streams;
    uint64_t ns; // That it is to stand for.
  };

  /// The mean time that the sampler is to leave between its rounds from now on.
  uint64_t samplePauseNs(uint64_t now_ns);

  /// For a round of samples, each of which stands for `ns`.
  std::optional<ProbeRequest> probeIfDue(uint64_t ns, uint64_t now_ns);
  /// Call it after addSample.
  void addProbe(const Target& target, bool are_devices_idle, uint64_t ns);

  void count(recording::Loss loss, uint64_t times = 1) {
    writer_.store().count(loss, times);
  }

  struct NextBeat {
    uint32_t tid; // Of the thread whose waits for a CPU it is to measure.
    uint64_t pause_ns;
  };

  /// For the heartbeat.
  NextBeat beat(const Gauges& gauges, uint64_t now_ns);
  std::vector<std::string> busIds();
  /// The heartbeat has been told to end, so a silence after this is no death.
  void endBeats();

 private:
  static constexpr size_t kMaxTallies = 256; // For threads, and for scopes.

  // Marks a caller that must not touch the device: the heartbeat, or a thread
  // that exits.
  struct Away {
    explicit Away(Steps& of) : flag(of.is_away_) {
      flag = true;
    }
    Away(const Away&) = delete;
    Away& operator=(const Away&) = delete;

    ~Away() {
      flag = false;
    }

    bool& flag;
  };

  // steps.cpp: phases and communication.
  void prepare(Moment& now);
  void skipSuspension(uint64_t now_ns);
  void showCommunication(bool has_begun, uint64_t now_ns);

  // steps_boundary.cpp: where steps end.
  void noteFirstStep(uint64_t now_ns);
  void takePart(Tally& tally, const Moment& now);
  void noteEnding(Tally& tally, Source source, uint64_t identity = 0);
  void addToRound(Tally& tally, const Ending& ending);
  void endRound(Tally& tally);
  void setMainThreadAside(const Tally& tally, uint64_t now_ns);
  void noteWaitingEnding(Tally& tally, const Ending& ending);
  void beginCloseUpAfter(Tally& tally);
  void passLead(Source source);
  Source bestWaitingSource(size_t least_endings) const;
  void giveWayTo(Source source);
  void giveWayIfDue(uint64_t now_ns, bool is_over = false);
  void trim(Tally& tally);
  void commit(Tally& tally, const Ending& ending);

  // steps_threads.cpp: the tallies of threads.
  Tally& newTally(const Thread& thread);
  void release(Tally& tally);
  Tally* findThread(uint32_t tid) const;
  Tally* addThread(const Thread& thread, const Moment& now);
  Tally* tallyForPhase(const Thread& thread, Phase phase, const Moment& now);
  Thread awaitedAtExit() const;
  bool isWatched(const Tally& tally) const;

  // steps_whereabouts.cpp
  recording::FrameId frameOf(uint64_t line, const RecscopeLocator& locator);
  Tally* tallyForPulse();
  bool mayIdle() const;

  bool trains() const {
    return isTraining(lead_.source()) && !has_step_scope_;
  }

  Tally& stepper() const {
    return *(trainer_ != nullptr ? trainer_ : home_);
  }

  bool hasBegun() const {
    return life_.first_step_ns != 0;
  }

  // The steps get the many samples of a young run, however long the start took.
  uint64_t ageNs(uint64_t now_ns) const {
    return now_ns -
        std::min(hasBegun() ? life_.first_step_ns : life_.birth_ns, now_ns);
  }

  recording::Writer& writer_;
  recording::Life& life_;
  const bool has_step_scope_;
  const CpuClock cpu_clock_;
  // Threads that share a place lose only their scopes' share of a step.
  std::array<std::atomic<Tally*>, kMaxTallies> by_tid_{};
  std::atomic<Tally*> in_backward_{nullptr};
  std::atomic<uint64_t> last_node_ns_{0};
  std::atomic<uint64_t> nodes_since_launch_{0};

  SpinLock lock_; // Guards the rest.
  recording::CollectiveWriter launches_;
  std::vector<c10::Device> devices_;
  std::vector<std::string> bus_ids_;
  DeviceUse device_use_;
  DeviceClock device_;
  StepWriter output_;
  CloseUps close_ups_;
  std::deque<Tally> tallies_; // Scopes keep pointers to them, so none is freed.
  std::vector<Tally*> spare_;
  std::vector<Tally*> scopes_; // The open steps, oldest first.
  std::vector<Tally*> threads_;
  std::vector<std::pair<Thread, bool>> started_; // With whether it is a daemon.
  // Of the thread that began to record, which is sampled in every stage.
  Tally* home_ = nullptr;
  Tally* trainer_ = nullptr; // Of the thread that trains, if one does.
  Lead lead_;
  bool has_trained_ = false;
  bool is_in_trainer_ = false;
  bool has_group_ = false;
  bool has_ended_a_bystander_ = false;
  bool is_away_ = false;
  bool has_failed_ = false; // A wait has, and nothing was launched since.
  uint64_t next_training_number_ = 0;
  uint64_t awake_ns_ = 0; // When a watching thread last ran. 0 if none does.
  uint64_t awake_cpu_ns_ = 0; // The process's time then.
  uint64_t beat_pause_ns_ = kShortestBeatNs; // Since the latest heartbeat.
  uint64_t last_token_ = 0;
  uint64_t collection_token_ = 0;
  BusyClock collectives_;
  BusyClock communicating_; // Those, and the phase Communication.
  std::unordered_map<uint64_t, recording::FrameId> line_frames_;
};

} // namespace recscope::observers
