// Turns the beginnings and ends of modules, operators and autograd nodes into
// the rows of one close-up. It is not thread-safe, and callers pass in the
// time.
#pragma once

#include <ATen/record_function.h>

#include "observers/close_ups/device_trace.h"
#include "recording/publish/captures.h"

namespace recscope::observers::close_ups {

class Trace {
 public:
  /// What one thread has open. Times are on the thread's own clock, which
  /// leaves out `own_ns` so that the cost of observing is in no row.
  struct Thread {
    enum class Kind : uint8_t {
      Layer,
      Operator,
      Region, // Such as an autograd.Function, whose operators have rows.
    };

    struct Open {
      Kind kind = Kind::Layer;
      uint32_t row = 0; // The innermost operator or region, if any.
      uint32_t layer = 0;
      bool is_in_node = false;
      bool node_makes_graph = false;
      bool is_rerun = false;
      int exceptions = 0;
      // The next autograd sequence number as the call began. It is set only if
      // the call began outside any phase and may add to the graph.
      std::optional<uint64_t> next_node;
      uint64_t start_ns = 0;
      uint64_t children_ns = 0;
      uint64_t wall_start_ns = 0; // The start with `own_ns` not taken off.
    };

    std::vector<Open> stack{1}; // The first entry is the root, and never ends.
    uint32_t tid = 0;
    // The time spent on observing, communication and garbage collection.
    uint64_t own_ns = 0;
    uint64_t last_ns = 0; // When the last outermost row ended, or 0.
    // The next autograd sequence number as each row began, with that row. This
    // tells which row made a node.
    std::vector<std::pair<uint64_t, uint32_t>> makers;
  };

  Trace(recording::Phase phase, uint64_t now_ns);

  /// Returns the calling thread's state.
  Thread& thread();

  /// Whether the operator gets a row. One that another operator calls gets one
  /// only if it may be a matrix product, whose arithmetic is to be counted, or
  /// if it is a transfer.
  static bool wants(const Thread& thread, const at::RecordFunction& fn);

  // These two return the depth to pass to end, or 0 if nothing has begun.
  size_t begin(Thread& thread, const at::RecordFunction& fn, uint64_t now_ns);
  size_t beginLayer(
      Thread& thread,
      std::string_view name,
      std::string_view module_class,
      uint64_t now_ns);

  void end(Thread& thread, size_t depth, uint64_t now_ns);

  /// Notes that a node has returned its gradients. The engine then adds them to
  /// others, which is charged to no layer, just as it is charged to no scope.
  static void leaveNode(Thread& thread) {
    Thread::Open& open = thread.stack.back();
    open.layer =
        open.is_in_node && open.kind == Thread::Kind::Region ? 0 : open.layer;
  }

  /// Call it only for the thread that runs the step.
  void setPhase(Thread& thread, recording::Phase phase, uint64_t now_ns);

  /// Records a mark on the devices, because the work that is launched from here
  /// on belongs to another row or layer.
  void markDevices(const Thread& thread, uint32_t next_line = 0);

  Rows rows;
  DeviceTrace devices;
  /// Every single call. It is set only for `recscope capture`.
  std::optional<std::vector<recording::CapturedEvent>> events;

 private:
  uint32_t makerOf(uint64_t thread, uint64_t sequence_number) const;

  std::unordered_map<uint64_t, Thread> threads_; // By LibTorch's id.
  recording::Phase phase_;
  uint64_t phase_since_ns_;
  uint64_t wall_phase_since_ns_;
  size_t rows_before_phase_ = 0;
};

} // namespace recscope::observers::close_ups
