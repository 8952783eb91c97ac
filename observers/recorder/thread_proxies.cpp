// How a ThreadRecorder opens scopes inside one that is not on its stack: that
// of a generator which it resumes, or the one that handed it a task. A proxy
// frame stands in for such a scope, and passes its children's time on to it.

#include <ranges>

#include "observers/recorder/phases.h"
#include "observers/recorder/thread_recorder_inline.h"

namespace recscope::observers {

// Returns the nearest shared scope that encloses `frame`, or null. `frame` must
// be on a stack.
SharedScope::Ptr ThreadRecorder::sharedAround(const Frame& frame) {
  const auto& nodes = frame.stack->nodes;
  const auto inward = std::views::reverse(nodes);
  const auto found = std::find_if(
      std::next(std::ranges::find(inward, &frame)),
      inward.end(),
      [](const Frame* each) { return each->shared; });
  const Frame* around = found != inward.end() ? *found : nodes[0]->parent;
  return around != nullptr ? around->shared : nullptr;
}

void ThreadRecorder::share(Frame& frame) {
  if (!frame.shared) {
    frame.shared = c10::make_intrusive<SharedScope>(
        SharedScope::Place{
            .session = session_->id,
            .record = frame.record,
            .path = frame.path,
            .making = frame.attribution.making,
            .tally = frame.tally,
            .is_step = frame.mark == recording::Mark::Step,
            .is_rerun = frame.attribution.stage == Stage::Rerun},
        frame.covered,
        frame.is_shown ? frame.scope.slot : nullptr,
        followsTasks() ? sharedAround(frame) : nullptr);
  }
}

Frame& ThreadRecorder::newProxy(SharedScope::Ptr scope, Frame* below) {
  Frame& proxy = newFrame(FrameKind::Proxy, below, {});
  const SharedScope::Place& place = scope->place;
  proxy.record = place.record;
  proxy.path = place.path;
  proxy.attribution.making = place.making;
  if (place.is_rerun) {
    proxy.attribution = rerunOf(place.making);
  }
  proxy.tally = place.is_step ? place.tally : proxy.tally;
  proxy.shared = std::move(scope);
  return proxy;
}

// Does the work of top() while tasks are followed. If the stack is empty, it
// returns a proxy for the scope that was handed to this context. That proxy is
// on no stack, and lasts as long as the frames inside it.
Frame* ThreadRecorder::topWhileFollowing(Stack<Frame>& stack) {
  SharedScope* scope = SharedScope::nearestOpen(handedScope(), session_->id);
  // A thread pool's job may leave a scope open, as FastAPI's dependencies do.
  // The next job finds that scope on the thread's stack, but must not nest in
  // it.
  while (stack.key == nullptr && !stack.nodes.empty() &&
         stack.nodes.back()->is_handed_on &&
         stack.nodes.back()->shared.get() != scope) {
    nesting_.remove(stack.nodes.back());
  }
  if (!stack.nodes.empty()) {
    return stack.nodes.back();
  }
  if (scope == nullptr) {
    return nullptr;
  }
  Frame& proxy = newProxy(SharedScope::Ptr::reclaim_copy(scope), nullptr);
  proxy.tally = scope->place.tally;
  proxy.references = 0;
  return &proxy;
}

// Returns the path to which the autograd nodes that are made now belong.
PathId ThreadRecorder::making(Task task) {
  if (const Frame* innermost = nesting_.top(task.id)) {
    return innermost->attribution.making;
  }
  const auto* scope = SharedScope::nearestOpen(handedScope(), session_->id);
  return scope != nullptr ? scope->place.making : recording::kRootPath;
}

// Takes a frame off its stack without ending its scope, as when a generator
// yields. The step is charged for the time for which the frame has just run.
void ThreadRecorder::takeOffStack(Frame& frame, uint64_t now_ns) {
  const bool is_proxy = frame.kind == FrameKind::Proxy;
  nesting_.remove(&frame);
  if (frame.tally != nullptr && frame.attribution.stage != Stage::Rerun &&
      (is_proxy || frame.is_shown)) {
    frame.tally->addScope(frame.path, frame.startNs(), now_ns);
    frame.tally->innermost.store(
        frame.parent != nullptr ? frame.parent->path : recording::kRootPath,
        std::memory_order_relaxed);
  }
  if (!is_proxy) {
    frame.kind = FrameKind::Suspended;
    frame.is_handed_on = false;
    return;
  }
  std::erase(proxies_, &frame);
  if (frame.parent != nullptr) {
    if (frame.covers_parent) {
      frame.parent->uncover(now_ns);
    }
    drop(frame.parent);
  }
  drop(&frame);
}

// Suspends the frames in `open`, which is the top of a stack from the
// generator's own frame on. Returns the scope that is then innermost.
SharedScope::Ptr ThreadRecorder::suspend(
    std::span<Frame*> open,
    uint64_t now_ns) {
  const std::vector<Frame*> frames(open.begin(), open.end());
  Frame& generator = *frames.front();
  SharedScope::Ptr around = sharedAround(generator);
  SuspendedScopes::Scopes scopes;
  for (Frame* frame : frames) {
    share(*frame);
    frame->shared->suspend(now_ns);
    scopes.push_back(frame->shared);
  }
  session_->suspended.put(generator.record, std::move(scopes));
  if (std::exchange(generator.covers_parent, false) &&
      generator.parent != nullptr) {
    generator.parent->uncover(now_ns);
  }
  for (Frame* frame : std::views::reverse(frames)) {
    takeOffStack(*frame, now_ns);
  }
  return around;
}

// Returns the scope that is then innermost, or null if nothing was suspended.
SharedScope::Ptr
ThreadRecorder::resume(const void* record, Task task, uint64_t now_ns) {
  SharedScope::Ptr innermost;
  for (SharedScope::Ptr& scope : session_->suspended.take(record)) {
    scope->resume(now_ns);
    if (!scope->takesChildren()) {
      continue;
    }
    Stack<Frame>& stack = nesting_.at(task.id);
    Frame& proxy = newProxy(scope, top(stack));
    // Only the generator's own scope covers its parent anew. The scopes inside
    // it went on covering their parents while they were suspended.
    proxy.covers_parent = !innermost;
    push(proxy, stack, now_ns);
    proxies_.push_back(&proxy);
    if (proxy.tally != nullptr) {
      proxy.tally->innermost.store(proxy.path, std::memory_order_relaxed);
    }
    innermost = std::move(scope);
  }
  return innermost;
}

void ThreadRecorder::apply(
    const void* record,
    Move move,
    const std::atomic<Session*>& session) {
  const Task task = currentTask();
  std::unique_lock lock(lock_);
  if (!isRecording(session)) {
    return;
  }
  const uint64_t now_ns = clock_.now();
  std::optional<SharedScope::Ptr> to_hand_on;
  if (move == Move::Resume) {
    if (auto innermost = resume(record, task, now_ns)) {
      to_hand_on = std::move(innermost);
    }
  } else if (Stack<Frame>* stack = nesting_.find(task.id)) {
    const std::span<Frame*> open(
        std::ranges::find(stack->nodes, record, &Frame::record),
        stack->nodes.end());
    if (!open.empty() && move == Move::Suspend) {
      to_hand_on = suspend(open, now_ns);
    } else if (!open.empty()) {
      Frame& frame = *open.front();
      if (frame.shared) {
        frame.shared->detach();
        frame.is_handed_on = false;
      }
      frame.kind == FrameKind::Proxy ? takeOffStack(frame, now_ns)
                                     : nesting_.remove(&frame);
    }
  }
  follow(task, nesting_.top(task.id), now_ns);
  lock.unlock();
  if (to_hand_on) {
    handOn(*to_hand_on);
  }
}

// Removes the calling thread's proxy for `scope`, if it has one. `scope` has
// just ended on this thread, which may not be the thread that began it.
void ThreadRecorder::dismissProxyOf(const SharedScope& scope) {
  ThreadRecorder* self = threadInRecording(/*may_open=*/false).thread;
  if (self == nullptr) {
    return;
  }
  const Task task = currentTask();
  std::unique_lock lock(self->lock_);
  const auto proxy = std::ranges::find(
      self->proxies_, &scope, [](Frame* each) { return each->shared.get(); });
  if (proxy == self->proxies_.end()) {
    return;
  }
  const uint64_t now_ns = self->clock_.now();
  const SharedScope::Ptr around = sharedAround(**proxy);
  self->takeOffStack(**proxy, now_ns);
  self->follow(task, self->nesting_.top(task.id), now_ns);
  lock.unlock();
  handOn(around);
}

} // namespace recscope::observers
