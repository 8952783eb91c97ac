#pragma once

#include "observers/close_ups/schedule.h"
#include "observers/close_ups/tracer.h"
#include "observers/steps/tally.h"
#include "recording/write/writer.h"

namespace recscope::observers {

/// Begins and ends close-ups at the boundaries of the job's steps, and writes
/// them. A close-up covers one turn, as schedule.h defines it, or else a
/// stretch of fixed length. The lock of Steps guards this class.
class CloseUps {
 public:
  CloseUps(recording::Store& store, const DeviceClock& device, uint64_t now_ns)
      : store_(store), device_(device), schedule_(now_ns) {}

  /// Notes an ending on `tally` that ends a step, or may later turn out to.
  /// Turns are counted by the source that `leads`, and until one does, by the
  /// best source so far.
  void
  noteTurn(Tally& tally, const StepEnding& ending, bool leads, bool is_rank);

  bool isOpen() const {
    return tally_ != nullptr;
  }

  /// Whether the events of `source` are the ones that end turns.
  bool goesBy(StepSource source) const {
    return source == source_;
  }

  /// Begins a close-up of `tally` if one is due or requested. Call it where a
  /// step may begin. `steps` is the number of steps that have ended.
  void beginIfDue(Tally& tally, uint64_t steps) {
    if ((schedule_.isDue() || captures->wanted() != 0) &&
        (tally_ == nullptr || stretch_ns_ != 0)) [[unlikely]] {
      begin(tally, steps, 0);
    }
  }

  /// Notes that the phase `what` has begun on `tally`, or if `what` is null,
  /// that a phase has ended.
  void notePhase(const Tally& tally, const PhaseStart* what = nullptr) {
    if (&tally == tally_) [[unlikely]] {
      follow(what);
    }
  }

  /// The heartbeat calls this to cut a close-up that has gone on too long, or
  /// to begin a stretch that is due. A stretch observes the thread of
  /// `stepper`.
  void beat(Tally& stepper, uint64_t steps, uint64_t now_ns);

  /// Ends the open close-up early if it observes `tally`, or if `tally` is
  /// null.
  void cut(const Tally* tally = nullptr);

  /// Writes the close-ups that the devices have finished. Call it on the thread
  /// of `tally`, which is charged for the cost.
  void writeTimed(Tally& tally) {
    if (!awaited_.empty()) [[unlikely]] {
      writeAwaited(tally);
    }
  }

  /// Like writeTimed, but then writes the rest without the devices' times.
  void flush(Tally& tally);

  const std::shared_ptr<recording::Captures> captures =
      std::make_shared<recording::Captures>();

 private:
  struct Awaited {
    close_ups::FinishedCloseUp taken;
    uint64_t request; // The capture request that the close-up is for, or 0.
  };

  void deliver(Awaited& ended);
  void writeAwaited(Tally& tally);
  void writeOldest();
  void begin(Tally& tally, uint64_t steps, uint64_t stretch_ns);
  void follow(const PhaseStart* what);
  void end(bool is_whole);

  recording::Store& store_;
  const DeviceClock& device_;
  CloseUpSchedule schedule_;
  // Close-ups that have ended, and whose work the devices have yet to finish.
  std::deque<Awaited> awaited_;
  StepSource source_ = StepSource::None;
  uint64_t turn_ns_ = 0; // When the last turn ended.

  // The close-up that is being taken. `tally_` is null if there is none.
  Tally* tally_ = nullptr;
  uint64_t stretch_ns_ = 0; // The length of a stretch, or 0 for a turn.
  uint64_t request_ = 0;
  recording::CloseUpHead head_{};
  bool is_evaluating_ = false;
};

} // namespace recscope::observers
