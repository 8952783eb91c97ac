#pragma once

#include <functional>

#include "classes/torch_private.h"
#include "interface/interface.h"
#include "observers/busy_clock.h"
#include "observers/spin_lock.h"
#include "observers/steps/close_ups.h"
#include "observers/steps/device_use.h"
#include "observers/steps/heartbeat_rate.h"
#include "observers/steps/step_writer.h"
#include "observers/steps/suspension_detector.h"
#include "recording/write/collectives.h"
#include "recording/write/notes.h"

namespace recscope::observers {

/// Finds the steps of one process, and writes them with their phases and their
/// samples. Callers pass in the time. Any thread may call it.
///
/// Each thread that runs Python has a Tally, whose contents become a step
/// whenever the source that leads has an ending on that thread. See boundary.h.
/// One thread trains at a time, and any number may serve. If the user has named
/// a scope as the step, each instance of that scope has a Tally, and the
/// threads' tallies get only the time outside those instances.
class Steps {
 public:
  /// A thread to sample, and where it was when the sampler woke.
  struct Target {
    Thread thread;
    Tally* tally;
    PhaseLog::StretchId stretch;
    recording::PathId path;
    torch_private::InOperator in_operator;
    bool may_idle; // The thread is in no phase, so it may be waiting for work.
    bool takes_part; // The thread takes part in the steps.
    bool is_bystander; // The thread takes no part, and is not the main thread.
    Thread awaited; // A thread that the main thread waits for as Python exits.
  };

  /// A function such as cpuNsOf. Without one, idle time comes from samples
  /// alone, and a suspension of the process is not detected.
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

  /// Charges backward time. `tally` is null on autograd's worker threads, and
  /// the time then goes to the tally that is in a backward pass.
  void addBackward(Tally* tally, recording::PathId path, uint64_t ns) {
    tally =
        tally != nullptr ? tally : in_backward_.load(std::memory_order_acquire);
    if (tally != nullptr) {
      tally->addBackward(path, ns);
    }
  }

  /// Notes that an autograd node has ended. Any thread may call it.
  void noteNodeEnd(uint64_t now_ns) {
    last_node_ns_.store(now_ns, std::memory_order_relaxed);
    // Threads of several devices may lose a count, which does no harm.
    nodes_since_launch_.store(
        nodes_since_launch_.load(std::memory_order_relaxed) + 1,
        std::memory_order_relaxed);
  }

  /// Returns for how long collectives have run since the last node ended. DDP
  /// waits for its last buckets once the last node has run.
  uint64_t waitedSinceLastNode(uint64_t now_ns);

  /// Begins an instance of the scope that is the step. Returns null if too many
  /// are open.
  Tally* beginStep(const Thread& thread, std::string_view args, Moment now);
  void endStep(Tally& tally, Moment now);
  void endStepByHand(const Thread& thread, Moment now);

  /// Between these two calls, only the trainer ends steps, with endStepByHand.
  /// `number` is the trainer's number for the step that is open.
  void beginTraining(uint64_t number);
  void endTraining();

  /// Notes that the job has made an optimizer, so its batches are probably not
  /// its steps.
  void expectOptimizer();

  /// Whether any step is known to have ended.
  bool hasSteps() {
    return totals(UINT64_MAX).steps != 0;
  }

  /// Returns the totals of all steps. Their `longest_ns` covers only the recent
  /// steps from the index `first` on.
  StepTotals totals(uint64_t first);

  /// `tally` is that of the caller's innermost scope, or null. Returns the
  /// token to pass to endPhase, or 0 if the phase is ignored.
  uint64_t
  beginPhase(Tally* tally, const Thread& thread, PhaseStart what, Moment now);
  /// If the phase is an optimizer's step, `optimizer` identifies the optimizer.
  void endPhase(
      Tally* tally,
      uint64_t token,
      Moment now,
      uint64_t optimizer,
      bool has_thrown = false);

  /// A garbage collection stops all Python threads, so it is a phase of every
  /// open step.
  void beginCollection(const Thread& thread, bool is_full, Moment now);
  void endCollection(const Thread& thread, Moment now);

  void joinGroup(const recording::Group& group);
  /// Counts the launch of a collective. See CollectiveWriter::launch.
  void noteLaunch(
      const recording::Group& group,
      std::string_view name,
      uint64_t now_ns);

  /// These two enclose a collective that runs on a thread of its own.
  void beginCollective(uint64_t now_ns);
  void endCollective(uint64_t now_ns);

  struct Device {
    c10::Device device;
    bool is_timed;
    // The PCI address. Empty unless the device is NVIDIA's.
    std::string_view bus_id;
    recording::Accelerators facts; // Its `count` is not set.
  };

  /// Notes that the job computes on `device`. It may be called again for the
  /// same device, with facts that have changed.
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

  /// Notes that a Python thread has started, since it may later serve a
  /// request.
  void noteThread(const Thread& thread, Moment now, bool is_daemon = true);

  /// Call it before a thread exits, if that thread has called any other method.
  void forgetThread(uint32_t tid, uint64_t now_ns);

  /// Returns the calling thread's step, phase and line, and leaves the path for
  /// the caller to fill in. `tally` is as for beginPhase, and `locator` may be
  /// null.
  recording::Maker locate(
      Tally* tally,
      const Thread& thread,
      bool is_backward,
      Moment now,
      const RecscopeLocator* locator);

  // The sampler and the heartbeat call the remaining methods.

  /// Notes that the process began at `birth_ns`, before this object existed.
  void noteBirth(uint64_t birth_ns);
  void addEarlySample(
      std::span<const recording::SampledFrame> stack,
      uint64_t ns);

  /// Notes that the sampler has woken. Returns for how long the process has
  /// been suspended so far.
  uint64_t wake(uint64_t now_ns);
  std::vector<Target> targets();

