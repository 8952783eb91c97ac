// Seeded random programs on threads that really do race. They are for the
// sanitizers above all; test_generated.py checks paths against a model.

#include <c10/core/CPUAllocator.h>
#include <gtest/gtest.h>
#include <recscope/recscope.h>

#include <atomic>
#include <mutex>
#include <random>
#include <thread>

#include "classes/context.h"
#include "observers/recorder/phases.h"
#include "observers/recorder/public.h"
#include "observers/recorder/tasks.h"
#include "observers/steps/monitor.h"

namespace recscope {
namespace {

constexpr int kThreads = 3;
constexpr size_t kBytes = 1024;

// Stands in for the interpreter's context variable.
thread_local observers::SharedScope::Ptr handed;
constexpr RecscopeTaskHooks kTaskHooks = {
    [] { return reinterpret_cast<RecscopeSharedScope*>(handed.get()); },
    [](RecscopeSharedScope* scope) {
      handed = observers::SharedScope::Ptr::reclaim_copy(
          reinterpret_cast<observers::SharedScope*>(scope));
    }};

// Stands in for the interpreter's sampler.
std::atomic<int> samples_taken{0};

RecscopeSampled sampleOneLine(uint64_t /*thread*/, RecscopeStack* stack) {
  static constexpr RecscopeFrame kFrame{{"job.py", 6}, {"main", 4}, 1};
  *stack = {&kFrame, 1, /*holds_the_gil=*/true};
  ++samples_taken;
  return RecscopeSampled::Taken;
}

// Allocates a block, and frees the one before, which may be another thread's.
class Blocks {
 public:
  void replace() {
    c10::DataPtr block = c10::GetCPUAllocator()->allocate(kBytes);
    const std::scoped_lock lock(mutex_);
    std::swap(block, latest_);
  }

 private:
  std::mutex mutex_;
  c10::DataPtr latest_;
};

// Opens and ends scopes in any order. It swaps open ones with other threads,
// and shares a generator and hands scopes on to them.
class Workload {
 public:
  void run(uint32_t seed, int steps) {
    std::mt19937 random(seed);
    std::vector<Scope> open;
    for (int step = 0; step < steps; ++step) {
      const auto choice = random() % 10;
      if (open.empty() || (choice < 4 && open.size() < 4)) {
        const std::string name(1, static_cast<char>('a' + (random() % 3)));
        open.push_back(choice == 0 ? Scope(name, "args") : Scope(name));
        ++opened_;
        blocks_.replace();
      } else if (choice == 7) {
        const std::scoped_lock lock(mutex_);
        std::swap(open.back(), shared_);
      } else if (choice == 8) {
        resumeGenerator(/*finishes=*/random() % 4 == 0);
      } else if (choice == 9) {
        const std::scoped_lock lock(mutex_);
        std::swap(handed, shared_handed_);
      } else {
        open.erase(open.begin() + static_cast<int>(random() % open.size()));
      }
    }
  }

  /// Each thread is replaced several times, with some of its scopes still open.
  std::vector<std::jthread> start(uint32_t seed, int steps) {
    std::vector<std::jthread> threads(kThreads);
    for (auto& thread : threads) {
      thread = std::jthread([this, steps, seed = seed += 100] {
        for (uint32_t life = 0; life < 10; ++life) {
          std::jthread(&Workload::run, this, seed + life, steps / 10).join();
        }
        ++finished_;
      });
    }
    return threads;
  }

  bool isRunning() const {
    return finished_ < kThreads;
  }

  /// Returns how many scopes there were.
  uint64_t finish() {
    shared_.end();
    generator_.end();
    return opened_;
  }

 private:
  void resumeGenerator(bool finishes) {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(has_generator_, !finishes)) {
      moveScope(generator_, Move::Resume);
    } else {
      generator_ = Scope("generator");
      ++opened_;
    }
    Scope("item").end();
    ++opened_;
    finishes ? generator_.end() : moveScope(generator_, Move::Suspend);
  }

  Blocks blocks_;
  std::mutex mutex_;
  Scope shared_;
  Scope generator_;
  bool has_generator_ = false;
  observers::SharedScope::Ptr shared_handed_;
  std::atomic<uint64_t> opened_{0};
  std::atomic<int> finished_{0};
};

class Concurrency : public ::testing::TestWithParam<uint32_t> {
 protected:
  uint64_t countRecorded() const {
    uint64_t count = 0;
    for (const PathStats& row : loadStats(directory)) {
      EXPECT_LE(row.self_ns, row.total_ns);
      count += row.count;
    }
    return count;
  }

