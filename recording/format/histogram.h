// Durations fall into 32 buckets for each power of two, so the middle of a
// bucket is within 1/64 of everything in it.
#pragma once

#include <algorithm>
#include <bit>

#include "recording/format/format.h"

namespace recscope::recording {

constexpr uint32_t kNumBuckets = kOctavesPerPath * kBucketsPerOctave;

/// Durations below 64 ns have a bucket each. The last bucket takes every
/// duration beyond 52 days.
constexpr uint32_t bucketOf(uint64_t ns) {
  const auto shift = static_cast<uint32_t>(std::bit_width(ns | 63U)) - 6;
  const auto bucket =
      (shift * kBucketsPerOctave) + static_cast<uint32_t>(ns >> shift);
  return std::min(bucket, kNumBuckets - 1);
}

constexpr uint64_t lowestOf(uint32_t bucket) {
  const uint32_t shift = std::max(bucket / kBucketsPerOctave, 1U) - 1;
  return uint64_t{bucket - (shift * kBucketsPerOctave)} << shift;
}

constexpr uint64_t middleOf(uint32_t bucket) {
  return (lowestOf(bucket) + lowestOf(bucket + 1)) / 2;
}

} // namespace recscope::recording
