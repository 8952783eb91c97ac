// The sections that hold a process's steps, history and stack samples.
#pragma once

#include <span>

#include "recording/format/series.h"

namespace recscope::recording {

constexpr uint32_t kMaxRecentSteps = 4096;
constexpr uint32_t kMaxWindows = 256;
constexpr uint32_t kMaxGroupsInWindow = 6;
/// The first windows keep one step each, so that warm-up stays apart.
constexpr uint32_t kUnmergedWindows = 8;
constexpr uint32_t kMaxRenumberings = 1024;
constexpr uint32_t kMaxStackFrames = 32768;
constexpr uint32_t kStackTextBytes = 512U << 10U;
constexpr uint32_t kMaxSampleCells = 32768;

/// An index into the stack frames. Frame 0 is the root, and stands for none.
using FrameId = uint32_t;

/// What a process is doing now. Its heartbeat writes it, a word at a time.
struct Pulse {
  uint64_t heartbeat_ns; // 0 if the process has no heartbeat.
  // When the open step that has been idle longest last changed its phase, or 0.
  uint64_t progress_ns;
  uint64_t phase; // The phase that this step is in.
  uint64_t stuck_frame; // Where most of its samples have been since then, or 0.
  uint64_t latest_frame; // The frame of the latest sample.
  uint64_t uses_device;
};

/// The number of accelerators that a process computes on, with the model and
/// size of the first.
struct Accelerators {
  uint32_t count;
  uint32_t capability; // For example, 90 for compute capability 9.0.
  uint64_t uses_tf32; // Whether products of float32 matrices use TF32.
  uint64_t memory_bytes;
  uint64_t reserved_bytes; // The most that the allocator has been seen to hold.
  std::array<char, 96> model; // Zero-terminated.
};

/// The times that, together with its steps, divide a process's life into
/// stages.
struct Life {
  // When the process started, or when the recording did if the program itself
  // began that.
  uint64_t birth_ns;
  uint64_t first_step_ns; // 0 until the first step has begun.
  // How long none of the process's threads was allowed to run.
  uint64_t suspended_ns;
  // The series queued_ns, for the time before the first step.
  uint64_t queued_at_first_step_ns;
  uint64_t step_name_bytes;
  std::array<char, kMaxNameBytes> step_name; // The scope that is the step.
  Accelerators accelerators;
};

struct StepRecord {
  uint64_t number; // The step's index plus one, or 0 while it is written.
  uint64_t start_ns;
  // The device phases are filled in later. Series::DeviceSteps is set after
  // them.
  Figures figures;

  bool operator==(const StepRecord&) const = default;
};

/// A trainer gives the step at `index` the number `number`, and counts on from
/// there.
struct Renumbering {
  uint64_t index;
  uint64_t number;
};

struct Numbering {
  uint64_t count; // Each entry is complete before it is counted.
  std::array<Renumbering, kMaxRenumberings> entries; // In the order of index.
};

// In a step that was timed on a device, ScopeTime and LineTime hold only the
// host's time during which the device idled.

/// The time of a path and its children, in the forward or the backward pass.
struct ScopeTime {
  uint32_t path;
  uint32_t is_backward;
  uint64_t ns;
};

/// The time of the samples whose innermost frame of user code is `frame`.
struct LineTime {
  FrameId frame;
  uint32_t phase;
  uint64_t ns;
  uint64_t native_ns; // The part in operators and other compiled code.
};

/// Steps of one window that are alike, added together.
struct StepGroup {
  uint64_t kind; // The same for steps that have the same source and models.
  uint64_t steps;
  uint64_t first_step;
  uint64_t last_step;
  Figures figures;
  uint64_t slowest_step;
  uint64_t slowest_ns;
  uint64_t slowest_args_bytes;
  std::array<char, 128> slowest_args;
  // Both arrays have the largest time first. Unused entries are zero.
  std::array<ScopeTime, 48> scopes;
  std::array<LineTime, 32> lines;
};

/// A run of consecutive steps. Steps that are unlike the rest get groups of
/// their own, so that merging never averages them away.
struct Window {
  uint64_t first_step;
  uint64_t start_ns;
  uint64_t end_ns;
  uint64_t num_groups;
  std::array<StepGroup, kMaxGroupsInWindow> places;

  std::span<const StepGroup> groups() const {
    return std::span(places).first(num_groups);
  }

  uint64_t steps() const {
    uint64_t count = 0;
    for (const StepGroup& group : groups()) {
      count += group.steps;
    }
    return count;
  }

  Figures figures() const {
    Figures sum;
    uint64_t last_step = 0;
    for (const StepGroup& group : groups()) {
      sum.merge(group.figures, group.last_step >= last_step);
      last_step = std::max(last_step, group.last_step);
    }
    return sum;
  }
};

struct alignas(8) HistoryState {
  uint64_t num_closed : 16;
  uint64_t merges : 8; // Its lowest bit says which half is in use.
  uint64_t writes : 40; // How often the open window has been written.
};

/// All of a process's steps, as windows. Nothing that `state` points to ever
/// changes, so a kill at any moment leaves a whole history. To that end,
/// windows merge into the other half, and each update of the open window goes
/// to the next entry of `open`.
template <typename AnyWindow>
struct HistoryOf {
  HistoryState state;
  std::array<AnyWindow, 8> open;
  std::array<std::array<AnyWindow, kMaxWindows>, 2> halves;
};

using History = HistoryOf<Window>;

/// Whose code a frame runs.
// NOLINTNEXTLINE(performance-enum-size): the format gives it two bytes
enum class Owner : uint16_t { User, Library, Generated };

/// A line of a function, under the line that called it.
struct StackFrame {
  FrameId parent;
  uint32_t line;
  uint32_t file_offset;
  uint32_t function_offset;
  uint16_t file_bytes;
  uint16_t function_bytes;
  Owner owner;
  // A library's file name begins with the directory that it is imported from.
  // This is the length of that directory, and is 0 in version 3.
  uint16_t root_bytes;
};

/// What a sampled thread was doing.
enum class Activity : uint8_t {
  Python, // It held the GIL.
  Operator, // It was inside an operator of PyTorch's.
  Native, // It ran other compiled code.
  Waiting,
};

/// In which part of a process's life a sample was taken.
enum class Stage : uint8_t {
  Open = 0, // In a step that has not ended. In version 3, in no step.
  WarmUp = 1, // In one of the first kWarmUpSteps.
  Steps = 2,
  Startup = 4, // Version 3 used the value 3 for its slow steps.
  BetweenSteps = 5,
  Shutdown = 6,
  // The probes that found the devices idle during Steps. The samples of Steps
  // include this time too.
  DeviceIdle = 7,
};

constexpr uint64_t kWarmUpSteps = 2;

struct alignas(8) SampleKey {
  FrameId frame;
  PathId path; // Of the innermost scope.
  Phase phase;
  Stage stage : 7;
  /// The thread was waiting for work, such as a request. That counts as idle
  /// only in a job that does not train.
  bool is_idle : 1;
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
static_assert(sizeof(Pulse) == 48 && sizeof(StepRecord) == 504);
static_assert(sizeof(StepGroup) == 2208 && sizeof(Window) == 13280);
static_assert(sizeof(Life) == 680);
static_assert(sizeof(Renumbering) == 16);
static_assert(sizeof(StackFrame) == 24 && sizeof(SampleCell) == 40);

} // namespace recscope::recording
