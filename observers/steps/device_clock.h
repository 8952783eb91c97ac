// Times phases on the job's accelerators, whose work lags the host that
// launches it.
#pragma once

#include "observers/device/lag.h"
#include "recording/format/steps.h"

namespace recscope::observers {

/// The device events at the start of a step and at the end of each of its
/// phases.
struct DeviceMarks {
  struct End {
    DeviceEvent event; // If it is null, the next event covers this phase too.
    recording::Phase phase;
    uint64_t host_ns; // The host's time since the previous end.
  };

  void add(End end);

  /// Limits the number of events. The first few and the last are kept, and the
  /// ends between them are added up by phase.
  void thinOut();

  bool isWhole() const {
    return start && !ends.empty() && ends.back().event;
  }

  DeviceEvent start;
  std::vector<End> ends;
  // The time for which the thread waited for work. It is left out of the phase
  // Other on the device, as it is on the host.
  uint64_t idle_ns = 0;
};

struct DeviceTimes {
  recording::PhaseTimes phases{};
  /// The host's time in each phase after the devices had finished the earlier
  /// phases. The devices can have idled only in that time.
  recording::PhaseTimes exposed{};
  uint64_t lag_ns = 0; // The lag at the step's end. See observers/device/lag.h.
};

/// Records and reads the events that time phases. Not thread-safe. It turns
/// itself off after a device reports an error.
class DeviceClock {
 public:
  /// Adds `device` to those that are timed. The job must have initialized it.
  void use(c10::Device device);

  bool isOn() const {
    return !streams_.empty();
  }

  /// Returns the streams of the latest event, for later use. It returns none
  /// once the job has used an external stream, which could be destroyed
  /// meanwhile.
  Streams streams() const {
    return has_met_external_ ? Streams() : streams_;
  }

  /// Records an event on this thread's current streams, or with `keeps_streams`
  /// on those of the previous event. Returns null if it cannot.
  DeviceEvent record(bool keeps_streams = false);

  /// Returns a step's times on the devices. It returns nothing until they have
  /// reached the last mark, or if the events cannot be read now. Ask for the
  /// steps in order.
  std::optional<DeviceTimes> times(const DeviceMarks& marks);

 private:
  template <typename Touch>
  auto unlessFailed(Touch touch) -> decltype(touch());
  std::optional<DeviceTimes> read(const DeviceMarks& marks);

  Streams streams_;
  bool has_failed_ = false;
  bool has_met_external_ = false;
  // The event at the end of the latest step that was timed.
  DeviceEvent timed_until_;
  StreamEvents::ByDevice lags_; // Each device's lag at that event.
};

} // namespace recscope::observers
