#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "recording/format/clock.h"
#include "recording/format/histogram.h"
#include "recording/format/names.h"

namespace recscope::recording {
namespace {

TEST(Histogram, ABucketsMiddleIsWithinTwoPercent) {
  std::mt19937_64 random(1); // NOLINT(bugprone-random-generator-seed)
  for (int i = 0; i < 100'000; ++i) {
    const uint64_t ns = random() >> (12 + (random() % 52));
    const auto exact = static_cast<double>(ns);
    ASSERT_NEAR(static_cast<double>(middleOf(bucketOf(ns))), exact, exact / 64)
        << ns;
  }
  EXPECT_EQ(bucketOf(~uint64_t{0}), kNumBuckets - 1);
}

TEST(Names, AreCutAtACharacter) {
  EXPECT_EQ(cutAtCharacter("caf\xc3\xa9", 5), "caf\xc3\xa9");
  EXPECT_EQ(cutAtCharacter("caf\xc3\xa9", 4), "caf");
  EXPECT_EQ(cutAtCharacter("\xf0\x9f\x94\xa5", 3), "");
}

TEST(Names, FamiliesReplaceNumbersAndIds) {
  EXPECT_EQ(familyOf("forward"), std::nullopt);
  EXPECT_EQ(familyOf("layers.12.linear1"), "layers.#.linear#");
  EXPECT_EQ(familyOf("ProfilerStep#7"), "ProfilerStep#");
  EXPECT_EQ(familyOf("job 123e4567-e89b-12d3-a456-426614174000!"), "job #!");
  EXPECT_EQ(familyOf("decade1"), "decade#");
  EXPECT_TRUE(isCounted("ProfilerStep#7"));
  EXPECT_FALSE(isCounted("Optimizer.step#AdamW.step"));
}

TEST(Clock, FollowsTheSystemsAndNeverGoesBack) {
  // Far above its error, and far below that of a wrong rate or unit.
  constexpr uint64_t kSlackNs = 200'000;
  for (const bool use_counter : {false, isCounterTrustworthy()}) {
    Clock clock(use_counter);
    uint64_t last = 0;
    for (int i = 0; i < 2'000'000; ++i) {
      if (i % 500'000 == 1) {
        std::this_thread::sleep_for(std::chrono::milliseconds(30));
      }
      const uint64_t before = monotonicNs();
      const uint64_t now = clock.now();
      ASSERT_GE(now, std::max(last, before - kSlackNs));
      ASSERT_LE(now, monotonicNs() + kSlackNs);
      last = now;
    }
  }
}

} // namespace
} // namespace recscope::recording
