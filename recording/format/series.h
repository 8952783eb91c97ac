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

/// A file identifies a series by its position, so a new one goes last. It reads
/// as 0 in the files of earlier releases.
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
  SamplePauseNs,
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
    // 1 if the step was timed on a device, and so has device phases.
    {"device_steps", "count"},
    // The calls of outermost models.
    {"calls", "count"},
    // These two are 1 if the step compiled, and 1 if it saved a checkpoint.
    {"compilations", "count"},
    {"saves", "count"},
    {"rss_bytes", "bytes", SeriesDeclaration::Merge::Latest},
    {"cpu_ns", "ns"},
    // The time for which the step's thread was ready to run but had no CPU.
    {"queued_ns", "ns"},
    // The time for which the process's cgroup had used up its CPU quota.
    {"throttled_ns", "ns"},
    // The elements of the first tensor given to each call of a model.
    {"input_elements", "count"},
    // That tensor's rows, and its elements if they are token ids. These two
    // count only the calls of the step's first model.
    {"samples", "count"},
    {"tokens", "count"},
    // The tokens that a call was given again, where its input is the previous
    // call's with one more token in each row.
    {"repeated_tokens", "count"},
    // The cost of observing the step in a close-up.
    {"close_up_ns", "ns"},
    // 1 if the step's devices were probed, so that it has idle phases.
    {"probed_steps", "count"},
    // From NVML: the mean use of the job's devices, the memory of the fullest,
    // and the clock of the most throttled.
    {"device_use_percent", "%", SeriesDeclaration::Merge::Latest},
    {"device_memory_bytes", "bytes", SeriesDeclaration::Merge::Latest},
    {"device_clock_mhz", "MHz", SeriesDeclaration::Merge::Latest},
    // NVML's bits for why that device is throttled, and the elapsed time
    // multiplied by the share of its clock that it lost.
    {"device_throttle_reasons", "bits", SeriesDeclaration::Merge::Latest},
    {"device_throttled_ns", "ns"},
    // The calls of models that built an autograd graph without training on it.
    {"unused_graphs", "count"},
    // How often the step asked a DataLoader for a batch, in Phase::Data and
    // outside it.
    {"loads", "count"},
    {"evaluation_loads", "count"},
    // The mean time between stack samples. It is 0 in format 3, whose pause was
    // always kShortestSamplePauseNs.
    {"sample_pause_ns", "ns", SeriesDeclaration::Merge::Latest},
});

/// The figures of one step, or the merged figures of several.
struct Figures {
  PhaseTimes phases{};
  PhaseTimes device_phases{};
  // The part of each device phase in which no device had work.
  PhaseTimes idle_phases{};
  std::array<uint64_t, 28> series{};

  /// The duration on the device if the step was timed there, or else on the
  /// host. Use it for a single step only.
  uint64_t durationNs() const {
    return ((*this)[Series::DeviceSteps] != 0 ? device_phases : phases).sum();
  }

  uint64_t& operator[](Series which) {
    return series[static_cast<size_t>(which)];
  }

  uint64_t operator[](Series which) const {
    return series[static_cast<size_t>(which)];
  }

  /// `is_later` says whether the last step of `more` came after these steps.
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
