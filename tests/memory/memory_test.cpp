// The books of memory, with a simulated caching allocator and a made-up clock.

#include <ATen/ATen.h>
#include <c10/core/CPUAllocator.h>
#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "observers/memory/caching_allocator.h"
#include "observers/memory/cpu_allocator.h"
#include "recording/read/run.h"

namespace recscope::observers::memory {
namespace {

using recording::DeviceMemory;
using recording::Holder;
using recording::kRootPath;
using recording::MemoryOccasion;
using recording::PathId;

constexpr auto kType = c10::DeviceType::CUDA;
constexpr uint64_t kMiB = 1U << 20U;

// It has the members of CUDA's allocator that recscope uses, and reports what
// that does: the bytes asked for, and segments of 2 MiB or more.
class SimulatedAllocator {
 public:
  struct Entry {
    enum Action : uint8_t {
      ALLOC,
      FREE_REQUESTED,
      FREE_COMPLETED,
      SEGMENT_ALLOC,
      SEGMENT_FREE,
      SEGMENT_MAP,
      SEGMENT_UNMAP,
      OOM,
    } action_;
    c10::DeviceIndex device_;
    size_t addr_;
    size_t size_;
  };

  struct Stats {
    struct Stat {
      int64_t current = 0;
    };
    std::array<Stat, 1> reserved_bytes;
    std::array<Stat, 1> requested_bytes;
  };

  static constexpr size_t kCapacity = 64 * kMiB;

  void attachAllocatorTraceTracker(std::function<void(const Entry&)> tracker) {
    tracker_ = std::move(tracker);
  }

  void attachOutOfMemoryObserver(
      std::function<void(int64_t, size_t, size_t, size_t)> observer) {
    observer_ = std::move(observer);
  }

  Stats getDeviceStats(c10::DeviceIndex device) const {
    return stats_.at(device);
  }

  // Each device hands out the same addresses. The address is 0 if it is full.
  Entry allocate(c10::DeviceIndex device, size_t bytes) {
    auto& [reserved, requested] = stats_.at(device);
    const size_t lacking = std::max<int64_t>(
        requested[0].current + static_cast<int64_t>(bytes) -
            reserved[0].current,
        0);
    const size_t segment = (lacking + (2 * kMiB) - 1) / (2 * kMiB) * 2 * kMiB;
    if (reserved[0].current + segment > kCapacity) {
      tracker_({Entry::OOM, device, 0, bytes});
      observer_(device, bytes, kCapacity, 0);
      return {};
    }
    reserved[0].current += static_cast<int64_t>(segment);
    requested[0].current += static_cast<int64_t>(bytes);
    tracker_({Entry::SEGMENT_ALLOC, device, 0, segment});
    const Entry block{Entry::ALLOC, device, 512 * ++blocks_.at(device), bytes};
    tracker_(block);
    return block;
  }

  void free(Entry block) {
    stats_.at(block.device_).requested_bytes[0].current -=
        static_cast<int64_t>(block.size_);
    for (const auto action : {Entry::FREE_REQUESTED, Entry::FREE_COMPLETED}) {
      block.action_ = action;
      tracker_(block);
    }
  }

  void emptyCache(c10::DeviceIndex device) {
    auto& [reserved, requested] = stats_.at(device);
    const int64_t spare = reserved[0].current - requested[0].current;
    reserved[0].current -= spare;
    tracker_({Entry::SEGMENT_FREE, device, 0, static_cast<size_t>(spare)});
  }

 private:
  std::function<void(const Entry&)> tracker_ = [](const Entry&) {};
  std::function<void(int64_t, size_t, size_t, size_t)> observer_;
  std::array<Stats, 2> stats_{};
  std::array<size_t, 2> blocks_{};
};

using Block = SimulatedAllocator::Entry;

class Books : public ::testing::Test {
 protected:
  Books() {
    here = {&writer, {.ns = 1}};
    start(writer, [] { return here; }, 0);
  }

