// Divides one thread's time into phases. A stretch is the time from one
// beginning or end of a phase to the next. Its phase often shows only later: a
// batch was evaluation if no backward pass follows it, and the code after a
// model's call was computing the loss if one does. So the stretches of a step
// stay in a log, in which they can be renamed, until the step ends.
#pragma once

#include <span>

#include "observers/steps/boundary.h"
#include "observers/steps/device_clock.h"
#include "observers/steps/input_size.h"

namespace recscope::observers {

using recording::Phase;

/// How the outermost module was called.
enum class CallKind : uint8_t {
  Training,
  // Without gradients or in eval mode. This includes the call of a frozen
  // teacher.
  Inference,
  // Both without gradients and in eval mode, of a module that is being trained.
  Evaluation,
};

/// Where a thread is, in time and in the order of its autograd nodes.
struct Moment {
  uint64_t ns = 0;
  // The next node's sequence number. Only the thread itself can read it.
  std::optional<uint64_t> next_node;
  /// The total time so far for which any collective has been running.
  uint64_t collective_ns = 0;
};

/// Describes a phase that begins.
struct PhaseStart {
  Phase phase;
  CallKind call = CallKind::Training; // For the phase Forward.
  /// The source of the ending that the phase's end makes. For a batch, it is
  /// the phase's beginning that makes the ending.
  StepSource source = StepSource::None;
  // A few bits that are the same for models of the same shape.
  uint64_t model = 0;
  uint64_t identity = 0; // Identifies the module that is called.
  // Whether to record a device event at the phase's end. Without one, the next
  // stretch gets the phase's time on the device.
  bool has_device_event = true;
  // Whether to record one as the phase begins, which ends the previous stretch.
  bool has_event_before = true;
  bool is_in_backward = false; // The thread is running an autograd node.
  // The phase replays a device graph. Inside any other phase, a replay is only
  // a part of that phase.
  bool is_replay = false;
  InputSize input;
};

/// Not thread-safe.
class PhaseLog {
 public:
  /// Numbers the stretches in order. The numbers go on across restarts.
  using StretchId = uint64_t;

  /// Forgets all but the phases that are open. `device` may be null.
  void restart(const Moment& now, DeviceClock* device);

  void timeOn(DeviceClock* device) {
    device_ = device;
  }

  /// Call it before restart, for a step that begins inside phases of `outer`.
  void inheritOpenPhases(const PhaseLog& outer) {
    open_ = outer.open_;
  }

  /// Leaves `ns` out of the current stretch, but no more than its length so
  /// far.
  void skip(uint64_t ns, uint64_t now_ns);

  void forgetOpenPhases() {
    open_.clear();
  }

  /// Begins a phase. Returns false if it cannot lie inside the current one, as
  /// with a module's call inside the loading of data. `token` must be unique.
  bool begin(
      const PhaseStart& what,
      uint64_t token,
      const Moment& now,
      bool has_trained);

  /// How much of the end of a backward pass was communication.
  struct Tail {
    uint64_t waited_ns; // The host's wait for collectives since the last node.
    /// Hardly any node has run since the last collective was launched, so the
    /// device spends the rest of the pass waiting for that collective.
    bool follows_launch;
  };

  /// Ends the phase of `token` and returns it, or nothing if it was not open.
  std::optional<PhaseStart>
  end(uint64_t token, const Moment& now, const Tail& tail = {});

  /// The total time in communication of all the stretches that have ever
  /// finished in this log.
  uint64_t waitedNs() const {
    return waited_ns_;
  }

  /// Ends the current stretch, for a step that ends where no phase does.
  void cut(const Moment& now, bool has_device_event = true);

  /// Decides whether the latest batch was evaluation, now that it is over. A
  /// call without gradients that has no batch of its own counts as training,
  /// unless it is an evaluation call or `is_last` is set.
  void endBatch(bool has_trained, bool is_last = false);

