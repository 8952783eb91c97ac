// A file that is brought up to date in place, against a model of its image.

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <random>

#include "recording/publish/extent_writer.h"
#include "recording/read/source.h"

namespace recscope::recording {
namespace {

class Extents : public ::testing::Test {
 protected:
  static constexpr size_t kImageBytes = 300'000;

  void TearDown() override {
    std::filesystem::remove(path);
  }

  void change(int stretches) {
    for (int i = 0; i < stretches; ++i) {
      const size_t at = random() % (kImageBytes - 10'000);
      const auto byte = static_cast<char>(random() % 3 == 0 ? 0 : random());
      std::fill_n(&image[at], random() % 10'000, byte);
    }
  }

  // Returns the bytes that the file has.
  std::vector<char> store(
      const ExtentWriter::Options& options = {},
      bool is_last = false) {
    ExtentWriter out(file, path, options);
    // Out of order, and not at a multiple of an extent's size.
    out.put(100'001, std::span(image).subspan(100'001));
    out.put(0, std::span(image).first(100'001));
    out.commit(kImageBytes, is_last);
    return stored();
  }

  std::vector<char> stored() const {
    std::vector<char> bytes(file.status().st_size);
    EXPECT_TRUE(StoredBytes(file).read(0, bytes));
    return bytes;
  }

  void overwrite(const std::vector<char>& bytes) const {
    ASSERT_EQ(ftruncate(file.get(), 0), 0);
    ASSERT_EQ(pwrite(file.get(), bytes.data(), bytes.size(), 0), bytes.size());
  }

  std::vector<char> read() const {
    return Source(file).copy<char>(0, kImageBytes);
  }

  std::mt19937 random{1}; // NOLINT(bugprone-random-generator-seed): to repeat
  std::vector<char> image = std::vector<char>(kImageBytes);
  std::filesystem::path path = ::testing::TempDir() + "extents";
  Descriptor file = openFile(path, O_RDWR | O_CREAT | O_TRUNC);
};

TEST_F(Extents, TheFileHasEachImageAndStaysBounded) {
  for (int round = 0; round < 300; ++round) {
    change(round % 7 == 0 ? 60 : 2);
    ASSERT_LT(store().size(), 3 * kImageBytes);
    const size_t at = random() % kImageBytes;
    const size_t count = random() % (kImageBytes - at);
    ASSERT_TRUE(
        std::ranges::equal(
            Source(file).copy<char>(at, count),
            std::span(image).subspan(at, count)));
    ASSERT_EQ(read(), image);
  }
}

TEST_F(Extents, OnlyWhatHasChangedIsWritten) {
  change(100);
  const auto before = store();
  ++image[5000];
  EXPECT_LT(store().size(), before.size() + (size_t{2} * kMaxExtentBytes));
}

// As a crash leaves it, or a copy that read the start of the file first.
TEST_F(Extents, TheImageBeforeIsWholeUntilTheCommit) {
  for (int round = 0; round < 50; ++round) {
    change(20);
    const auto old_file = store();
    const auto old_image = image;
    change(20);
    auto mixed = store();
    std::copy_n(old_file.begin(), sizeof(Preamble), mixed.begin());
    overwrite(mixed);
    ASSERT_EQ(read(), old_image);
  }
}

// rsync asks for a file's size some time before it reads it.
TEST_F(Extents, ACopyThatHasTheSizeBeforeHasTheImageBefore) {
  change(20);
  const size_t size = store().size();
  const auto old_image = image;
  change(20);
  auto cut = store();
  cut.resize(size);
  overwrite(cut);
  EXPECT_EQ(read(), old_image);
}

TEST_F(Extents, AReaderFollowsAFileThatIsWrittenAgain) {
  change(100);
  store();
  const Source source(file);
  for (int round = 0; round < 2; ++round) {
    std::ranges::fill(image, static_cast<char>('a' + round));
    store();
  }
  EXPECT_EQ(source.copy<char>(0, kImageBytes), image);
}

TEST_F(Extents, WhatSomethingElseHasOverwrittenIsMended) {
  change(100);
  auto bytes = store();
  ++bytes[bytes.size() / 2];
  overwrite(bytes);
  EXPECT_THROW(read(), FormatError);
  store({.checks_stored = true});
  EXPECT_EQ(read(), image);
}

TEST_F(Extents, ARangeIsKeptUnlessItIsDamagedOrHasToMove) {
  change(100);
  auto bytes = store();
  const auto keepAll = [&](const ExtentWriter::Options& options) {
    ExtentWriter out(file, path, options);
    const bool is_kept = out.keep(0, kImageBytes);
    if (is_kept) {
      out.commit(kImageBytes, /*is_last=*/false);
    }
    return is_kept;
  };
  EXPECT_TRUE(keepAll({.checks_stored = true}));
  EXPECT_EQ(read(), image);
  EXPECT_FALSE(keepAll({.moves_from = bytes.size() / 2}));
  ++bytes[bytes.size() / 2];
  overwrite(bytes);
  EXPECT_FALSE(keepAll({.checks_stored = true}));
}

TEST_F(Extents, APartThatIsTakenBackCanBePutAgain) {
  change(100);
  ExtentWriter out(file, path, {});
  out.put(0, image);
  change(100);
  out.takeBack(0, kImageBytes);
  out.put(0, image);
  out.commit(kImageBytes, /*is_last=*/false);
  EXPECT_EQ(read(), image);
}

TEST_F(Extents, AFullDiskLeavesTheImageBeforeAndTakesNoSpace) {
  change(10);
  const size_t size = store().size();
  const auto old_image = image;
  change(100);
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit tight{size + 5000, limit.rlim_max};
  signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  EXPECT_THROW(store(), std::filesystem::filesystem_error);
  setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_EQ(read(), old_image);
  EXPECT_EQ(stored().size(), size);
}

TEST_F(Extents, MovingExtentsGivesBackTheSpaceOfEarlierImages) {
  std::ranges::fill(image, 'a');
  const size_t needed = store().size();
  std::ranges::fill(image, 'b');
  ASSERT_GT(store({}, /*is_last=*/true).size(), 3 * needed / 2);
  EXPECT_EQ(store({.moves_from = needed}, /*is_last=*/true).size(), needed);
  EXPECT_EQ(read(), image);
}

} // namespace
} // namespace recscope::recording
