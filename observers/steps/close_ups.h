#pragma once

#include "observers/close_ups/schedule.h"
#include "observers/close_ups/tracer.h"
#include "observers/steps/tally.h"
#include "recording/write/writer.h"

namespace recscope::observers {

/// Begins and ends close-ups as the job's steps do, and writes them. Steps'
/// lock guards it.
class CloseUps {
 public:
  CloseUps(recording::Store& store, const DeviceClock& device, uint64_t now_ns)
      : store_(store), device_(device), schedule_(now_ns) {}

  /// A step of `tally` has ended, or may turn out to have. The best source so
  /// far counts, or the one that `leads`.
  void noteTurn(Tally& tally, const Ending& ending, bool leads, bool is_rank);

  bool isOpen() const {
    return tally_ != nullptr;
  }

  bool goesBy(Source source) const {
    return source == source_;
  }

  /// A step may begin now, on the thread of `tally`. `steps` have ended.
  void beginIfDue(Tally& tally, uint64_t steps) {
    if ((schedule_.isDue() || captures->wanted() != 0) &&
        (tally_ == nullptr || stretch_ns_ != 0)) [[unlikely]] {
      begin(tally, steps, 0);
    }
  }

  /// A phase of `tally` has ended, or `what` has begun.
  void notePhase(const Tally& tally, const Beginning* what = nullptr) {
    if (&tally == tally_) [[unlikely]] {
      follow(what);
    }
  }

  /// For the heartbeat. `stepper` is what a stretch would observe.
  void beat(Tally& stepper, uint64_t steps, uint64_t now_ns);

  /// Ends any that observes `tally`, or any at all for null.
  void cut(const Tally* tally = nullptr);

  /// Writes those that the devices have finished. For the thread of `tally`.
  void writeTimed(Tally& tally) {
    if (!awaited_.empty()) [[unlikely]] {
      writeAwaited(tally);
    }
  }

  /// The same, and gives up on the device's times of the rest.
  void flush(Tally& tally);

  const std::shared_ptr<recording::Captures> captures =
      std::make_shared<recording::Captures>();

 private:
  struct Awaited {
    close_ups::Taken taken;
    uint64_t request; // The capture that it is for, or 0.
  };

  void deliver(Awaited& ended);
  void writeAwaited(Tally& tally);
  void writeOldest();
  void begin(Tally& tally, uint64_t steps, uint64_t stretch_ns);
  void follow(const Beginning* what);
  void end(bool is_whole);

  recording::Store& store_;
  const DeviceClock& device_;
  CloseUpSchedule schedule_;
  std::deque<Awaited> awaited_; // The devices have yet to finish them.
  Source source_ = Source::None;
  uint64_t turn_ns_ = 0; // When the last turn ended.

  // The one that is being taken.
  Tally* tally_ = nullptr;
  uint64_t stretch_ns_ = 0; // Its length, unless it is a turn.
  uint64_t request_ = 0;
  recording::CloseUpHead head_{};
  bool is_evaluating_ = false;
};

} // namespace recscope::observers
