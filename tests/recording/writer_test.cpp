#include "recording/write/writer.h"

#include <gtest/gtest.h>

#include <fstream>
#include <random>
#include <thread>

#include "recording/publish/snapshot.h"
#include "recording/read/file_reader.h"
#include "recording/read/run.h"
#include "recording/write/lane_inline.h"

namespace recscope::recording {
namespace {

std::pair<Contents, Events> readAll(const Source& source) {
  const Contents contents = readContents(source);
  return {contents, readEvents(source, contents)};
}

class Recordings : public ::testing::Test {
 protected:
  // A scope whose every field follows from `number`, so a torn one shows.
  static void
  write(Writer& writer, Lane& lane, uint64_t number, std::string_view name) {
    Opened scope;
    const std::string args(number % 50, static_cast<char>('a' + (number % 26)));
    const std::string_view view = args;
    lane.prepare(scope, kRootPath, name, PathKind::Scope, &view);
    scope.record.tid = static_cast<uint32_t>(number);
    lane.open(scope, number);
    if (lane.close(scope, number + 10, 10)) {
      writer.slowest().offer(scope.record);
    }
  }

  static bool isWhole(const Event& event) {
    const uint64_t number = event.start_ns;
    return event.tid == number &&
        (event.end_ns == 0 || event.end_ns == number + 10) &&
        event.args ==
        std::string(number % 50, static_cast<char>('a' + (number % 26)));
  }

  static uint64_t totalCount(const recording::Run& run) {
    uint64_t count = 0;
    for (const auto& row : run.tree().stats()) {
      count += row.number("count").value_or(0);
    }
    return count;
  }

  // In a directory for which no segment stands in.
  std::filesystem::path copyOf(Writer& writer, ProcessState state) const {
    const auto path = plan.destination.directory / "copy" / "a.recscope";
    std::filesystem::create_directory(path.parent_path());
    writeSnapshot(
        writer.store().source(), state, openFile(path, O_RDWR | O_CREAT), path);
    return path;
  }

  void TearDown() override {
    std::filesystem::remove_all(plan.destination.directory);
  }

  Plan plan = Plan::create(::testing::TempDir() + "run", "slow");
};

TEST_F(Recordings, AReaderOrACopyBesideWritersHasOnlyWholeEvents) {
  constexpr uint64_t kThreads = 3;
  constexpr uint64_t kEach = 300'000;
  Writer writer(plan);
  std::atomic<uint64_t> running = kThreads;
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (uint64_t thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      Lane lane(writer);
      for (uint64_t i = 1; i <= kEach; ++i) {
        write(
            writer,
            lane,
            (thread * kEach) + i,
            i % 1000 == 0 ? "slow" : "name " + std::to_string(i % 700));
      }
      --running;
    });
  }
  uint64_t last_count = 0;
  for (bool is_copy = false; running != 0; is_copy = !is_copy) {
    const recording::Run run(
        is_copy ? copyOf(writer, ProcessState::Running)
                : plan.destination.directory);
    const Events events =
        run.processes()[0].events([](const std::string& problem) {
          EXPECT_TRUE(problem.ends_with("since it was loaded")) << problem;
        });
    ASSERT_TRUE(std::ranges::all_of(events.finished, &isWhole));
    ASSERT_TRUE(std::ranges::all_of(events.open, &isWhole));
    ASSERT_GE(totalCount(run), std::exchange(last_count, totalCount(run)));
  }
  threads.clear();

  writer.store().finish(1);
  const recording::Run run(copyOf(writer, ProcessState::Ended));
  EXPECT_EQ(totalCount(run), kThreads * kEach);
  EXPECT_EQ(
      readAll(writer.store().source()).second.finished.size() +
          run.losses().at("events overwritten"),
      kThreads * kEach);
}

TEST_F(Recordings, AFileThatIsUpdatedAgainAndAgainHasEveryEvent) {
  Writer writer(plan);
  Lane lane(writer);
  uint64_t written = 0;
  // The later rounds go round the ring, and the small ones change one block.
  for (const uint64_t count : {40'000, 0, 1, 40'000, 3, 200'000, 1, 9'000}) {
    for (const uint64_t end = written + count; written < end;) {
      write(writer, lane, ++written, "name");
    }
    const recording::Run run(copyOf(writer, ProcessState::Running));
    const Events events = run.processes()[0].events(
        [](const std::string& problem) { ADD_FAILURE() << problem; });
    ASSERT_TRUE(std::ranges::all_of(events.finished, &isWhole));
    ASSERT_EQ(
        events.finished.size(),
        readAll(writer.store().source()).second.finished.size());
    ASSERT_EQ(
        std::ranges::max(events.finished, {}, &Event::start_ns).start_ns,
        written);
  }
}

