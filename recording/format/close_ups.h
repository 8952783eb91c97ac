// The section that holds a process's close-ups: a few steps, or stretches of a
// long one, in which its modules and operators were observed.
#pragma once

#include "recording/format/series.h"

namespace recscope::recording {

constexpr uint32_t kMaxCloseUps = 6;
constexpr uint32_t kMaxCloseUpLines = 1024;
constexpr uint32_t kMaxCloseUpLayers = 4096;
constexpr uint32_t kMaxCloseUpOperators = 24576;
constexpr uint32_t kCloseUpTextBytes = 192U << 10U;

/// A range of bytes in CloseUpPlace::text.
struct TextSpan {
  uint32_t offset;
  uint32_t bytes;
};

// Lines, layers and operators are numbered from 1 within their close-up, and 0
// stands for none. A row's parent is an earlier row of the same table. All
// times leave out the cost of observing.

struct CloseUpLine {
  TextSpan file;
  TextSpan function;
  uint32_t line;
  uint32_t is_library;
};

/// The calls of one module from within another.
struct CloseUpLayer {
  uint32_t parent;
  uint32_t line; // The line that first called the module.
  TextSpan name;
  TextSpan module_class;
  uint64_t calls;
  uint64_t forward_ns; // Includes the time of its children.
};

/// Bit flags that say whether an operator waits for a device, whether it copies
/// to or from one, and whether the host's memory is pinned.
enum class Transfer : uint8_t { Waits = 1, Copies = 2, IsPinned = 4 };

/// The sum of those calls of an operator or an autograd node that differ only
/// in their times.
struct CloseUpOperator {
  /// The row that the operator ran inside. For a node, it is the row of the
  /// forward operator that made the node.
  uint32_t parent;
  uint32_t layer;
  uint32_t line;
  Phase phase;
  uint8_t is_node;
  uint8_t is_rerun; // 1 if a backward pass computed it again.
  uint8_t transfer;
  TextSpan name;
  TextSpan arguments; // As JSON. See observers/close_ups/arguments.h.
  uint64_t calls; // Calls that threw are not counted.
  uint64_t self_ns; // Host time, without the rows inside this one.
  // The host's time between the previous row and this one. Only an outermost
  // row has any.
  uint64_t lead_ns;
  // Device time of the work that it launched, without the rows inside this one.
  uint64_t device_ns;
  // For an operator that waits for a device: how long the devices idled from
  // that wait until the next one.
  uint64_t idle_ns;
};

/// Bit flags for the precisions that the host's processor multiplies in
/// hardware.
enum class Precision : uint8_t { Known = 1, BFloat16 = 2, Float16 = 4 };

struct CloseUpHead {
  uint64_t serial; // 0 while the close-up is written, or if there is none.
  uint64_t step; // How many steps had ended when the close-up began.
  uint64_t start_ns;
  PhaseTimes phases;
  // `calls` and `input_elements` are as the series of those names.
  uint64_t calls;
  uint64_t input_elements;
  uint64_t tokens; // The elements of the token tensors seen on the host.
  uint64_t padding; // How many of those tokens were padding.
  // The padding that would go if each batch were cut to its longest row.
  uint64_t spare_padding;
  uint64_t padded_length; // The row length of the latest batch with padding.
  uint64_t is_timed_on_device;
  // 0 if the close-up is only a stretch of a step. Otherwise it covers one
  // whole turn of the job's loop, and this is one more than the kind of event
  // that ended the turn.
  uint32_t turn;
  uint32_t precisions;
  uint32_t num_lines;
  uint32_t num_layers;
  uint32_t num_operators;
  uint32_t text_bytes;
};

/// The fixed space in the image for one close-up.
struct CloseUpPlace {
  CloseUpHead head;
  std::array<CloseUpLine, kMaxCloseUpLines> lines;
  std::array<CloseUpLayer, kMaxCloseUpLayers> layers;
  std::array<CloseUpOperator, kMaxCloseUpOperators> operators;
  std::array<char, kCloseUpTextBytes> text;
};

// A change to any of these needs a new kind of section.
static_assert(sizeof(CloseUpHead) == 192 && sizeof(CloseUpLine) == 24);
static_assert(sizeof(CloseUpLayer) == 40 && sizeof(CloseUpOperator) == 72);

} // namespace recscope::recording