  ~Books() override {
    unhookCpuAllocator();
    stop();
    std::filesystem::remove_all(plan.destination.directory);
  }

  PathId enter(std::string_view name, PathId parent = kRootPath) {
    return here.maker.path =
               writer.paths().intern(parent, name, recording::PathKind::Scope);
  }

  recording::MemoryContents read() const {
    return recording::Process(
               recording::entriesIn(plan.destination.directory).at(0))
        .steps([](const std::string& problem) { FAIL() << problem; })
        .memory;
  }

  // By "outer/inner": the allocated, the live and the peak bytes.
  std::map<std::string, std::array<uint64_t, 3>> rows() const {
    const recording::Run run(plan.destination.directory);
    std::map<std::string, std::array<uint64_t, 3>> all;
    for (const auto& row : run.tree().stats()) {
      std::string path;
      for (const std::string_view name : run.tree().pathOf(row.node)) {
        path += (path.empty() ? "" : "/") + std::string(name);
      }
      all[path] = {
          row.number("allocated_bytes").value_or(-1),
          row.number("live_bytes").value_or(-1),
          row.number("peak_bytes").value_or(-1)};
    }
    return all;
  }

  uint64_t lost(recording::Loss loss) {
    return writer.store().file().header.losses.at(static_cast<size_t>(loss));
  }

  static void setUse(const Block& block, Use use) {
    withLedger([&](Ledger& ledger) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it is only compared
      const auto* address = reinterpret_cast<const void*>(block.addr_);
      EXPECT_TRUE(
          ledger.setUse({kType, block.device_}, address, block.size_, use));
    });
  }

