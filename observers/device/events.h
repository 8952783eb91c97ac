// Asks accelerators how far they have come. Nothing here waits for a device,
// makes a context on one, or gets in the way of a graph's capture. Any thread
// may call these. They throw c10::Error if a device reports one.
#pragma once

#include <c10/core/Stream.h>
#include <c10/util/SmallVector.h>

#include <memory>
#include <optional>

namespace recscope::observers {

/// Touching any event while any thread captures a graph ends the capture. So
/// none is touched from the return of the first of these until the second.
void beginGraphCapture();
void endGraphCapture();

/// One for each device of the job's, which has started them all.
using Streams = c10::SmallVector<c10::Stream, 2>;

/// Whether another library has made it, and so may destroy it at any time.
bool isExternal(c10::Stream stream);

/// A point in the queues of some streams.
class StreamEvents {
 public:
  using ByDevice = c10::SmallVector<int64_t, 2>;

  /// Null during a capture, or if too many are in use.
  static std::shared_ptr<const StreamEvents> record(const Streams& streams);

  StreamEvents() = default;
  StreamEvents(const StreamEvents&) = delete;
  StreamEvents& operator=(const StreamEvents&) = delete;
  ~StreamEvents();

  /// Whether every device has passed it. False during a capture.
  bool isDone() const;

  /// Whether it is done if `later` is.
  bool comesBefore(const StreamEvents& later) const;

  /// Both must be done. It has the devices that both have, and none during a
  /// capture. On different streams, events may pass in any order.
  ByDevice nsSince(const StreamEvents& earlier) const;

 private:
  struct Part {
    c10::Stream stream;
    void* handle;
  };

  c10::SmallVector<Part, 2> parts_;
};

using DeviceEvent = std::shared_ptr<const StreamEvents>;

/// Whether none of the streams has any work left. Nothing during a capture. It
/// is for a thread of recscope's own, which it exempts from others' captures.
std::optional<bool> areIdle(const Streams& streams);

} // namespace recscope::observers
