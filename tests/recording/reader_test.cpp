// A short, seeded run of the fuzz target, which needs no libFuzzer.

#include <gtest/gtest.h>

#include <array>
#include <random>

#include "tests/recording/reader_fuzzer.h"

namespace recscope::recording {
namespace {

TEST(Reader, ReadsOrRefusesADamagedFileAndKeepsTheOther) {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): to repeat
  std::array<int, 3> by_files{};
  for (int trial = 0; trial < 1500; ++trial) {
    std::vector<uint8_t> edits(random() % 40);
    for (uint8_t& byte : edits) {
      byte = static_cast<uint8_t>(random());
    }
    const Outcome outcome = readEdited(edits);
    ASSERT_LT(outcome.bytes, 1U << 20U);
    ++by_files.at(outcome.files);
  }
  EXPECT_EQ(by_files[0], 0);
  EXPECT_GT(by_files[1], 100);
  EXPECT_GT(by_files[2], 100);

  // A figure too large for an integer.
  EXPECT_EQ(
      readEdited(std::to_array<uint8_t>({0x3, 0xfa, 0xef, 0xf8})).files, 2);

  const Outcome unedited = readEdited({});
  EXPECT_EQ(unedited.files, 2);
  EXPECT_TRUE(unedited.has_straggler);
}

} // namespace
} // namespace recscope::recording
