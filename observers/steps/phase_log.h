// Divides one thread's time into phases. What a stretch was often shows only
// later: a batch was evaluation if no backward pass follows it, and the code
// after a model's call was computing the loss if one does. So the stretches of
// a step stay in a log, in which they can be renamed, until the step ends.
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
  /// Its end may end a step. For a batch, its beginning may.
  Source source = Source::None;
  uint64_t model = 0; // A few bits that models of one shape share.
  uint64_t identity = 0; // Of the module that is called.
  bool has_device_event = true; // Without, the next stretch gets its time.
  bool has_event_before = true; // The same for the stretch that it ends.
  bool is_in_backward = false; // The thread is running an autograd node.
  bool is_replay =
      false; // Of a graph, which inside any phase is a part of that.
  InputSize input;
};

/// Not thread-safe.
class PhaseLog {
 public:
  /// Numbers the stretches of a log's whole life.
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

  /// Leaves time out of the current stretch, though no more than it has by now.
  void skip(uint64_t ns, uint64_t now_ns);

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

  /// Returns the phase that it ends, if that was open.
  std::optional<Beginning>
  end(uint64_t token, const Moment& now, const Tail& tail = {});

  /// All the communication in the finished stretches of the log's whole life.
  uint64_t waitedNs() const {
    return waited_ns_;
  }

  /// Ends the current stretch, for a step that ends where no phase does.
  void cut(const Moment& now, bool has_device_event = true);

  /// Decides what the latest batch was, since nothing more of it is to come.
  /// Unless `is_last`, a lone call without gradients is a part of the training.
  void endBatch(bool has_trained, bool is_last = false);

  /// Some stretches, added up.
  struct Sum {
    recording::PhaseTimes phases{};
    uint64_t calls = 0;
    uint64_t unused_graphs = 0;
    uint64_t loads = 0;
    uint64_t evaluation_loads = 0;
    uint64_t models = 0; // The bits of those that were not only evaluated.
    uint64_t input_elements = 0; // Of those.
    // Of the first of them alone, since the others work on the same data.
    uint64_t first_model = 0;
    uint64_t samples = 0;
    uint64_t tokens = 0;
    uint64_t repeated_tokens = 0;
  };

  /// Adds the finished stretches before `end` to `sum`. Evaluation is a phase
  /// only if the step `trains`. Otherwise it loads and runs as any step does.
  void addUp(StretchId end, bool trains, Sum& sum) const;

  /// Forgets those stretches, and adds their events to `marks`.
  void forget(StretchId end, bool trains, DeviceMarks& marks);

  bool hasFinished(Phase phase) const;

  size_t numFinished() const {
    return stretches_.size() - 1;
  }

  StretchId current() const {
    return first_ + numFinished();
  }

  /// That of the current stretch, if `id` is no longer in the log.
  Phase phaseOf(StretchId id, bool trains = true) const;

  /// What the current stretch is likely to turn out as. `now` is a moment of
  /// the thread whose log this is.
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
    Beginning what;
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
    uint64_t model = 0; // If a call of one begins with it.
    uint64_t identity = 0;
    InputSize input;
    uint64_t ns = 0;
    uint64_t collective_ns = 0;
    DeviceEvent event; // At its end.

    Phase shownPhase(bool trains) const;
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
  InputSize last_input_; // With tokens.
  std::optional<StretchId> last_backward_;
  bool has_closure_ = false; // It ran inside an optimizer's step.
  bool was_labelling_ = false; // Of the batch before that backward pass.
  DeviceClock* device_ = nullptr;
  DeviceEvent start_event_; // Of the oldest stretch.
};

} // namespace recscope::observers