  void SetUp() override {
    observers::task_hooks = GetParam() % 2 == 0 ? &kTaskHooks : nullptr;
    observers::Monitor::setSampler(&sampleOneLine);
  }

  void TearDown() override {
    std::filesystem::remove_all(directory);
  }

  const std::filesystem::path directory = ::testing::TempDir() + "concurrency";
};

TEST_P(Concurrency, ARecordingCountsEveryScopeWhileObserversComeAndGo) {
  Workload workload;
  Recording recording(directory, {.keep_slowest = "a"});
  auto threads = workload.start(GetParam(), 20'000);
  while (workload.isRunning()) {
    std::atomic<int64_t> open = 0;
    const Observer observer(
        [&](const Event& /*event*/) { ++open; },
        [&](const Event& event) {
          EXPECT_GE(--open, 0);
          EXPECT_EQ(event.path().back(), event.name);
        });
    std::this_thread::yield();
  }
  threads.clear();
  const uint64_t opened = workload.finish();
  recording.stop();
  EXPECT_EQ(countRecorded(), opened);
}

TEST_P(Concurrency, AnObserverSeesEveryScopeWhileRecordingsComeAndGo) {
  Workload workload;
  std::atomic<uint64_t> exits = 0;
  const Observer observer(nullptr, [&](const Event& /*event*/) { ++exits; });
  auto threads = workload.start(GetParam(), 50'000);
  uint64_t recorded = 0;
  while (workload.isRunning()) {
    Recording recording(directory, {.step = "a", .memory = true});
    const uint64_t live = countRecorded();
    recording.stop();
    EXPECT_GE(countRecorded(), live);
    recorded += countRecorded();
    std::filesystem::remove_all(directory);
  }
  threads.clear();
  const uint64_t opened = workload.finish();
  EXPECT_EQ(exits, opened);
  EXPECT_LE(recorded, opened);
}

TEST_P(Concurrency, StepsAndBytesAreExactWhileThreadsAreSampled) {
  Recording recording(directory, {.step = "request", .memory = true});
  Blocks blocks;
  std::atomic<uint64_t> requests = 0;
  samples_taken = 0;
  const auto serve = [&] {
    for (; samples_taken < 30; ++requests) {
      const Scope request("request");
      const uint64_t phase = observers::beginPhase({recording::Phase::Forward});
      blocks.replace();
      observers::endPhase(phase, /*has_thrown=*/false);
    }
  };
  std::vector<std::jthread> threads(kThreads);
  std::ranges::generate(threads, [&] { return std::jthread(serve); });
  threads.clear();
  recording.stop();

  const PathStats row = loadStats(directory).at(0);
  EXPECT_EQ(row.count, requests);
  EXPECT_EQ(row.allocated_bytes, requests * kBytes);
  EXPECT_EQ(row.live_bytes, kBytes);

  const recording::StepContents contents =
      observers::readAndWarn(directory).processes().at(0).steps(
          [](const std::string& problem) { ADD_FAILURE() << problem; });
  uint64_t steps = 0;
  for (const recording::Window& window : contents.windows) {
    steps += window.steps();
  }
  EXPECT_EQ(steps, requests);
  ASSERT_FALSE(contents.samples.empty());
  for (const recording::SampleCell& sample : contents.samples) {
    EXPECT_EQ(contents.frames.at(sample.key.frame).file, "job.py");
  }
}

TEST_P(Concurrency, TornSamplesAreCountedOnceTheyAreMany) {
  observers::Monitor::setSampler(
      [](uint64_t /*thread*/, RecscopeStack* /*stack*/) {
        ++samples_taken;
        return RecscopeSampled::Torn;
      });
  for (const int least : {2, 25}) {
    samples_taken = 0;
    Recording recording(directory, {.step = "request"});
    while (samples_taken < least) {
      const Scope request("request");
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    recording.stop();
    auto losses = observers::readAndWarn(directory).losses();
    if (samples_taken != 20) { // The last may have come too late.
      EXPECT_EQ(losses["stack samples torn"] != 0, samples_taken > 20);
    }
    std::filesystem::remove_all(directory);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, Concurrency, ::testing::Values(1, 2, 3));

} // namespace
} // namespace recscope
