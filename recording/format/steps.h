// The sections that hold a process's steps, history and stack samples.
#pragma once

#include "recording/format/format.h"

namespace recscope::recording {

constexpr uint32_t kMaxRecentSteps = 4096;
constexpr uint32_t kMaxWindows = 256;
/// The first windows keep one step each, so that warm-up stays apart.
constexpr uint32_t kUnmergedWindows = 8;
constexpr uint32_t kMaxRenumberings = 1024;
constexpr uint32_t kMaxStackFrames = 32768;
constexpr uint32_t kStackTextBytes = 512U << 10U;
constexpr uint32_t kMaxSampleCells = 32768;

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

/// An index into the stack frames. Frame 0 is the root, and stands for none.
using FrameId = uint32_t;

/// What a process is doing now. Its heartbeat writes it, a word at a time.
struct Pulse {
  uint64_t heartbeat_ns; // 0 if the process has no heartbeat.
  // When the open step that has been idle longest last changed its phase, or 0.
  uint64_t progress_ns;
  uint64_t phase; // That step's.
  uint64_t stuck_frame; // Where most of its samples have been since, if any.
  uint64_t latest_frame; // Of the latest sample.
  uint64_t uses_device;
};

struct StepRecord {
  uint64_t number; // Its index plus one. It is 0 while the record changes.
  uint64_t start_ns;
  uint64_t duration_ns;
  uint64_t rss_bytes; // 0 if unknown.
  PhaseTimes phases;
  uint64_t has_device_phases; // They come later, and this is set after them.
  PhaseTimes device_phases;

  bool operator==(const StepRecord&) const = default;
};

/// A trainer calls the step with this index `number`, and counts on from there.
struct Renumbering {
  uint64_t index;
  uint64_t number;
};

struct Numbering {
  uint64_t count; // Each entry is complete before it is counted.
  std::array<Renumbering, kMaxRenumberings> entries; // In the order of index.
};

/// The time of a path and its children, in one pass.
struct ScopeTime {
  uint32_t path;
  uint32_t is_backward;
  uint64_t ns;
};

/// The samples whose innermost frame of the user's own code is `frame`.
struct LineTime {
  FrameId frame;
  uint32_t phase;
  uint64_t ns;
  uint64_t native_ns; // The part in operators and other compiled code.
};

/// What the system charged the process meanwhile.
struct Usage {
  uint64_t cpu_ns;
  uint64_t queued_ns; // The stepping thread was ready, and had no CPU.
  uint64_t throttled_ns; // The process's cgroup had used up its quota.
};

/// Some steps, added together.
struct Profile {
  uint64_t steps;
  uint64_t first_step;
  uint64_t compiling_steps;
  PhaseTimes phases;
  uint64_t device_steps; // How many of them have device phases.
  PhaseTimes device_phases;
  Usage usage;
  uint64_t slowest_step;
  uint64_t slowest_ns;
  uint64_t slowest_args_bytes;
  std::array<char, 128> slowest_args;
  // The largest first. Unused entries are zero.
  std::array<ScopeTime, 48> scopes;
  std::array<LineTime, 32> lines;
};

/// Consecutive steps. Those that took half as long again as the steps just
/// before them are added up apart, so that merging never averages them away.
struct Window {
  uint64_t first_step;
  uint64_t start_ns;
  uint64_t end_ns;
  uint64_t busy_ns; // The time during which any of its steps was open.
  uint64_t rss_bytes; // After its last step.
  Profile usual;
  Profile slow;
};

/// Nothing that `state` points to ever changes, so a kill at any moment leaves
/// a whole history. Windows merge into the other half, and the open window is
/// written to the next of its places.
struct History {
  struct alignas(8) State {
    uint64_t num_closed : 16;
    uint64_t merges : 8; // Its last bit tells the half.
    uint64_t writes : 40; // Of the open window.
  };

  State state;
  std::array<Window, 8> open;
  std::array<std::array<Window, kMaxWindows>, 2> halves;
};

/// A line of a function, under the line that called it.
struct StackFrame {
  FrameId parent;
  uint32_t line;
  uint32_t file_offset;
  uint32_t function_offset;
  uint16_t file_bytes;
  uint16_t function_bytes;
  uint32_t is_library;
};

/// What a sampled thread was doing.
enum class Activity : uint8_t {
  Python, // It held the GIL.
  Operator, // It was inside one of PyTorch's.
  Native, // It ran other compiled code.
  Waiting,
};

/// Which steps a sample belongs to.
enum class Stratum : uint8_t { NoStep, WarmUp, Usual, Slow };

struct alignas(8) SampleKey {
  FrameId frame;
  PathId path; // Of the innermost scope.
  Phase phase;
  Stratum stratum;
};

struct SampleCell {
  SampleKey key;
  std::array<uint64_t, 4> ns; // By Activity.
};

/// The stack samples of the whole run. Each entry is complete before it is
/// counted here.
struct Samples {
  struct Counts {
    uint32_t num_frames;
    uint32_t text_bytes;
    uint32_t num_cells;
    uint32_t reserved;
  };

  Counts counts;
  std::array<StackFrame, kMaxStackFrames> frames;
  std::array<char, kStackTextBytes> text;
  std::array<SampleCell, kMaxSampleCells> cells;
};

// A change to any of these needs a new kind of section.
static_assert(sizeof(Pulse) == 48 && sizeof(StepRecord) == 216);
static_assert(sizeof(Profile) == 1920 && sizeof(Window) == 3880);
static_assert(sizeof(Renumbering) == 16);
static_assert(sizeof(StackFrame) == 24 && sizeof(SampleCell) == 40);

} // namespace recscope::recording
