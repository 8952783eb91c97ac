// How a ThreadRecorder charges backward time to the scopes that caused it, and
// tells CUPTI what to charge GPU work to.

#include <c10/core/GradMode.h>

#include "observers/gpu/cupti.h"
#include "observers/gpu/gpu_mark.h"
#include "observers/recorder/phases.h"
#include "observers/recorder/thread_recorder_inline.h"

namespace recscope::observers {

using recording::kRootPath;

namespace {

constexpr unsigned kPathBits = 8 * sizeof(PathId);

// A reentrant checkpoint is an autograd.Function whose backward runs the region
// again. PyTorch, DeepSpeed and Megatron all call theirs CheckpointFunction.
bool isCheckpoint(std::string_view node) {
  return node.ends_with("Backward") && !node.starts_with("autograd::") &&
      node.find("Checkpoint") != std::string_view::npos;
}

} // namespace

Origin ThreadRecorder::originOf(const torch_private::AutogradNode& node) {
  if (node.sequence_number == torch_private::kNoSequenceNumber) {
    return {};
  }
  const auto origin = node.forward_thread == torch_thread_id_
      ? timeline_->find(node.sequence_number)
      : session_->timelines.find(node.forward_thread, node.sequence_number);
  if (!origin) {
    session_->writer.store().count(recording::Loss::ForwardScopesForgotten);
  }
  return origin.value_or(Origin());
}

void ThreadRecorder::attributeNode(
    Frame& frame,
    const torch_private::AutogradNode& node,
    std::string_view name) {
  if (node_ != node) {
    node_ = node;
    node_origin_ = originOf(node);
  }
  const PathId origin = node_origin_.path;
  Attribution& attribution = frame.attribution;
  frame.kind = FrameKind::Node;
  frame.covers_parent = frame.is_shown || attribution.charged == kNotBackward;
  if (isCheckpoint(name)) {
    attribution = rerunOf(origin);
    return;
  }
  // With create_graph, the backward pass builds a graph of its own, and so
  // counts as a forward pass of the scope around it.
  const bool makes_graph = c10::GradMode::is_enabled();
  attribution.stage = makes_graph ? Stage::Backward : Stage::MayRerun;
  attribution.charged = origin;
  if (!makes_graph || attribution.making == kRootPath) {
    attribution.making = origin;
  }
}

// Guesses the path that the scope `name` had in its first run, for a checkpoint
// that does not say where its region began. It looks under the path that made
// the node, and then under each ancestor of that path.
std::optional<PathId> ThreadRecorder::guessFirstRun(
    const Frame& frame,
    std::string_view name) {
  const recording::Site* own = lane_->knownScope(frame.path, name);
  if (own != nullptr && own->is_of_backward) {
    return std::nullopt;
  }
  const recording::PathTable& paths = session_->writer.paths();
  for (PathId around = frame.attribution.making;;
       around = paths.entry(around).parent) {
    if (const auto first = lane_->findScope(around, name)) {
      return first;
    }
    if (around == kRootPath) {
      lane_->noteScopeOfBackward(frame.path, name);
      return std::nullopt;
    }
  }
}

void ThreadRecorder::attributeScopeInBackward(
    Frame& frame,
    std::string_view name) {
  Attribution& attribution = frame.attribution;
  const bool is_no_layers =
      frame.kind == FrameKind::Communication || name == recording::kCompiling;
  std::optional<PathId> first_run;
  if (!is_no_layers && attribution.stage == Stage::Rerun) {
    first_run =
        lane_->findScope(attribution.making, name).value_or(attribution.making);
  } else if (
      !is_no_layers && attribution.stage == Stage::MayRerun &&
      c10::GradMode::is_enabled()) {
    first_run = guessFirstRun(frame, name);
  }
  if (first_run) {
    attribution = rerunOf(*first_run);
    frame.is_shown = frame.covers_parent = false;
  } else if (is_no_layers || attribution.charged == kUnattributed) {
    attribution.stage = Stage::Backward;
    attribution.charged = kNotBackward; // The scope keeps its own time.
  }
}

uint64_t ThreadRecorder::origin(const std::atomic<Session*>& session) {
  const Task task = currentTask();
  const std::scoped_lock lock(lock_);
  if (!isRecording(session)) {
    return 0;
  }
  return (session_->id << kPathBits) | making(task);
}

Frame* ThreadRecorder::enterHiddenFrame(
    FrameKind kind,
    uint64_t origin,
    const std::atomic<Session*>& session) {
  const Task task = currentTask();
  const std::scoped_lock lock(lock_);
  if (!isRecording(session)) {
    return nullptr;
  }
  Stack<Frame>& stack = nesting_.at(task.id);
  Frame& frame = newFrame(kind, top(stack), task);
  Attribution& attribution = frame.attribution;
  if (kind == FrameKind::BackwardPass) {
    // This frame gets the engine's own work between the nodes, including the
    // hooks that the engine calls.
    attribution.stage = Stage::Backward;
    attribution.charged = kUnattributed;
    ended_node_path_ = kRootPath;
    ++backward_passes_;
    session_->backward_passes.fetch_add(1, std::memory_order_relaxed);
  } else if (kind == FrameKind::Rerun) {
    const bool is_known = origin >> kPathBits == session_->id;
    attribution = rerunOf(is_known ? static_cast<PathId>(origin) : kRootPath);
  } else if (kind == FrameKind::HandedWork) {
    frame.covers_parent = false;
  } else {
    attribution.stage = Stage::Forward;
    attribution.charged = kNotBackward;
    if (kind == FrameKind::Communication) {
      beginCommunication(frame, stack);
    }
  }
  const uint64_t now_ns = clock_.now();
  push(frame, stack, now_ns);
  follow(task, &frame, now_ns);
  return &frame;
}

void ThreadRecorder::endNode(const Frame& frame, uint64_t now_ns) {
  session_->steps.noteNodeEnd(now_ns);
  ended_node_path_ = static_cast<PathId>(frame.attribution.charged);
  if (backward_passes_ != 0 ||
      session_->backward_passes.load(std::memory_order_relaxed) == 0) {
    return;
  }
  // This thread runs nodes of a pass that it did not begin, so it is autograd's
  // worker thread for a device.
  const int pass = torch_private::currentBackwardPass();
  if (std::exchange(served_pass_, pass) != pass && pass != -1 &&
      gpu_mark_ != 0) {
    torch_private::whenBackwardPassEnds([] {
      if (ThreadRecorder* thread = threadInRecording(false).thread) {
        thread->updateGpuMark();
      }
    });
  }
}

void ThreadRecorder::endBackwardPass(uint64_t now_ns) {
  backward_passes_ -= std::min(backward_passes_, 1U);
  session_->backward_passes.fetch_sub(1, std::memory_order_relaxed);
  if (charged_ == kUnattributed) {
    // The wait for the last gradient reductions is already in the rows of those
    // collectives, so it is not counted as unattributed time.
    const uint64_t waited_ns = session_->steps.waitedSinceLastNode(now_ns);
    charged_since_ns_ = std::min(charged_since_ns_ + waited_ns, now_ns);
  }
}

// Ends the stretch of backward time that is running, if any, and begins the
// next.
void ThreadRecorder::charge(Account account, Tally* tally, uint64_t now_ns) {
  const uint64_t engine_ns =
      session_->engine_ns.load(std::memory_order_relaxed);
  if (charged_ == kUnattributed) {
    // While autograd's threads work, the one that began the pass only waits.
    const uint64_t waited_ns =
        served_pass_ == -1 ? engine_ns - charged_since_engine_ns_ : 0;
    const uint64_t ns = now_ns - charged_since_ns_;
    lane_->addUnattributed(ns - std::min(waited_ns, ns));
  } else if (charged_ != kNotBackward) {
    const auto path = static_cast<PathId>(charged_);
    session_->steps.addBackward(
        charged_tally_, path, now_ns - charged_since_ns_);
    lane_->addBackward(
        {.start_ns = charged_since_ns_,
         .end_ns = now_ns,
         .tid = thread_.tid,
         .path = path,
         .args_bytes = sizeof(recording::Link),
         .type = recording::RecordType::Backward},
        charged_moment_,
        /*is_rerun=*/charged_ >= kRerun);
  }
  charged_ = account;
  charged_tally_ = tally;
  charged_since_ns_ = now_ns;
  charged_since_engine_ns_ = engine_ns;
  if (node_origin_.moment.ns == Origin::kNow) {
    node_origin_.moment.ns = now_ns;
  }
  charged_moment_ = std::cmp_equal(account, node_origin_.path)
      ? node_origin_.moment
      : recording::Link{};
}

void ThreadRecorder::passLabelPoint(int64_t label_point) {
  const Task task = currentTask();
  const std::scoped_lock lock(lock_);
  const uint64_t next_node = at::sequence_number::peek();
  if (timeline_ && next_node != 0) {
    // The graph's node is made just before the graph runs.
    timeline_->addLabelPoint(next_node - 1, label_point, making(task));
  }
}

void ThreadRecorder::goBackToLabelPoint(int64_t label_point, bool is_rerun) {
  const Task task = currentTask();
  const std::scoped_lock lock(lock_);
  Frame* frame = timeline_ ? nesting_.top(task.id) : nullptr;
  if (frame == nullptr || !node_ ||
      frame->attribution.charged == kNotBackward) {
    return;
  }
  frame->attribution.charged =
      session_->timelines
          .findLabelPoint(
              node_->forward_thread, node_->sequence_number, label_point)
          .value_or(node_origin_.path) +
      (is_rerun ? kRerun : 0);
  frame->steers = true;
  follow(task, frame, clock_.now());
}

ThreadRecorder::Cause ThreadRecorder::causeOfWork(
    const Frame* innermost) const {
  const bool is_engine = served_pass_ != -1;
  if (innermost == nullptr && !is_engine) {
    return {kRootPath, false};
  }
  if (innermost == nullptr || innermost->kind == FrameKind::BackwardPass) {
    // The engine sums a node's gradients once the node has ended.
    return {ended_node_path_, true};
  }
  const Attribution& attribution = innermost->attribution;
  if (attribution.charged != kNotBackward) {
    return {static_cast<PathId>(attribution.charged), true};
  }
  return {innermost->path, is_engine || attribution.stage != Stage::Forward};
}

// Tells CUPTI what to charge this thread's GPU work to. Outside any scope the
// mark is cleared, so that no stale mark is left to confuse torch.profiler.
void ThreadRecorder::markGpuWork(const Frame* innermost) {
  const uint8_t collection = innermost != nullptr || served_pass_ != -1
      ? session_->gpu_collection.load(std::memory_order_acquire)
      : 0;
  GpuMark mark;
  if (collection != 0) {
    const Cause cause = causeOfWork(innermost);
    mark = {
        .tid = thread_.tid,
        .path = cause.path,
        .is_backward = static_cast<uint8_t>(cause.is_backward),
        .collection = collection};
  }
  if (const auto id = std::bit_cast<uint64_t>(mark);
      std::exchange(gpu_mark_, id) != id) {
    cupti::setExternalId(id);
  }
}

void ThreadRecorder::updateGpuMark() {
  const Task task = currentTask();
  const std::scoped_lock lock(lock_);
  served_pass_ = -1;
  markGpuWork(timeline_ ? nesting_.top(task.id) : nullptr);
}

} // namespace recscope::observers