  /// The totals of some stretches.
  struct Sum {
    recording::PhaseTimes phases{};
    uint64_t calls = 0;
    uint64_t unused_graphs = 0;
    uint64_t loads = 0;
    uint64_t evaluation_loads = 0;
    // The model bits of the calls that were not evaluation.
    uint64_t models = 0;
    uint64_t input_elements = 0; // The input elements of those calls.
    // The samples and tokens are counted only for the first model that is
    // called, since the others work on the same data.
    uint64_t first_model = 0;
    uint64_t samples = 0;
    uint64_t tokens = 0;
    uint64_t repeated_tokens = 0;
  };

  /// Adds the finished stretches before `end` to `sum`. Evaluation is a phase
  /// of its own only if the step `trains`. Otherwise those stretches keep their
  /// plain phases, such as Data and Forward.
  void addUp(StretchId end, bool trains, Sum& sum) const;

  /// Removes the stretches before `end`, and adds their events to `marks`.
  void forget(StretchId end, bool trains, DeviceMarks& marks);

  bool hasFinished(Phase phase) const;

  size_t numFinished() const {
    return stretches_.size() - 1;
  }

  StretchId current() const {
    return first_ + numFinished();
  }

  /// Returns the phase of the stretch `id`, or of the current stretch if `id`
  /// is no longer in the log.
  Phase phaseOf(StretchId id, bool trains = true) const;

  /// Returns the phase that the current stretch is likely to end up with. `now`
  /// must be a moment of the thread that this log belongs to.
  Phase likelyPhase(const Moment& now) const;

  bool isOpen(Phase phase) const;
  bool isOpen(uint64_t token) const;
  bool isInOptimizerStep() const;

  size_t numOpen() const {
    return open_.size();
  }

  /// When the current stretch began.
  uint64_t sinceNs() const {
    return since_.ns;
  }

  /// When a phase last began or ended, other than a garbage collection.
  uint64_t progressNs() const {
    return progress_ns_;
  }

 private:
  struct Open {
    PhaseStart what;
    uint64_t token;
    StretchId first;
  };

  struct Stretch {
    Phase phase = Phase::Other;
    uint8_t depth = 0; // How many phases were open.
    bool made_nodes = false;
    bool wants_event = false;
    bool is_evaluation = false;
    bool begins_a_load = false;
    uint64_t model = 0; // Set if the stretch begins with a model's call.
    uint64_t identity = 0;
    InputSize input;
    uint64_t ns = 0;
    uint64_t collective_ns = 0;
    DeviceEvent event; // The event at the stretch's end.

    Phase shownPhase(bool trains) const;
  };

  // What has happened since the last backward pass or load of a batch.
  struct Batch {
    StretchId first = 0;
    std::optional<StretchId> first_data;
    std::optional<StretchId> first_call;
    bool has_training_call = false;
    bool has_evaluation_call = false;
    // The first stretch after the calls that came before any training call.
    StretchId inference_end = 0;
    // Where the previous batch ended, if that batch was evaluation.
    std::optional<StretchId> after_evaluation;
  };

  bool mayBegin(Phase phase) const;
  void finishStretch(const Moment& now, const PhaseStart& edge);
  void beginStretch();
  std::span<Stretch> between(StretchId first, StretchId end);
  void renameEvaluation(StretchId first);
  bool renameIfEvaluation(bool has_trained);
  void beforeData(bool has_trained);
  void beforeCall(CallKind kind);
  void beforeBackward();

  std::vector<Open> open_;
  std::vector<Stretch> stretches_{1}; // The last is the current one.
  StretchId first_ = 0;
  Moment since_;
  uint64_t progress_ns_ = 0;
  uint64_t waited_ns_ = 0;
  Batch batch_;
  InputSize last_input_; // The latest input that had tokens.
  std::optional<StretchId> last_backward_;
  // The last backward pass ran inside an optimizer's step.
  bool has_closure_ = false;
  // The batch before the last backward pass began with an evaluation call.
  bool was_labelling_ = false;
  DeviceClock* device_ = nullptr;
  DeviceEvent start_event_; // The event at the start of the oldest stretch.
};

} // namespace recscope::observers
