#include "observers/steps/device_clock.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <ranges>

#include "classes/warning.h"

namespace recscope::observers {
namespace {

// The returned stream's device has an index, even if `device` has none.
c10::Stream currentStream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

bool areAllDone(const DeviceMarks& marks) {
  const StreamEvents* done = nullptr;
  const auto isDone = [&](const DeviceEvent& event) {
    const bool is_done = !event ||
        (done != nullptr && event->comesBefore(*done)) || event->isDone();
    done = event ? event.get() : done;
    return is_done;
  };
  return std::ranges::all_of(
             std::views::reverse(marks.ends),
             isDone,
             &DeviceMarks::End::event) &&
      isDone(marks.start);
}

// Divides the device's time between two events among `ends`, in proportion to
// their times on the host.
void divide(
    std::span<const DeviceMarks::End> ends,
    int64_t lag_before_ns,
    int64_t lag_after_ns,
    DeviceTimes& times) {
  int64_t host_ns = 0;
  for (const DeviceMarks::End& end : ends) {
    host_ns += static_cast<int64_t>(end.host_ns);
  }
  for (const DeviceMarks::End& end : ends) {
    const double share = host_ns != 0
        ? static_cast<double>(end.host_ns) / static_cast<double>(host_ns)
        : 1 / static_cast<double>(ends.size());
    const auto part = [&](int64_t ns) {
      return static_cast<uint64_t>(
          share * static_cast<double>(std::max<int64_t>(ns, 0)));
    };
    times.phases[end.phase] += part(host_ns + lag_after_ns - lag_before_ns);
    times.exposed[end.phase] += part(host_ns - lag_before_ns);
  }
}

} // namespace

void DeviceMarks::add(End end) {
  if (!ends.empty() && ends.back().phase == end.phase &&
      (end.event || !ends.back().event)) {
    end.host_ns += ends.back().host_ns;
    ends.pop_back();
  }
  ends.push_back(std::move(end));
}

void DeviceMarks::thinOut() {
  // The phases before a long evaluation are unlike it, so their events are
  // kept.
  constexpr size_t kKept = 16;
  if (ends.size() <= kKept) {
    return;
  }
  recording::PhaseTimes sums{};
  for (const End& end : std::span(ends).subspan(kKept)) {
    sums[end.phase] += end.host_ns;
  }
  End last{ends.back().event, ends.back().phase, 0};
  last.host_ns = std::exchange(sums[last.phase], 0);
  ends.erase(ends.begin() + kKept, ends.end());
  for (size_t i = 0; i < sums.ns.size(); ++i) {
    if (sums.ns[i] != 0) {
      ends.push_back({nullptr, static_cast<recording::Phase>(i), sums.ns[i]});
    }
  }
  ends.push_back(std::move(last));
}

template <typename Touch>
auto DeviceClock::unlessFailed(Touch touch) -> decltype(touch()) {
  try {
    return has_failed_ ? decltype(touch())() : touch();
  } catch (const std::exception& error) {
    has_failed_ = true;
    streams_.clear();
    const std::string_view what = error.what();
    warn(
        c10::str(
            "cannot time phases on the device: ",
            what.substr(0, what.find('\n'))));
    return {};
  }
}

void DeviceClock::use(c10::Device device) {
  unlessFailed([&] {
    const c10::Stream stream = currentStream(device);
    const bool is_new =
        std::ranges::count(streams_, stream.device(), &c10::Stream::device) ==
        0;
    if (is_new) {
      streams_.push_back(stream);
      has_met_external_ |= isExternal(stream);
    }
    return is_new;
  });
}

DeviceEvent DeviceClock::record(bool keeps_streams) {
  return unlessFailed([&] {
    Streams streams = streams_;
    for (c10::Stream& stream : streams) {
      if (!keeps_streams || isExternal(stream)) {
        stream = currentStream(stream.device());
      }
      has_met_external_ |= isExternal(stream);
    }
    DeviceEvent event =
        streams.empty() ? nullptr : StreamEvents::record(streams);
    streams_ = event ? streams : streams_;
    return event;
  });
}

std::optional<DeviceTimes> DeviceClock::times(const DeviceMarks& marks) {
  return unlessFailed(
      [&] { return areAllDone(marks) ? read(marks) : std::nullopt; });
}

std::optional<DeviceTimes> DeviceClock::read(const DeviceMarks& marks) {
  Lags lags = marks.start == timed_until_ ? Lags(marks.start, lags_)
                                          : Lags(marks.start);
  uint64_t host_ns = 0;
  uint64_t all_ns = 0;
  for (const DeviceMarks::End& end : marks.ends) {
    host_ns += end.host_ns;
    all_ns += end.host_ns;
    if (end.event && !lags.add(end.event, std::exchange(host_ns, 0))) {
      return std::nullopt;
    }
  }
  const std::vector<int64_t> longest = lags.longest();
  DeviceTimes times{.lag_ns = static_cast<uint64_t>(longest.back())};
  auto first = marks.ends.begin();
  for (size_t i = 1; i < longest.size(); ++i) {
    const auto last = std::find_if(
                          first,
                          marks.ends.end(),
                          [](auto& end) { return end.event != nullptr; }) +
        1;
    divide(
        {std::exchange(first, last), last}, longest[i - 1], longest[i], times);
  }
  // Work that the device does after the host has gone idle still belongs to the
  // step, so no more than the exposed time is taken off.
  const uint64_t idle_ns =
      std::min(marks.idle_ns, times.exposed[recording::Phase::Other]);
  for (recording::PhaseTimes* each : {&times.phases, &times.exposed}) {
    uint64_t& other_ns = (*each)[recording::Phase::Other];
    other_ns -= std::min(other_ns, idle_ns);
  }
  // The host's and the device's clocks drift apart by less than one part in
  // this many. Taking that much off keeps each lag a lower bound.
  constexpr uint64_t kNsForOneOfDrift = 5000;
  timed_until_ = marks.ends.back().event;
  lags_ = lags.latest();
  for (int64_t& ns : lags_) {
    ns -= std::min(ns, static_cast<int64_t>(all_ns / kNsForOneOfDrift));
  }
  return times;
}

} // namespace recscope::observers
