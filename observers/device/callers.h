// The two threads on which recscope calls a device's libraries for its own
// sake. The sampler and the heartbeat cannot: they lack the descriptors that
// those have opened, and the job waits for them at a fork, while such a call
// may hang. These threads last as long as the process, and nothing ever waits
// for them.
#pragma once

#include <future>

#include "observers/device/events.h"
#include "observers/device/nvml.h"

namespace recscope::observers {

/// Call it on a thread of the job's, whose descriptors they are to share.
void startDeviceCallers();

/// As areIdle. Nothing if the answer does not come at once.
std::optional<bool> probe(const Streams& streams);

/// The future is not valid while an earlier reading goes on.
std::future<DeviceState> askNvml(std::vector<std::string> bus_ids);

} // namespace recscope::observers
