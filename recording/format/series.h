// The figures of a step, each declared once.
#pragma once

#include <algorithm>

#include "recording/format/format.h"

namespace recscope::recording {

/// The phases of a step do not overlap, and add up to its duration.
enum class Phase : uint8_t {
  Data,
  Forward,
  Backward,
  Optimizer,
  Communication,
  Checkpoint,
  Evaluation,
  Compile,
  Gc,
  Other,
  EvaluationData, // Users see it as a part of Evaluation.
};

constexpr auto kPhaseNames = std::to_array<std::string_view>(
    {"data",
     "forward",
     "backward",
     "optimizer",
     "communication",
     "checkpoint",
     "evaluation",
     "compile",
     "gc",
     "other",
     "evaluation data"});

/// Nanoseconds for each phase.
struct PhaseTimes {
  std::array<uint64_t, kPhaseNames.size()> ns;

  uint64_t& operator[](Phase phase) {
    return ns[static_cast<size_t>(phase)];
  }

  uint64_t operator[](Phase phase) const {
    return ns[static_cast<size_t>(phase)];
  }

  void add(const PhaseTimes& other) {
    for (size_t i = 0; i < ns.size(); ++i) {
      ns[i] += other.ns[i];
    }
  }

  uint64_t sum() const {
    uint64_t sum = 0;
    for (const uint64_t each : ns) {
      sum += each;
    }
    return sum;
  }

  bool operator==(const PhaseTimes&) const = default;
};

/// A file knows a series by its place, so a new one goes last. It is 0 in the
/// files of earlier releases.
enum class Series : uint8_t {
  BusyNs,
  DeviceSteps,
  Calls,
  Compilations,
  Saves,
  RssBytes,
  CpuNs,
  QueuedNs,
  ThrottledNs,
  InputElements,
  InputSamples,
  InputTokens,
  RepeatedTokens,
  CloseUpNs,
  ProbedSteps,
  DeviceUsePercent,
  DeviceMemoryBytes,
  DeviceClockMhz,
  DeviceThrottleReasons,
  DeviceThrottledNs,
  UnusedGraphs,
  Loads,
  EvaluationLoads,
};

struct SeriesDeclaration {
  enum class Merge : uint8_t { Sum, Latest };

  std::string_view name;
  std::string_view unit;
  Merge merge = Merge::Sum;
};

constexpr auto kSeries = std::to_array<SeriesDeclaration>({
    // What the step adds to the time during which any step was open.
    {"busy_ns", "ns"},
    // 1 if it has device phases.
    {"device_steps", "count"},
    // Of outermost models.
    {"calls", "count"},
    // 1 if it compiled, and 1 if it saved.
    {"compilations", "count"},
    {"saves", "count"},
    {"rss_bytes", "bytes", SeriesDeclaration::Merge::Latest},
    {"cpu_ns", "ns"},
    // The thread that steps was ready, and had no CPU.
    {"queued_ns", "ns"},
    // The process's cgroup had used up its quota.
    {"throttled_ns", "ns"},
    // Of the first tensor that each of its models was given.
    {"input_elements", "count"},
    // The same in rows and in indices, for the model that it called first.
    {"samples", "count"},
    {"tokens", "count"},
    // Those of calls that were given the input before, and one more each.
    {"repeated_tokens", "count"},
    // What observing it in a close-up has cost.
    {"close_up_ns", "ns"},
    // 1 if it has idle phases.
    {"probed_steps", "count"},
    // From NVML: the mean of the job's devices, the fullest, and the slowest.
    {"device_use_percent", "%", SeriesDeclaration::Merge::Latest},
    {"device_memory_bytes", "bytes", SeriesDeclaration::Merge::Latest},
    {"device_clock_mhz", "MHz", SeriesDeclaration::Merge::Latest},
    // NVML's bits for why that is slowed, and the time times the clock's loss.
    {"device_throttle_reasons", "bits", SeriesDeclaration::Merge::Latest},
    {"device_throttled_ns", "ns"},
    // Its calls that built an autograd graph, though it did not train with
    // them.
    {"unused_graphs", "count"},
    // How often it asked a DataLoader for a batch, in either phase of data.
    {"loads", "count"},
    {"evaluation_loads", "count"},
});

/// Those of one step, or of several together.
struct Figures {
  PhaseTimes phases{};
  PhaseTimes device_phases{};
  PhaseTimes idle_phases{}; // The part of those in which no device had work.
  std::array<uint64_t, 28> series{};

  /// For one step, its length on the device if it was timed there.
  uint64_t durationNs() const {
    return ((*this)[Series::DeviceSteps] != 0 ? device_phases : phases).sum();
  }

  uint64_t& operator[](Series which) {
    return series[static_cast<size_t>(which)];
  }

  uint64_t operator[](Series which) const {
    return series[static_cast<size_t>(which)];
  }

  /// `is_later` if the last step of `more` came after these.
  void merge(const Figures& more, bool is_later = true) {
    phases.add(more.phases);
    device_phases.add(more.device_phases);
    idle_phases.add(more.idle_phases);
    for (size_t i = 0; i < kSeries.size(); ++i) {
      if (kSeries[i].merge == SeriesDeclaration::Merge::Sum) {
        series[i] += more.series[i];
      } else if (is_later) {
        series[i] = more.series[i];
      }
    }
  }

  bool operator==(const Figures&) const = default;
};

static_assert(kSeries.size() <= Figures().series.size());

} // namespace recscope::recording
