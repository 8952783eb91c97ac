#include "recording/format/clock.h"

#include <chrono>
#include <cmath>
#include <fstream>
#include <string>

namespace recscope::recording {
namespace {

constexpr double kMaxWindowNs = 1e7;
// After this long the counter's rate is measured afresh, so that it follows NTP
// and migrations.
constexpr uint64_t kMaxBaselineNs = 1'000'000'000;
// A reading that took longer was interrupted, and pairs the two clocks badly.
constexpr uint64_t kMaxReadingTicks = 1000;

template <typename SystemClock>
int64_t nanosecondsOf() {
  return std::chrono::nanoseconds(SystemClock::now().time_since_epoch())
      .count();
}

} // namespace

uint64_t monotonicNs() {
  return nanosecondsOf<std::chrono::steady_clock>();
}

int64_t epochNs() {
  // The thread may lose its CPU between the two readings. That only ever makes
  // their difference smaller, so the largest of a few tries is the best.
  int64_t most = INT64_MIN;
  for (int i = 0; i < 3; ++i) {
    const int64_t unix_ns = nanosecondsOf<std::chrono::system_clock>();
    most = std::max(most, unix_ns - nanosecondsOf<std::chrono::steady_clock>());
  }
  return most;
}

bool isCounterTrustworthy() {
  std::string source;
  std::ifstream(
      "/sys/devices/system/clocksource/clocksource0/current_clocksource") >>
      source;
  return source == "tsc";
}

uint64_t Clock::synchronize() {
  if (!use_counter_) {
    return monotonicNs();
  }
  const uint64_t before = readCounter();
  const uint64_t ns = monotonicNs();
  const uint64_t spent = readCounter() - before;
  window_ticks_ = 0;
  if (spent > kMaxReadingTicks) {
    return ns;
  }
  base_ = {.ticks = before + (spent / 2), .ns = ns};
  if (origin_.ns == 0 || base_.ticks <= origin_.ticks || ns <= origin_.ns) {
    origin_ = base_;
    return ns;
  }
  const auto baseline_ns = static_cast<double>(ns - origin_.ns);
  const double rate =
      baseline_ns / static_cast<double>(base_.ticks - origin_.ticks);
  ns_per_tick_ = static_cast<uint64_t>(std::ldexp(rate, kFractionBits));
  // A short baseline gives a rough rate, which is good for a short window only.
  window_ticks_ =
      static_cast<uint64_t>(std::min(baseline_ns / 4, kMaxWindowNs) / rate);
  if (ns - origin_.ns > kMaxBaselineNs) {
    origin_ = base_;
  }
  return ns;
}

} // namespace recscope::recording