  static inline Whereabouts here;
  recording::Plan plan = recording::Plan::create(
      ::testing::TempDir() + "memory-" + std::to_string(getpid()),
      std::nullopt);
  recording::Writer writer{plan};
  SimulatedAllocator allocator;
};

using Bytes = std::array<uint64_t, 3>;
using Held = std::map<std::pair<PathId, Use>, uint64_t>;

Held heldOn(const recording::MemoryContents& memory, size_t which) {
  Held held;
  for (const Holder& holder : memory.holders) {
    const MemoryOccasion& occasion = memory.devices[0].occasions.at(which);
    if (const uint64_t bytes = holder.bytesOn(which, occasion);
        bytes != 0 && holder.key.device == 0) {
      held[{holder.key.path, holder.key.use}] += bytes;
    }
  }
  return held;
}

TEST_F(Books, DevicesAreKeptApartWithReservedBesideAllocated) {
  observe(allocator, kType);
  enter("a");
  const Block first = allocator.allocate(0, 3 * kMiB);
  const Block second = allocator.allocate(1, 5 * kMiB);
  ASSERT_EQ(first.addr_, second.addr_);
  allocator.free(first);
  allocator.emptyCache(0);

  const auto devices = read().devices;
  ASSERT_EQ(devices.size(), 2);
  const auto figures = [](const DeviceMemory& device) {
    const MemoryOccasion& peak = device.occasions[MemoryOccasion::kPeak];
    return std::tuple(
        std::string(device.name.data()),
        device.live_bytes / kMiB,
        device.reserved_bytes / kMiB,
        peak.live_bytes / kMiB,
        peak.reserved_bytes / kMiB);
  };
  EXPECT_EQ(figures(devices[0]), std::tuple("cuda:0", 0, 0, 3, 4));
  EXPECT_EQ(figures(devices[1]), std::tuple("cuda:1", 5, 6, 5, 6));
}

TEST_F(Books, RowsLeaveOutTheHostOnceThereIsAnAccelerator) {
  observe(allocator, kType);
  hookCpuAllocator();
  enter("a");
  const at::Tensor on_host = at::empty({100}, at::kByte);
  EXPECT_EQ(rows()["a"], Bytes({100, 100, 100}));
  allocator.allocate(0, 7);
  EXPECT_EQ(rows()["a"], Bytes({7, 7, 7}));
}

TEST_F(Books, WhatADeviceHeldBeforeIsShownAsSuch) {
  const Block weights = allocator.allocate(0, 300);
  const Block old = allocator.allocate(0, 20);
  observe(allocator, kType);
  takeStock(allocator, {kType, 0});
  takeStock(allocator, {kType, 1});
  setUse(weights, Use::Parameters);
  allocator.free(old);

  EXPECT_EQ(rows()["(before the recording)"], Bytes({0, 300, 320}));
  const auto memory = read();
  ASSERT_EQ(memory.devices.size(), 1);
  EXPECT_EQ(memory.devices[0].reserved_bytes, 2 * kMiB);
  EXPECT_EQ(
      heldOn(memory, MemoryOccasion::kPeak),
      (Held{{{1, Use::Other}, 20}, {{1, Use::Parameters}, 300}}));
  allocator.free(weights);
  EXPECT_EQ(read().devices[0].live_bytes, 0);
}

TEST_F(Books, AFailureKeepsWhoHeldTheRestAfterTheyHaveLetGo) {
  observe(allocator, kType);
  const PathId holder = enter("holder");
  const Block held = allocator.allocate(0, 60 * kMiB);
  const PathId asker = enter("asker");
  here.maker.step = 7;
  ASSERT_EQ(allocator.allocate(0, 9 * kMiB).addr_, 0);
  allocator.free(held);

  const auto memory = read();
  const DeviceMemory& device = memory.devices[0];
  const MemoryOccasion& failure = device.occasions[MemoryOccasion::kFailure];
  EXPECT_EQ(device.capacity_bytes, SimulatedAllocator::kCapacity);
  EXPECT_EQ(device.failures, 1);
  EXPECT_EQ(failure.asked_bytes, 9 * kMiB);
  EXPECT_EQ(failure.asker.path, asker);
  EXPECT_EQ(failure.step, 7 + 1);
  EXPECT_EQ(
      heldOn(memory, MemoryOccasion::kFailure),
      (Held{{{holder, Use::Other}, 60 * kMiB}}));
}

TEST_F(Books, RandomProgramsAgreeWithASimpleModel) {
  observe(allocator, kType);
  const PathId outer = enter("outer");
  const std::array paths = {outer, enter("a", outer), enter("b", outer)};
  struct Made {
    Block block;
    PathId path;
    Use use = Use::Other;
  };
  std::vector<Made> all;
  std::vector<size_t> live;
  std::vector<size_t> at_peak;
  std::map<PathId, Bytes> expected;
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): to repeat
  for (int turn = 1; turn <= 3000; ++turn) {
    here.maker.ns += random() % 2'000'000;
    const size_t pick = live.empty() ? 0 : random() % live.size();
    const auto action = live.empty() ? 0 : random() % 8;
    if (action < 3) {
      const PathId path = here.maker.path = paths.at(random() % paths.size());
      const size_t bytes = 1 + (random() % 1000);
      live.push_back(all.size());
      all.push_back({allocator.allocate(0, bytes), path});
      if (expected[outer][1] + bytes > expected[outer][2]) {
        at_peak = live;
      }
      for (const PathId each : std::set{path, outer}) {
        auto& [allocated, now, peak] = expected[each];
        allocated += bytes;
        peak = std::max(peak, now += bytes);
      }
    } else if (Made& made = all[live[pick]]; action < 6) {
      allocator.free(made.block);
      live.erase(live.begin() + static_cast<ptrdiff_t>(pick));
      for (const PathId each : std::set{made.path, outer}) {
        expected[each][1] -= made.block.size_;
      }
    } else {
      setUse(made.block, made.use = static_cast<Use>(1 + (random() % 3)));
    }
    if (turn % 100 == 0) {
      Held held;
      for (const size_t index : at_peak) {
        held[{all[index].path, all[index].use}] += all[index].block.size_;
      }
      ASSERT_EQ(heldOn(read(), MemoryOccasion::kPeak), held) << turn;
    }
  }
  EXPECT_EQ(rows()["outer"], expected[outer]);
  EXPECT_EQ(rows()["outer/b"], expected[paths[2]]);
  const auto memory = read();
  const auto levels =
      std::span(memory.devices[0].levels).first(memory.head.levels.count);
  EXPECT_GT(levels.size(), recording::kMaxLevels / 2);
  EXPECT_EQ(
      std::ranges::max(levels, {}, &recording::Level::most_bytes).most_bytes,
      expected[outer][2]);
}

