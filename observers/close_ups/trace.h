// Turns the beginnings and ends of modules, operators and autograd nodes into
// the rows of one close-up. It is not thread-safe, and is told the time.
#pragma once

#include <ATen/record_function.h>

#include "observers/close_ups/device_trace.h"
#include "recording/publish/captures.h"

namespace recscope::observers::close_ups {

class Trace {
 public:
  /// What one thread has open. Its clock stands still while it is observed.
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
      // Autograd's, if it began outside any phase and may add to the graph.
      std::optional<uint64_t> next_node;
      uint64_t start_ns = 0;
      uint64_t children_ns = 0;
      uint64_t wall_start_ns = 0; // On a clock that never stands still.
    };

    std::vector<Open> stack{1}; // The first never ends.
    uint32_t tid = 0;
    uint64_t own_ns = 0;
    uint64_t last_ns = 0; // When its last outermost row ended, or 0.
    // The number that its next autograd node would get, as each row began.
    std::vector<std::pair<uint64_t, uint32_t>> makers;
  };

  Trace(recording::Phase phase, uint64_t now_ns);

  /// The calling thread's.
  Thread& thread();

  /// Whether the operator gets a row. One that another calls does so only if it
  /// may be a product, whose arithmetic is to be counted, or is a transfer.
  static bool wants(const Thread& thread, const at::RecordFunction& fn);

  // These return the depth to end it with, or 0.
  size_t begin(Thread& thread, const at::RecordFunction& fn, uint64_t now_ns);
  size_t beginLayer(
      Thread& thread,
      std::string_view name,
      std::string_view module_class,
      uint64_t now_ns);

  void end(Thread& thread, size_t depth, uint64_t now_ns);

  /// A node has returned its gradients. As for scopes, summing those with
  /// others is the work of no layer.
  static void leaveNode(Thread& thread) {
    Thread::Open& open = thread.stack.back();
    open.layer =
        open.is_in_node && open.kind == Thread::Kind::Region ? 0 : open.layer;
  }

  /// For the thread that steps.
  void setPhase(Thread& thread, recording::Phase phase, uint64_t now_ns);

  /// The work that is launched from here on is another row's or layer's.
  void markDevices(const Thread& thread, uint32_t next_line = 0);

  Rows rows;
  DeviceTrace devices;
  /// Each call by itself, which only a capture wants.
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
