// The two threads on which recscope makes its own calls to a device's
// libraries. The sampler and the heartbeat cannot make those calls, for two
// reasons. They have their own tables of file descriptors, and so lack the ones
// that the libraries have opened. And the job waits for them at a fork, while
// such a call may hang. These two threads last as long as the process, and
// nothing ever joins them.
#pragma once

#include <future>

#include "observers/device/events.h"
#include "observers/device/nvml.h"

namespace recscope::observers {

/// Starts the threads. Call it on one of the job's threads, so that they share
/// the job's file descriptors.
void startQueryThreads();

/// Calls areIdle on one of the threads. Returns nothing if the answer does not
/// come at once.
std::optional<bool> probe(const Streams& streams);

/// Calls readNvml on the other thread. The future is not valid if an earlier
/// call is still running.
std::future<DeviceState> askNvml(std::vector<std::string> bus_ids);

} // namespace recscope::observers