TEST_F(Books, FloorsShowWhatOutlivesAStepHoweverLongTheRun) {
  observe(allocator, kType);
  const PathId leak = enter("leak");
  const PathId scratch = enter("scratch");
  for (uint64_t step = 0; step < 1000; ++step) {
    here.maker = {.ns = 1 + step, .step = step, .path = leak};
    allocator.allocate(0, 10);
    here.maker.path = scratch;
    allocator.free(allocator.allocate(0, kMiB));
  }
  const auto memory = read();
  const auto [first, length, count] = memory.head.floors;
  ASSERT_EQ(std::tuple(first, length, count), std::tuple(2, 64, 16));
  for (size_t i = 0; i < count; ++i) {
    const uint64_t step = first + (i * length);
    EXPECT_EQ(memory.holders[0].floors.at(i), 10 * step);
    EXPECT_EQ(memory.holders[1].floors.at(i), 0);
    EXPECT_EQ(memory.head.floor_start_ns.at(i), 1 + step);
  }
}

TEST_F(Books, PastTheTablesBoundSmallAllocationsAreACountedLoss) {
  observe(allocator, kType);
  enter("a");
  const size_t room = Ledger::kMaxAllocations - (Ledger::kMaxAllocations / 8);
  for (size_t i = 0; i < room + 4; ++i) {
    allocator.allocate(0, 1);
  }
  allocator.free(allocator.allocate(0, 1));
  allocator.allocate(0, kMiB);
  EXPECT_EQ(lost(recording::Loss::AllocationsDropped), 5);
  EXPECT_EQ(rows()["a"][1], room + kMiB);
}

TEST_F(Books, PastTheBoundOnHoldersTheBytesStillAddUp) {
  observe(allocator, kType);
  const PathId path = enter("a");
  std::vector<Block> blocks;
  for (here.maker.frame = 1; here.maker.frame <= 10'000; ++here.maker.frame) {
    blocks.push_back(allocator.allocate(0, 1));
  }
  EXPECT_EQ(lost(recording::Loss::MemoryHoldersMerged), 10'000 - 6144);
  EXPECT_EQ(
      heldOn(read(), MemoryOccasion::kPeak),
      (Held{{{path, Use::Other}, 10'000}}));
  for (const Block& block : blocks) {
    setUse(block, Use::Gradients);
    allocator.free(block);
  }
  EXPECT_EQ(rows()["a"], Bytes({10'000, 0, 10'000}));
}

TEST_F(Books, ThreadsMayAllocateAndFreeWhileTrackingStops) {
  c10::Allocator* plain = c10::GetCPUAllocator();
  hookCpuAllocator();
  c10::Allocator* hooked = c10::GetCPUAllocator();
  ASSERT_NE(hooked, plain);
  enter("a");
  const auto churn = [&] {
    std::vector<c10::DataPtr> kept(8);
    for (size_t i = 0; i < 5000; ++i) {
      kept[i % kept.size()] = hooked->allocate(64);
    }
  };
  {
    const std::array threads = {std::jthread(churn), std::jthread(churn)};
  }
  const auto [allocated, live, peak] = rows()["a"];
  EXPECT_EQ(std::pair(allocated, live), std::pair(64UL * 2 * 5000, 0UL));
  const c10::DataPtr outlives = hooked->allocate(64);
  const std::array threads = {std::jthread(churn), std::jthread(churn)};
  unhookCpuAllocator();
  stop();
  EXPECT_EQ(c10::GetCPUAllocator(), plain);
}

} // namespace
} // namespace recscope::observers::memory
