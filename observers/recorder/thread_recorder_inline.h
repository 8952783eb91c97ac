// The parts of ThreadRecorder that run for every frame. They are in a header so
// that each of its source files can inline them.
#pragma once

#include "observers/recorder/tasks.h"
#include "observers/recorder/thread_recorder.h"

namespace recscope::observers {

inline constexpr Attribution kOutside;

// Returns the frame that a new frame on `stack` would lie in, or null.
C10_ALWAYS_INLINE Frame* ThreadRecorder::top(Stack<Frame>& stack) {
  if (stack.has_gap) [[unlikely]] {
    closeGaps(stack);
  }
  if (followsTasks()) [[unlikely]] {
    return topWhileFollowing(stack);
  }
  return stack.nodes.empty() ? nullptr : stack.nodes.back();
}

// Returns a frame that is not shown yet, and that inherits its path, its
// attribution and its tally from `below`.
C10_ALWAYS_INLINE Frame&
ThreadRecorder::newFrame(FrameKind kind, Frame* below, Task task) {
  // LibTorch may still hold a recycled frame, but seldom the first in the list.
  Frame** link = &free_frames_;
  while (*link != nullptr &&
         (*link)->is_held_by_torch.load(std::memory_order_acquire)) {
    link = &(*link)->next_free;
  }
  Frame& frame = *link != nullptr ? *std::exchange(*link, (*link)->next_free)
                                  : *new Frame(this);
  frame.session_number = session_number_;
  frame.record = &frame;
  frame.kind = kind;
  frame.is_shown = false;
  frame.covers_parent = true;
  frame.is_in_task = task.id != nullptr;
  frame.is_handed_on = false;
  frame.steers = true;
  frame.mark = recording::Mark::None;
  frame.path = below != nullptr ? below->path : recording::kRootPath;
  frame.references = 1;
  frame.parent =
      below == nullptr || below->is_shown || below->kind == FrameKind::Proxy
      ? below
      : below->parent;
  // The fields are copied one by one. They may just have been stored that way,
  // and a wider load would then stall.
  const Attribution& inherited =
      below != nullptr ? below->attribution : kOutside;
  frame.attribution.making = inherited.making;
  frame.attribution.stage = inherited.stage;
  frame.attribution.charged = inherited.charged;
  frame.covered = {};
  frame.communication_ns = 0;
  frame.tally = below != nullptr && below->tally != nullptr
      ? below->tally
      : session_->steps.tallyOf(thread_.tid);
  return frame;
}

C10_ALWAYS_INLINE void
ThreadRecorder::push(Frame& frame, Stack<Frame>& stack, uint64_t now_ns) {
  Nesting<Frame>::push(stack, &frame);
  frame.scope.record.start_ns = now_ns;
  if (frame.parent != nullptr) {
    ++frame.parent->references;
    if (frame.covers_parent) {
      frame.parent->cover(now_ns);
    }
  }
}

C10_ALWAYS_INLINE void ThreadRecorder::drop(Frame* frame) {
  if (--frame->references == 0) {
    if (frame->shared) [[unlikely]] {
      frame->shared.reset();
    }
    frame->next_free = std::exchange(free_frames_, frame);
  }
}

// Called on the owning thread whenever its innermost frame may have changed.
C10_ALWAYS_INLINE void
ThreadRecorder::follow(Task task, const Frame* innermost, uint64_t now_ns) {
  if (task != last_task_) [[unlikely]] {
    // Task switches are not observed, so either task may have made the nodes
    // since the last event.
    timeline_->disownLatest();
    last_task_ = task;
  }
  const Attribution& attribution =
      innermost != nullptr ? innermost->attribution : kOutside;
  timeline_->switchTo(attribution.making, at::sequence_number::peek(), now_ns);
  if (charged_ != attribution.charged) [[unlikely]] {
    charge(
        attribution.charged,
        innermost != nullptr ? innermost->tally : nullptr,
        now_ns);
  }
  if ((gpu_mark_ | session_->gpu_collection.load(std::memory_order_relaxed)) !=
      0) [[unlikely]] {
    markGpuWork(innermost);
  }
}

} // namespace recscope::observers
