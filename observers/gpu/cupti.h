// CUPTI's activity records, with none of CUDA's types. The driver and libcupti
// are found at run time, so the plugin loads without them.
#pragma once

#include <cstdint>
#include <string_view>

#include "observers/gpu/gpu_unavailable.h"
#include "recording/format/format.h"

namespace recscope::observers::cupti {

/// A kernel, a copy or a memset. Its times are by CUPTI's clock.
struct Work {
  recording::RecordType type = recording::RecordType::Kernel;
  uint64_t start = 0;
  uint64_t end = 0;
  uint32_t device = 0;
  uint32_t stream = 0;
  uint32_t correlation = 0;
  uint64_t bytes = 0; // The size of a copy or a memset.
};

/// Receives CUPTI's records in any order and on any thread, one buffer at a
/// time. It must not call into CUPTI.
class Sink {
 public:
  virtual ~Sink() = default;
  virtual void onBuffer() = 0;
  virtual void onWork(const Work& work, std::string_view name) = 0;
  /// A call of the runtime or the driver, which may have launched work.
  virtual void onCall(uint32_t correlation, uint64_t start, uint64_t end) = 0;
  /// Reports the id that setExternalId had set on the thread that made the call
  /// `correlation`.
  virtual void onExternalId(uint32_t correlation, uint64_t id) = 0;
  /// Called after each buffer. Each flush also calls onBuffer and then this.
  virtual void onBufferEnd(uint64_t dropped) = 0;
};

/// Throws GpuUnavailable unless the driver and libcupti can be loaded. It
/// initializes neither.
void check();

/// Takes CUPTI until stop(). Throws GpuUnavailable.
void start(Sink& sink);

/// Delivers the buffers whose work has finished. It does not wait for the GPU.
void flush();

/// Waits for the work that has been launched, but not for a GPU that hangs.
void waitForDevices();

/// Delivers all that is left, finished or not, and hands CUPTI back.
void stop();

/// Hands CUPTI back without changing its settings, since another client has
/// begun to use it.
void abandon();

/// Stops delivering records to the sink, without calling into CUPTI.
void forget();

/// Marks this thread's API calls with `id` from now on. 0 removes the mark.
void setExternalId(uint64_t id);

} // namespace recscope::observers::cupti
