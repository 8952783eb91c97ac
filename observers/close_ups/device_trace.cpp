#include "observers/close_ups/device_trace.h"

#include "recording/format/clock.h"

namespace recscope::observers::close_ups {
namespace {

using recording::CloseUpOperator;

bool does(const CloseUpOperator& row, recording::Transfer transfer) {
  return (row.transfer & static_cast<uint8_t>(transfer)) != 0;
}

// Returns the row for device work that no operator launched, such as a Triton
// kernel that Python launches. It returns 0 for a time so short that the events
// themselves could account for it.
uint32_t rowBetween(const DeviceTrace::Launcher& of, int64_t ns, Rows& rows) {
  constexpr int64_t kLeastNs = 20'000;
  const uint32_t row = ns < kLeastNs
      ? 0
      : rows.operatorLike(
            {.layer = of.layer, .line = of.line, .phase = of.phase},
            "(no operator)",
            {{}, false});
  if (row != 0) {
    ++rows.close_up.operators[row - 1].calls;
  }
  return row;
}

} // namespace

void DeviceTrace::mark(const Launcher& launcher) {
  is_broken_ |= streams.empty() && lags_;
  if (streams.empty() || is_broken_) {
    return;
  }
  const uint64_t now_ns = recording::monotonicNs();
  DeviceEvent event = StreamEvents::record(streams);
  const uint64_t recording_ns = recording::monotonicNs() - now_ns;
  if (is_broken_ = !event; is_broken_) {
    return;
  }
  if (!lags_) {
    lags_.emplace(event);
  }
  const bool was_queued =
      !intervals_.empty() && !intervals_.back().event->isDone();
  intervals_.push_back(
      {launcher,
       was_queued,
       static_cast<uint32_t>(std::min<uint64_t>(recording_ns, UINT32_MAX)),
       now_ns - std::exchange(marked_ns_, now_ns),
       std::move(event)});
  if (intervals_.size() > num_read_ + kMaxUnread) {
    readUntil(num_read_ + 2); // Reading old events returns them to the pool.
  }
}

bool DeviceTrace::readUntil(size_t end) {
  for (; num_read_ < end; ++num_read_) {
    const Interval& interval = intervals_[num_read_];
    if (!lags_ || !intervals_[num_read_ - 1].event->isDone() ||
        !interval.event->isDone() ||
        !lags_->add(interval.event, interval.host_ns)) {
      return false;
    }
    intervals_[num_read_ - 1].event = nullptr;
  }
  return true;
}

bool DeviceTrace::finish(Rows& rows) {
  if (!lags_) {
    return true;
  }
  const Lags& timed = *lags_;
  if (!intervals_.back().event->isDone() || !readUntil(intervals_.size())) {
    return false;
  }
  const std::vector<int64_t> lags = timed.longest();
  // The lags are lower bounds. If the queues were never empty, all of them are
  // longer by this much.
  int64_t more_ns = 0;
  for (size_t i = 1; i < lags.size(); ++i) {
    const auto host_ns = static_cast<int64_t>(intervals_[i].host_ns);
    more_ns =
        std::max(more_ns, intervals_[i].was_queued ? host_ns - lags[i - 1] : 0);
  }
  auto& operators = rows.close_up.operators;
  uint32_t waiter = 0;
  uint64_t first_idle_ns = 0;
  for (size_t i = 1; i < lags.size(); ++i) {
    const Interval& each = intervals_[i];
    const int64_t span_ns = std::max<int64_t>(
        static_cast<int64_t>(each.host_ns) + lags[i] - lags[i - 1], 0);
    // A kernel is launched as its operator ends, so the work that an interval
    // launched is taken to be the lag at its end. A copy that its operator
    // waits for is the exception, and gets the whole interval.
    int64_t work_ns =
        std::clamp<int64_t>(lags[i] + more_ns - each.recording_ns, 0, span_ns);
    const uint32_t row = each.launcher.row != 0
        ? each.launcher.row
        : rowBetween(each.launcher, work_ns, rows);
    if (row != 0) {
      CloseUpOperator& own = operators[row - 1];
      if (does(own, recording::Transfer::Waits)) {
        waiter = row;
        work_ns = does(own, recording::Transfer::Copies) ? span_ns : work_ns;
      }
      own.device_ns += work_ns;
    }
    (waiter != 0 ? operators[waiter - 1].idle_ns : first_idle_ns) +=
        span_ns - work_ns;
  }
  if (waiter != 0) {
    // The previous step ended with the same wait, so the idle time before this
    // step's first wait is charged to its last one.
    operators[waiter - 1].idle_ns += first_idle_ns;
  }
  rows.close_up.head.is_timed_on_device = 1;
  return true;
}

} // namespace recscope::observers::close_ups
