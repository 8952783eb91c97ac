// Times the rows of a close-up on the job's devices. It records an event in
// their queues wherever a row or a layer begins or ends, and reads the events
// once the devices have passed them. It is not thread-safe, and throws as
// observers/device/events.h describes.
#pragma once

#include "observers/close_ups/rows.h"
#include "observers/device/lag.h"

namespace recscope::observers::close_ups {

class DeviceTrace {
 public:
  /// What launched the device work since the previous mark.
  struct Launcher {
    // If it is 0, the other fields describe the code between two rows.
    uint32_t row;
    uint32_t layer;
    uint32_t line; // The line of the row or the layer that begins next.
    recording::Phase phase;
  };

  /// The streams to record events on. While there are none, mark records
  /// nothing.
  Streams streams;

  void mark(const Launcher& launcher);

  /// Whether a mark is missing, as happens during a graph capture.
  bool isBroken() const {
    return is_broken_;
  }

  bool isFull() const {
    return intervals_.size() >= kMaxMarks;
  }

  /// Gives the rows their device times. Returns false if the devices have not
  /// finished.
  bool finish(Rows& rows);

 private:
  static constexpr size_t kMaxMarks = 400'000;
  static constexpr size_t kMaxUnread = 2048;

  struct Interval {
    Launcher launcher;
    // When the interval ended on the host, the devices had not reached its
    // start.
    bool was_queued;
    uint32_t recording_ns; // How long the host took to record the event.
    uint64_t host_ns;
    // The event at the end. It is null once it is no longer needed.
    DeviceEvent event;
  };

  bool readUntil(size_t end);

  std::vector<Interval> intervals_; // The first interval only marks the start.
  size_t num_read_ = 1;
  std::optional<Lags> lags_;
  uint64_t marked_ns_ = 0;
  bool is_broken_ = false;
};

} // namespace recscope::observers::close_ups