TEST_F(Recordings, CountsStayExactWhenLanesRunOutOfCellsAndBlocks) {
  constexpr uint64_t kLanes = 1100;
  constexpr uint64_t kNames = 60;
  Writer writer(plan);
  for (uint64_t i = 1; i <= kLanes; ++i) {
    Lane lane(writer);
    for (uint64_t name = 0; name < kNames; ++name) {
      write(writer, lane, i, std::string(name + 1, 'x'));
    }
  }
  const recording::Run run(plan.destination.directory);
  ASSERT_EQ(run.tree().stats().size(), kNames);
  for (const auto& row : run.tree().stats()) {
    EXPECT_EQ(row.number("count"), kLanes);
    EXPECT_EQ(row.number("p99_ns"), 10);
  }
  EXPECT_GT(run.losses().at("events dropped"), 0);
}

TEST_F(Recordings, PercentilesSurviveManyThreadsWithManyPaths) {
  Writer writer(plan);
  for (int thread = 0; thread < 64; ++thread) {
    Lane lane(writer);
    for (uint64_t i = 0; i < uint64_t{400} * 8; ++i) {
      Opened scope;
      lane.prepare(
          scope,
          kRootPath,
          std::string(1 + (i / 8), 'x'),
          PathKind::Scope,
          nullptr);
      lane.open(scope, 1);
      lane.close(scope, 1 + (uint64_t{64} << (i % 8)), 1);
    }
  }
  const recording::Run run(plan.destination.directory);
  for (const auto& row : run.tree().stats()) {
    EXPECT_NEAR(static_cast<double>(row.number("p50_ns").value_or(0)), 512, 10);
  }
}

TEST_F(Recordings, NamesPastEveryLimitAreStillCounted) {
  Writer writer(plan);
  Lane lane(writer);
  PathId parent = kRootPath;
  for (uint32_t depth = 0; depth < kMaxPaths + 100; ++depth) {
    Opened scope;
    lane.prepare(scope, parent, "deeper", PathKind::Scope, nullptr);
    lane.open(scope, 1);
    lane.close(scope, 2, 1);
    parent = scope.record.path;
  }
  const recording::Run run(plan.destination.directory);
  EXPECT_EQ(totalCount(run), kMaxPaths + 100);
  EXPECT_GT(run.losses().at("scopes past the path limit"), 100);
}

TEST_F(Recordings, DamageToAnyByteIsReportedOrHarmless) {
  Writer writer(plan);
  Lane lane(writer);
  for (uint64_t i = 1; i <= 50; ++i) {
    write(writer, lane, i, i % 2 == 0 ? "slow" : "other");
  }
  writer.store().finish(1);
  const auto [intact, intact_events] = readAll(writer.store().source());

  const Descriptor file = openFile(copyOf(writer, ProcessState::Ended), O_RDWR);
  const off_t size = file.status().st_size;
  const auto flip = [&](off_t at) {
    unsigned char byte = 0;
    ASSERT_EQ(pread(file.get(), &byte, 1, at), 1);
    byte ^= 0x81U;
    ASSERT_EQ(pwrite(file.get(), &byte, 1, at), 1);
  };
  off_t reported = 0;
  for (off_t at = 0; at < size; ++at) {
    flip(at);
    try {
      const auto [contents, events] = readAll(Source(file));
      EXPECT_EQ(events.finished, intact_events.finished) << at;
      EXPECT_EQ(
          contents.paths.at(1).totals.total_ns, intact.paths[1].totals.total_ns)
          << at;
    } catch (const FormatError&) {
      ++reported;
    }
    flip(at);
  }
  EXPECT_GT(reported, size * 9 / 10);
}

// As a later release might write it.
TEST_F(Recordings, UnknownSectionsPathsAndLossesAreSkipped) {
  Writer writer(plan);
  Lane lane(writer);
  const auto later_kind = static_cast<PathKind>(200);
  PathId parent = kRootPath;
  for (const PathKind kind : {PathKind::Scope, later_kind, PathKind::Scope}) {
    Opened scope;
    lane.prepare(
        scope, parent, kind == later_kind ? "new" : "old", kind, nullptr);
    lane.open(scope, 1);
    lane.close(scope, 2, 1);
    parent = scope.record.path;
  }
  Header& header = writer.store().file().header;
  std::ranges::rotate(header.sections, header.sections.end() - 1);
  header.sections[0] = {static_cast<SectionKind>(1000), sizeof(Header), 64};
  header.sections_checksum = checksumOf(header.sections);
  header.losses.back() = 7;
  writer.store().finish(3);

  const recording::Run run(copyOf(writer, ProcessState::Ended));
  const auto rows = run.tree().stats();
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(
      run.tree().pathOf(rows[1].node),
      (std::vector<std::string_view>{"old", "old"}));
  const auto fail = [](const std::string& problem) { FAIL() << problem; };
  EXPECT_EQ(run.processes()[0].events(fail).finished.size(), 2);
  EXPECT_EQ(run.losses().at("losses that a later recscope names"), 7);
}

} // namespace
} // namespace recscope::recording
