// Divides one thread's time into phases. What a stretch was often shows only
// later: a batch was evaluation if no backward pass follows it, and the code
// after a model's call was computing the loss if one does. So the stretches of
// a step stay in a log, in which they can be renamed, until the step ends.
#pragma once

#include <span>

#include "observers/steps/device.h"

namespace recscope::observers {

using recording::Phase;

/// How the outermost module was called.
enum class CallKind : uint8_t {
  Training,
  Inference, // Without gradients or in eval mode, as a frozen teacher is too.
  Evaluation, // Both of those, of a module that is being trained.
};

/// Where a thread is, in time and in the order of its autograd nodes.
struct Moment {
  uint64_t ns = 0;
  std::optional<uint64_t> next_node; // Missing on another thread.
  /// A clock that runs while any collective does.
  uint64_t collective_ns = 0;
};

struct Beginning {
  Phase phase;
  CallKind call = CallKind::Training; // For the phase Forward.
  bool is_optimizer_step = false;
  bool has_device_event = true; // Without, the next stretch gets its time.
  bool is_in_backward = false; // The thread is running an autograd node.
};

/// Not thread-safe.
class PhaseLog {
 public:
  /// Numbers the stretches of a log's whole life.
  using StretchId = uint64_t;

  /// Forgets all but the phases that are open. `device` may be null.
  void restart(const Moment& now, DeviceClock* device);

  void forgetOpenPhases() {
    open_.clear();
  }

  /// Returns false if the phase cannot lie inside the current one, as a
  /// module's call inside the loading of data. `token` is unique.
  bool begin(
      const Beginning& what,
      uint64_t token,
      const Moment& now,
      bool has_trained);

  /// How much of the end of a backward pass was communication.
  struct Tail {
    uint64_t waited_ns; // On the host.
    /// No node has run since a collective was launched. What a device does from
    /// then on is to wait for that.
    bool follows_launch;
  };

  /// Returns whether this ends the outermost step of an optimizer.
  bool end(uint64_t token, const Moment& now, const Tail& tail = {});

  /// All the communication in the finished stretches of the log's whole life.
  uint64_t waitedNs() const {
    return waited_ns_;
  }

  /// Ends the current stretch and batch, as a step ends.
  void cut(const Moment& now);

  /// Adds the oldest `count` finished stretches to `times` and `marks`, and
  /// forgets them. `marks` may be null.
  void settle(size_t count, recording::PhaseTimes& times, DeviceMarks* marks);

  size_t numFinished() const {
    return stretches_.size() - 1;
  }

  StretchId current() const {
    return first_ + numFinished();
  }

  /// That of the current stretch, if `id` is no longer in the log.
  Phase phaseOf(StretchId id) const;

  /// What the current stretch is likely to turn out as. `now` is a moment of
  /// the thread whose log this is.
  Phase likelyPhase(const Moment& now) const;

  bool isOpen(Phase phase) const;

  /// When a phase last began or ended, other than a garbage collection.
  uint64_t progressNs() const {
    return progress_ns_;
  }

 private:
  struct Open {
    Beginning what;
    uint64_t token;
    StretchId first;
  };

  struct Stretch {
    Phase phase = Phase::Other;
    uint8_t depth = 0; // How many phases were open.
    bool made_nodes = false;
    bool wants_event = false;
    uint64_t ns = 0;
    uint64_t collective_ns = 0;
    DeviceEvent event; // At its end.
  };

  // What has happened since the last backward pass or load of a batch.
  struct Batch {
    StretchId first = 0;
    std::optional<StretchId> first_data;
    std::optional<StretchId> first_call;
    bool has_training_call = false;
    bool has_evaluation_call = false;
    StretchId inference_end = 0; // After the calls that came before training.
    // Where the batch before ended, if that was evaluation.
    std::optional<StretchId> after_evaluation;
  };

  bool mayBegin(Phase phase) const;
  void finishStretch(const Moment& now, const Beginning& edge);
  void beginStretch();
  std::span<Stretch> between(StretchId first, StretchId end);
  void renameEvaluation(StretchId first);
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
  std::optional<StretchId> last_backward_;
  bool has_closure_ = false; // It ran inside an optimizer's step.
  bool was_labelling_ = false; // Of the batch before that backward pass.
  DeviceClock* device_ = nullptr;
  DeviceEvent start_event_; // Of the oldest stretch.
};

} // namespace recscope::observers
