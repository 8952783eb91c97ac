// What a ThreadRecorder does for the scopes that mark a step, a phase or
// communication.

#include "observers/recorder/phases.h"
#include "observers/recorder/thread_recorder.h"

namespace recscope::observers {

using recording::Mark;

namespace {

// Returns the frames whose time must leave out communication that begins on top
// of `below`: those from the outermost module inward. The search stops at other
// communication, which keeps the time of any that is nested in it.
std::span<Frame* const> layersIn(std::span<Frame* const> below) {
  size_t first = below.size();
  for (size_t i = below.size(); i-- != 0;) {
    const FrameKind kind = below[i]->kind;
    if (kind == FrameKind::Communication || kind == FrameKind::Proxy) {
      break;
    }
    first = kind == FrameKind::Module && below[i]->is_shown ? i : first;
  }
  return below.subspan(first);
}

PhaseStart beginningOf(Mark mark) {
  switch (mark) {
    case Mark::Data:
      return {.phase = Phase::Data, .source = StepSource::Batch};
    case Mark::OptimizerStep:
      return {.phase = Phase::Optimizer, .source = StepSource::Optimizer};
    case Mark::Optimizer:
      return {Phase::Optimizer};
    case Mark::Communication:
      return communication();
    default:
      return {Phase::Other};
  }
}

} // namespace

void ThreadRecorder::beginCommunication(
    Frame& frame,
    const Stack<Frame>& stack) {
  frame.kind = FrameKind::Communication;
  if (const auto layers = layersIn(stack.nodes); !layers.empty()) {
    frame.path = layers.front()->scope.site->parent;
  }
}

void ThreadRecorder::endCommunication(const Frame& frame, uint64_t now_ns) {
  if (frame.stack != nullptr) {
    const auto& nodes = frame.stack->nodes;
    for (Frame* layer :
         layersIn({nodes.begin(), std::ranges::find(nodes, &frame)})) {
      layer->communication_ns += now_ns - frame.startNs();
    }
  }
}

void ThreadRecorder::beginMark(
    Frame& frame,
    std::string_view name,
    std::string_view args,
    uint64_t now_ns) {
  Steps& steps = session_->steps;
  const auto beginPhase = [&](const PhaseStart& what) {
    frame.phase_token =
        steps.beginPhase(frame.tally, thread_, what, momentAt(now_ns));
    return frame.phase_token != 0;
  };
  bool has_begun = true;
  switch (frame.scope.site->mark) {
    case Mark::Step:
      // A step scope inside another one is only a part of the outer step.
      has_begun = frame.tally == nullptr &&
          (frame.tally = steps.beginStep(thread_, args, momentAt(now_ns))) !=
              nullptr;
      if (const PhaseStart what =
              beginningOf(recording::markOf(name, std::nullopt));
          has_begun && what.phase != Phase::Other) {
        beginPhase(what); // The step's scope also marks a phase.
      }
      break;
    case Mark::Data:
    case Mark::OptimizerStep:
    case Mark::Optimizer:
    case Mark::Communication:
      has_begun = beginPhase(beginningOf(frame.scope.site->mark));
      break;
    case Mark::Collective:
      steps.beginCollective(now_ns);
      break;
    case Mark::None:
      break;
  }
  frame.mark = has_begun ? frame.scope.site->mark : Mark::None;
}

void ThreadRecorder::endMark(Frame& frame, uint64_t now_ns) {
  Steps& steps = session_->steps;
  if (frame.mark == Mark::Step) {
    steps.endStep(*frame.tally, momentAt(now_ns));
  } else if (frame.mark == Mark::Collective) {
    steps.endCollective(now_ns);
  } else {
    const uint64_t stepped =
        frame.mark == Mark::OptimizerStep ? optimizer.exchange(0) : 0;
    steps.endPhase(frame.tally, frame.phase_token, momentAt(now_ns), stepped);
  }
}

} // namespace recscope::observers