  /// Whether a thread has ended that took no part in the steps.
  bool hasEndedABystander() {
    const std::scoped_lock lock(lock_);
    return has_ended_a_bystander_;
  }

  struct Sample {
    // Empty if the thread has not moved since its last sample.
    std::span<const recording::SampledFrame> stack;
    recording::Activity activity;
    bool is_idle = false;
  };

  /// Adds a sample that stands for `ns` of the thread's time.
  void addSample(
      const Target& target,
      const Sample& sample,
      uint64_t ns,
      uint64_t now_ns);

  /// Returns since when the thread that steps has stayed at one place, or 0 if
  /// it is idle or has not been sampled.
  uint64_t stillSinceNs();
  /// Returns Python's threads, with the thread that steps first.
  std::vector<Thread> pythonThreads();
  recording::FrameId intern(std::span<const recording::SampledFrame> stack);

  struct ProbeRequest {
    Streams streams;
    uint64_t ns; // The time that the probe is to stand for.
  };

  /// Returns the pause until the sampler's next round, which is `factor` times
  /// the mean pause.
  uint64_t planSample(uint64_t now_ns, double factor = 1);

  /// Decides whether to probe the devices in a round of samples, each of which
  /// stands for `ns`.
  std::optional<ProbeRequest> probeIfDue(uint64_t ns, uint64_t now_ns);
  /// Adds a probe's result. Call it after addSample for the same target.
  void addProbe(const Target& target, bool are_devices_idle, uint64_t ns);

  void count(recording::Loss loss, uint64_t times = 1) {
    writer_.store().count(loss, times);
  }

  struct NextBeat {
    // The thread whose waits for a CPU the next beat is to measure.
    uint32_t tid;
    uint64_t pause_ns;
  };

  /// Does the work of one heartbeat, and writes the Pulse.
  NextBeat beat(const Gauges& gauges, uint64_t now_ns);
  std::vector<std::string> busIds();
  /// Notes that the heartbeat has been told to stop, so that the silence which
  /// follows is not taken for a death or a suspension.
  void endBeats();

 private:
  // The limit for threads, and separately for open step scopes.
  static constexpr size_t kMaxTallies = 256;

  // Sets avoids_device_ for as long as it lives. That marks a caller which must
  // not touch the device: the heartbeat, or a thread that is exiting.
  struct NoDeviceAccess {
    explicit NoDeviceAccess(Steps& of) : flag(of.avoids_device_) {
      flag = true;
    }
    NoDeviceAccess(const NoDeviceAccess&) = delete;
    NoDeviceAccess& operator=(const NoDeviceAccess&) = delete;

    ~NoDeviceAccess() {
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
  void noteEnding(Tally& tally, StepSource source, uint64_t identity = 0);
  void addToRound(Tally& tally, const StepEnding& ending);
  void endRound(Tally& tally);
  void setMainThreadAside(const Tally& tally, uint64_t now_ns);
  void noteWaitingEnding(Tally& tally, const StepEnding& ending);
  void beginCloseUpAfter(Tally& tally);
  void passLead(StepSource source);
  StepSource bestWaitingSource(size_t least_endings) const;
  void giveWayTo(StepSource source);
  void giveWayIfDue(uint64_t now_ns, bool is_over = false);
  void trim(Tally& tally);
  void commit(Tally& tally, const StepEnding& ending);

  // steps_threads.cpp: the tallies of threads.
  Tally& newTally(const Thread& thread);
  void release(Tally& tally);
  Tally* findThread(uint32_t tid) const;
  Tally* addThread(const Thread& thread, const Moment& now);
  Tally* tallyForPhase(const Thread& thread, Phase phase, const Moment& now);
  Thread awaitedAtExit() const;
  bool isWatched(const Tally& tally) const;

  // steps_sampling.cpp: where the job is.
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

  // The age that sets the sampling rate. It starts again at the first step, so
  // that the early steps are sampled often however long the start-up took.
  uint64_t ageNs(uint64_t now_ns) const {
    return now_ns -
        std::min(hasBegun() ? life_.first_step_ns : life_.birth_ns, now_ns);
  }

  recording::Writer& writer_;
  recording::Life& life_;
  const bool has_step_scope_;
  const CpuClock cpu_clock_;
  // The threads' tallies, indexed by tid modulo the size. If two threads
  // collide, one of them only loses its scopes' times within its steps.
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
  // Frames keep pointers to tallies, so none is ever freed.
  std::deque<Tally> tallies_;
  std::vector<Tally*> spare_;
  std::vector<Tally*> scopes_; // The open step scopes, oldest first.
  std::vector<Tally*> threads_;
  // The Python threads that have started, each with whether it is a daemon.
  std::vector<std::pair<Thread, bool>> started_;
  // The tally of the thread that began the recording, which is called the main
  // thread here. It is sampled in every stage.
  Tally* home_ = nullptr;
  Tally* trainer_ = nullptr; // The tally of the thread that trains, if any.
  StepLeader lead_;
  bool has_trained_ = false;
  bool is_in_trainer_ = false;
  bool has_group_ = false;
  bool has_ended_a_bystander_ = false;
  bool avoids_device_ = false;
  // A wait for a collective has thrown, and none has been launched since.
  bool has_failed_ = false;
  uint64_t next_training_number_ = 0;
  SuspensionDetector suspension_;
  uint64_t last_token_ = 0;
  uint64_t collection_token_ = 0;
  // Runs while a collective runs on its own thread.
  BusyClock collectives_;
  // Runs at the same times as collectives_, and during the phase Communication.
  BusyClock communicating_;
  std::unordered_map<uint64_t, recording::FrameId> line_frames_;
};

} // namespace recscope::observers
