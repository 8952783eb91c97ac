#include "observers/close_ups/trace.h"

#include <ATen/SequenceNumber.h>
#include <c10/core/GradMode.h>

#include "classes/torch_private.h"
#include "observers/close_ups/padding.h"
#include "observers/close_ups/transfers.h"

namespace recscope::observers::close_ups {
namespace {

using recording::Phase;
using Kind = Trace::Thread::Kind;
using EventKind = recording::CapturedEvent::Kind;

// Whether the operator may be a matrix product or the like, whose arithmetic is
// counted. _analysis/close_ups/flops.py knows which of these the reader can
// count.
bool mayBeProduct(std::string_view name) {
  constexpr std::array<std::string_view, 8> kParts = {
      "mm",
      "convolution",
      "attention",
      "rnn",
      "mv",
      "dot",
      "linear_",
      "_linear"};
  return std::ranges::any_of(kParts, [&](std::string_view part) {
    return name.find(part) != std::string_view::npos;
  });
}

// Returns the argument that may hold token ids or a padding mask, or null. Ids
// are seen as they are moved to a device or looked up in an embedding, and a
// mask as it is applied to attention scores.
const c10::IValue* indicesIn(
    std::string_view name,
    std::span<const c10::IValue> values) {
  const auto isAnotherDevice = [](const c10::IValue& value) {
    return value.isDevice() && !value.toDevice().is_cpu();
  };
  const size_t place =
      name == "aten::embedding" || name.starts_with("aten::masked_fill") ? 1
                                                                         : 0;
  const bool has_them = place == 1 ||
      (name == "aten::to" && std::ranges::any_of(values, isAnotherDevice));
  return has_them && place < values.size() && values[place].isTensor()
      ? &values[place]
      : nullptr;
}

} // namespace

Trace::Trace(Phase phase, uint64_t now_ns)
    : phase_(phase), phase_since_ns_(now_ns), wall_phase_since_ns_(now_ns) {
  rows.close_up.head.start_ns = now_ns;
}

Trace::Thread& Trace::thread() {
  return threads_[at::RecordFunction::currentThreadId()];
}

bool Trace::wants(const Thread& thread, const at::RecordFunction& fn) {
  const std::string_view name = fn.name();
  const auto inputs = fn.inputs();
  return thread.stack.back().kind != Kind::Operator || mayBeProduct(name) ||
      name.starts_with("autograd::engine") ||
      transferOf(name, {inputs.data(), inputs.size()}) != 0;
}

void Trace::markDevices(const Thread& thread, uint32_t next_line) {
  const Thread::Open& open = thread.stack.back();
  devices.mark({open.row, open.layer, next_line, phase_});
}

uint32_t Trace::makerOf(uint64_t thread, uint64_t sequence_number) const {
  const auto found = threads_.find(thread);
  if (found == threads_.end() ||
      sequence_number == torch_private::kNoSequenceNumber) {
    return 0;
  }
  const auto& makers = found->second.makers;
  const auto after = std::ranges::upper_bound(
      makers, sequence_number, {}, [](const auto& each) { return each.first; });
  return after != makers.begin() ? std::prev(after)->second : 0;
}

size_t
Trace::begin(Thread& thread, const at::RecordFunction& fn, uint64_t now_ns) {
  now_ns -= thread.own_ns;
  const Thread::Open around = thread.stack.back();
  Thread::Open open = around;
  open.next_node.reset();
  std::string_view name = fn.name();
  const auto inputs = fn.inputs();
  const Arguments arguments{{inputs.data(), inputs.size()}, mayBeProduct(name)};
  const auto& operators = rows.close_up.operators;
  recording::CloseUpOperator row{.parent = around.row};
  if (const auto node = torch_private::autogradNodeOf(fn, name)) {
    name.remove_prefix(name.find(' ') + 1);
    row.parent = makerOf(node->forward_thread, node->sequence_number);
    row.is_node = 1;
    row.line = row.parent != 0 ? operators[row.parent - 1].line : 0;
    open = {
        .kind = Kind::Region,
        .layer = row.parent != 0 ? operators[row.parent - 1].layer : 0,
        .is_in_node = true,
        .node_makes_graph = c10::GradMode::is_enabled()};
  } else if (around.kind == Kind::Operator) {
    row.line = operators[around.row - 1].line;
  } else {
    open.kind = name.find("::") != std::string_view::npos ? Kind::Operator
                                                          : Kind::Region;
    open.is_rerun = around.is_in_node && !around.node_makes_graph &&
        c10::GradMode::is_enabled();
    row.line = around.is_in_node && !open.is_rerun
        ? operators[around.row - 1].line
        : rows.line();
    if (phase_ == Phase::Other && arguments.needGradients()) {
      open.next_node = at::sequence_number::peek();
    }
    if (const c10::IValue* indices = indicesIn(name, arguments.values)) {
      countPadding(indices->toTensor(), rows.close_up.head);
    }
  }
  row.layer = open.layer;
  row.phase = open.is_in_node && phase_ != Phase::Communication
      ? Phase::Backward
      : phase_;
  row.is_rerun = open.is_rerun ? 1 : 0;
  row.transfer = transferOf(name, arguments.values);
  if (open.row = rows.operatorLike(row, name, arguments); open.row == 0) {
    return 0;
  }
  markDevices(thread, row.line);
  if (row.is_node == 0 && around.kind != Kind::Operator) {
    thread.makers.emplace_back(at::sequence_number::peek(), open.row);
  }
  if (around.row == 0 && thread.last_ns != 0 && now_ns > thread.last_ns) {
    rows.close_up.operators[open.row - 1].lead_ns += now_ns - thread.last_ns;
  }
  open.exceptions = std::uncaught_exceptions();
  open.start_ns = now_ns;
  open.wall_start_ns = now_ns + thread.own_ns;
  open.children_ns = 0;
  thread.stack.push_back(open);
  return thread.stack.size() - 1;
}

size_t Trace::beginLayer(
    Thread& thread,
    std::string_view name,
    std::string_view module_class,
    uint64_t now_ns) {
  Thread::Open open = thread.stack.back();
  // A compiled model calls the module that it wraps, which has the same name,
  // and then that module's graphs. Neither is a layer of its own.
  if (open.layer != 0 &&
      (name == "GraphModule" ||
       name ==
           rows.close_up.textOf(rows.close_up.layers[open.layer - 1].name))) {
    return 0;
  }
  open.kind = Kind::Layer;
  open.layer = open.is_in_node ? rows.layerNamed(name)
                               : rows.layer(open.layer, name, module_class);
  open.start_ns = now_ns - thread.own_ns;
  open.wall_start_ns = now_ns;
  open.children_ns = 0;
  if (open.layer == 0) {
    return 0;
  }
  markDevices(thread, rows.close_up.layers[open.layer - 1].line);
  thread.stack.push_back(open);
  return thread.stack.size() - 1;
}

void Trace::end(Thread& thread, size_t depth, uint64_t now_ns) {
  if (depth >= thread.stack.size()) {
    // Greenlets may end calls in any order, so this one may be gone already.
    return;
  }
  markDevices(thread);
  const Thread::Open open = thread.stack[depth];
  if (events) {
    const bool is_layer = open.kind == Kind::Layer;
    events->push_back(
        {is_layer ? EventKind::Layer : EventKind::Operator,
         is_layer ? open.layer : open.row,
         thread.tid,
         open.wall_start_ns,
         now_ns});
  }
  now_ns -= thread.own_ns;
  thread.stack.resize(depth);
  const uint64_t ns = now_ns - std::min(open.start_ns, now_ns);
  if (open.kind == Kind::Layer) {
    thread.stack.back().children_ns += open.children_ns;
    if (!open.is_in_node && phase_ != Phase::Evaluation) {
      recording::CloseUpLayer& layer = rows.close_up.layers[open.layer - 1];
      ++layer.calls;
      layer.forward_ns += ns;
    }
    return;
  }
  if (phase_ == Phase::Other && open.next_node &&
      open.next_node != at::sequence_number::peek()) {
    // An operator in no phase has added to the autograd graph, so the code
    // since the last phase has been computing the loss.
    phase_ = Phase::Forward;
    for (auto& earlier :
         std::span(rows.close_up.operators).subspan(rows_before_phase_)) {
      earlier.phase = phase_;
    }
  }
  recording::CloseUpOperator& row = rows.close_up.operators[open.row - 1];
  // A call that throws is not counted, because a checkpoint's rerun throws once
  // it has saved all that it needs.
  row.calls += std::uncaught_exceptions() > open.exceptions ? 0 : 1;
  row.self_ns += ns - std::min(open.children_ns, ns);
  thread.stack.back().children_ns += ns;
  // On autograd's worker threads last_ns stays 0, because the gaps between rows
  // there are waits for the next pass.
  thread.last_ns = thread.last_ns != 0 ? now_ns : 0;
}

void Trace::setPhase(Thread& thread, Phase phase, uint64_t now_ns) {
  if (events && now_ns > wall_phase_since_ns_) {
    events->push_back(
        {EventKind::Phase,
         static_cast<uint32_t>(phase_),
         thread.tid,
         std::exchange(wall_phase_since_ns_, now_ns),
         now_ns});
  }
  now_ns = std::max(now_ns - thread.own_ns, phase_since_ns_);
  rows.close_up.head.phases[phase_] += now_ns - phase_since_ns_;
  // Communication and garbage collection are taken off the thread's clock,
  // since a layer or a node that waits for them is not slow itself.
  if (phase_ == Phase::Communication || phase_ == Phase::Gc) {
    thread.own_ns += now_ns - phase_since_ns_;
    now_ns = phase_since_ns_;
  }
  rows_before_phase_ = rows.close_up.operators.size();
  phase_ = phase;
  thread.last_ns = phase_since_ns_ = now_ns;
}

} // namespace recscope::observers::close_ups
