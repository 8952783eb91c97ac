// How often stacks are sampled. A few samples a second measure the shares of a
// long run as precisely as many do for a short one. A reader needs the rate to
// tell how far to trust a line's time.
#pragma once

#include <algorithm>
#include <cstdint>

namespace recscope::recording {

constexpr uint64_t kShortestSamplePauseNs = 9'000'000;

/// The mean time between samples. It grows with the square of the age, from 9
/// ms to 200 ms after a minute, so that a run of seconds has many samples.
constexpr uint64_t samplePauseNs(uint64_t age_ns) {
  constexpr uint64_t kShortestNs = kShortestSamplePauseNs;
  constexpr uint64_t kLongestNs = 200'000'000;
  constexpr uint64_t kMinuteMs = 60'000;
  const uint64_t age_ms = std::min(age_ns / 1'000'000, kMinuteMs);
  return kShortestNs +
      ((kLongestNs - kShortestNs) * age_ms * age_ms / (kMinuteMs * kMinuteMs));
}

} // namespace recscope::recording
