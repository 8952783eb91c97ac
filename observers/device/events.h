// Asks accelerators how far they have come in their work. Nothing here waits
// for a device, creates a context on one, or disturbs a graph capture. Any
// thread may call these functions. They throw c10::Error if a device reports an
// error.
#pragma once

#include <c10/core/Stream.h>
#include <c10/util/SmallVector.h>

#include <memory>
#include <optional>

namespace recscope::observers {

/// Using any event while any thread captures a graph ends the capture. So no
/// event is used from the return of beginGraphCapture until endGraphCapture.
void beginGraphCapture();
void endGraphCapture();

/// One stream for each device that the job uses. The job must have initialized
/// all of those devices.
using Streams = c10::SmallVector<c10::Stream, 2>;

/// Whether another library created `stream`, and so may destroy it at any time.
bool isExternal(c10::Stream stream);

/// A point in the queues of some streams.
class StreamEvents {
 public:
  using ByDevice = c10::SmallVector<int64_t, 2>;

  /// Records an event on each stream. Returns null during a capture, or if too
  /// many events are in use.
  static std::shared_ptr<const StreamEvents> record(const Streams& streams);

  StreamEvents() = default;
  StreamEvents(const StreamEvents&) = delete;
  StreamEvents& operator=(const StreamEvents&) = delete;
  ~StreamEvents();

  /// Whether every device has passed this point. False during a capture.
  bool isDone() const;

  /// Whether this point is sure to be done once `later` is, which holds if both
  /// are on the same streams.
  bool comesBefore(const StreamEvents& later) const;

  /// Returns the time since `earlier` on each device that both points have, or
  /// nothing during a capture. Both must be done. A time may be negative, since
  /// events on different streams may pass in any order.
  ByDevice nsSince(const StreamEvents& earlier) const;

 private:
  struct Part {
    c10::Stream stream;
    void* handle;
  };

  c10::SmallVector<Part, 2> parts_;
};

using DeviceEvent = std::shared_ptr<const StreamEvents>;

/// Whether none of the streams has any work left, or nothing during a capture.
/// Call it only on one of recscope's own threads, because it puts the calling
/// thread in CUDA's relaxed capture mode.
std::optional<bool> areIdle(const Streams& streams);

} // namespace recscope::observers
