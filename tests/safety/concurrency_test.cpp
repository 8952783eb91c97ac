// Seeded random programs on threads that really do race. They are for the
// sanitizers above all; test_generated.py checks paths against a model.

#include <gtest/gtest.h>
#include <recscope/recscope.h>

#include <atomic>
#include <mutex>
#include <random>
#include <thread>

#include "classes/context.h"
#include "observers/recorder/tasks.h"

namespace recscope {
namespace {

constexpr int kThreads = 3;

// Stands in for the interpreter's context variable.
thread_local observers::SharedScope::Ptr handed;
constexpr RecscopeTaskHooks kTaskHooks = {
    [] { return reinterpret_cast<RecscopeSharedScope*>(handed.get()); },
    [](RecscopeSharedScope* scope) {
      handed = observers::SharedScope::Ptr::reclaim_copy(
          reinterpret_cast<observers::SharedScope*>(scope));
    }};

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
    Recording recording(directory);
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

INSTANTIATE_TEST_SUITE_P(Seeds, Concurrency, ::testing::Values(1, 2, 3));

} // namespace
} // namespace recscope
