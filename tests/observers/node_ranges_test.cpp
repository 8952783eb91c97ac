#include "observers/node_ranges.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace recscope::observers {
namespace {

struct Range {
  uint64_t since;
};

// Lookups step back, repeat and jump, while the oldest ranges are dropped.
TEST(NodeRanges, FindsWhatAScanOfTheKeptRangesFinds) {
  constexpr size_t kCapacity = 50;
  NodeRanges<Range, kCapacity> ranges;
  EXPECT_EQ(ranges.covering(0), nullptr);

  std::seed_seq seed{0};
  std::mt19937 random(seed);
  std::vector<uint64_t> added;
  uint64_t next = 5;
  uint64_t node = 0;
  for (int turn = 0; turn < 20'000; ++turn) {
    if (random() % 8 == 0) {
      ranges.add({added.emplace_back(next += 1 + (random() % 3))});
    }
    const bool jumps = random() % 16 == 0;
    node = jumps ? next + 2 : node;
    node -= std::min<uint64_t>(node, random() % (jumps ? 4 * kCapacity : 8));

    uint64_t expected = 0;
    for (size_t i = added.size() - ranges.size(); i < added.size(); ++i) {
      expected = added[i] <= node ? added[i] : expected;
    }
    const Range* found = ranges.covering(node);
    ASSERT_EQ(found != nullptr ? found->since : 0, expected) << turn;
    ASSERT_EQ(ranges.size(), std::min(added.size(), kCapacity));
  }
}

} // namespace
} // namespace recscope::observers
