// What the heartbeat reads from made-up copies of /proc and /sys.

#include <gtest/gtest.h>

#include <fstream>

#include "observers/steps/gauges.h"

namespace recscope::observers {
namespace {

namespace fs = std::filesystem;

class SystemFiles : public ::testing::Test {
 protected:
  void TearDown() override {
    fs::remove_all(root);
  }

  void put(const fs::path& file, std::string_view text) {
    fs::create_directories((root / file).parent_path());
    std::ofstream(root / file) << text;
  }

  // How much throttling is seen when `file` changes from one text to another.
  uint64_t
  throttledNs(const fs::path& file, const char* before, const char* after) {
    put(file, before);
    GaugeReader reader(root);
    put(file, after);
    reader.read(0, gauges);
    reader.read(0, gauges);
    return gauges.usage.throttled_ns;
  }

  fs::path root = ::testing::TempDir() + "root";
  Gauges gauges;
};

TEST_F(SystemFiles, ThrottlingIsReadFromACgroupOfVersion2) {
  put("proc/self/cgroup", "0::/jobs/7\n");
  put("sys/fs/cgroup/cpu.stat", "throttled_usec 1\n");
  EXPECT_EQ(
      throttledNs(
          "sys/fs/cgroup/jobs/7/cpu.stat",
          "usage_usec 5\nthrottled_usec 100\n",
          "usage_usec 9\nthrottled_usec 350\n"),
      250'000);
}

TEST_F(SystemFiles, ThrottlingIsReadFromACgroupOfVersion1) {
  put("proc/self/cgroup",
      "5:cpuset:/a\n4:cpu,cpuacct:/job\n3:memory:/b\n0::/c\n");
  EXPECT_EQ(
      throttledNs(
          "sys/fs/cgroup/cpu/job/cpu.stat",
          "nr_throttled 1\nthrottled_time 100\n",
          "nr_throttled 2\nthrottled_time 350\n"),
      250);
}

TEST_F(SystemFiles, AContainerMayHaveItsCgroupAtTheRoot) {
  put("proc/self/cgroup", "0::/seen/only/by/the/host\n");
  EXPECT_EQ(
      throttledNs(
          "sys/fs/cgroup/cpu.stat", "throttled_usec 1", "throttled_usec 3"),
      2000);
}

TEST_F(SystemFiles, WaitsForACpuFollowTheThreadThatSteps) {
  GaugeReader reader(root);
  put("proc/self/statm", "900 50 20 1 0 1 0\n");
  for (const auto& [tid, text] :
       std::to_array<std::pair<uint32_t, const char*>>(
           {{7, "1 1000 1"},
            {7, "2 1300 2"},
            {8, "1 90000 1"},
            {8, "2 90005 2"}})) {
    put("proc/self/task/" + std::to_string(tid) + "/schedstat", text);
    reader.read(tid, gauges);
  }
  EXPECT_EQ(gauges.usage.queued_ns, 305);
  EXPECT_EQ(gauges.pressure.rss_bytes, 30 * getpagesize());
}

using Figures = std::array<uint64_t, 3>;

Figures figuresOf(const recording::Limit& limit) {
  return {limit.bytes, limit.used_bytes, limit.rise_bytes};
}

TEST_F(SystemFiles, TheHostsMemoryIncludesItsSwap) {
  put("proc/meminfo",
      "MemTotal: 100 kB\nMemFree: 1 kB\nMemAvailable: 30 kB\nHugePages: 0\n"
      "SwapTotal: 20 kB\nSwapFree: 10 kB\n");
  GaugeReader(root).read(0, gauges);
  EXPECT_EQ(figuresOf(gauges.pressure.host), Figures({120 << 10, 80 << 10, 0}));
  EXPECT_EQ(gauges.pressure.cgroup.bytes, 0);
}

TEST_F(SystemFiles, TheTightestCgroupOfVersion2CountsWithoutItsCachedFiles) {
  const fs::path job = "sys/fs/cgroup/job";
  put("proc/self/cgroup", "0::/job/step/task\n");
  put(job / "step/task/memory.max", "max\n");
  put(job / "step/task/memory.events", "oom 9\noom_kill 2\n");
  put(job / "step/memory.max", "900\n");
  put(job / "step/memory.current", "100\n");
  put(job / "memory.max", "1000\n");
  put(job / "memory.current", "990\n");
  put(job / "memory.stat", "anon 1\ninactive_file 300\nactive_file 90\n");
  GaugeReader reader(root);
  reader.read(0, gauges);
  EXPECT_EQ(figuresOf(gauges.pressure.cgroup), Figures({1000, 600, 0}));

  put(job / "memory.stat", "anon 1\ninactive_file 30\nactive_file 0\n");
  put(job / "step/task/memory.events", "oom 9\noom_kill 3\n");
  reader.read(0, gauges);
  EXPECT_EQ(figuresOf(gauges.pressure.cgroup), Figures({1000, 960, 360}));
  EXPECT_EQ(gauges.pressure.kills, 1);

  put(job / "memory.current", "900\n");
  reader.read(0, gauges);
  EXPECT_EQ(figuresOf(gauges.pressure.cgroup), Figures({1000, 870, 0}));
}

TEST_F(SystemFiles, TheLimitOfAContainerIsReadFromACgroupOfVersion1) {
  const fs::path mount = "sys/fs/cgroup/memory";
  put("proc/self/cgroup", "4:memory:/docker/7\n0::/\n");
  put(mount / "memory.limit_in_bytes", "1000\n");
  put(mount / "memory.usage_in_bytes", "500\n");
  put(mount / "memory.stat", "inactive_file 1\ntotal_inactive_file 200\n");
  GaugeReader(root).read(0, gauges);
  EXPECT_EQ(figuresOf(gauges.pressure.cgroup), Figures({1000, 300, 0}));

  put(mount / "memory.limit_in_bytes", "9223372036854771712\n");
  GaugeReader(root).read(0, gauges);
  EXPECT_EQ(gauges.pressure.cgroup.bytes, 0);
}

TEST_F(SystemFiles, WhatIsMissingOrGarbledStaysZero) {
  GaugeReader(root).read(7, gauges);
  put("proc/self/cgroup", "\nnonsense\n1:\n");
  put("proc/self/statm", "many pages");
  GaugeReader(root).read(7, gauges);
  EXPECT_EQ(gauges.pressure.rss_bytes, 0);
  EXPECT_EQ(gauges.usage.queued_ns, 0);
  EXPECT_EQ(gauges.usage.throttled_ns, 0);
  EXPECT_GT(gauges.usage.cpu_ns, 0);
}

} // namespace
} // namespace recscope::observers
