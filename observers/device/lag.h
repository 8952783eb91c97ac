// The lag is the delay from the host's recording of an event until the devices
// pass it. It puts the devices' times on the host's clock, and it is 0 when
// their queues are empty. A device reports only the time between two of its
// events, so the lag is known up to a constant. That constant is taken to be
// the least for which no lag is negative.
#pragma once

#include <vector>

#include "observers/device/events.h"

namespace recscope::observers {

/// Follows the lag along events, in the order in which they were recorded.
class Lags {
 public:
  /// `known` is a lower bound of each device's lag at `first`.
  explicit Lags(DeviceEvent first, StreamEvents::ByDevice known = {})
      : latest_(std::move(first)), rows_{std::move(known)} {}

  /// Adds `event`, which must be done, and which the host recorded `host_ns`
  /// after the previous one. During a capture it does nothing and returns
  /// false.
  bool add(DeviceEvent event, uint64_t host_ns);

  /// For each event, a lower bound of the lag of the device that passed it
  /// last.
  std::vector<int64_t> longest() const;

  /// A lower bound of each device's lag at the latest event.
  StreamEvents::ByDevice latest() const;

 private:
  DeviceEvent latest_;
  // For each event, the lag of each device, up to the constant.
  std::vector<StreamEvents::ByDevice> rows_;
  // Each device's least lag in rows_, and at most 0.
  StreamEvents::ByDevice least_;
  // Events on different streams may pass out of order. This is how much earlier
  // each device passed the latest event than the one before it.
  StreamEvents::ByDevice early_;
};

} // namespace recscope::observers
