// How a ThreadRecorder begins and ends scopes, operators and autograd nodes.

#include "observers/record_fields.h"
#include "observers/recorder/thread_recorder_inline.h"
#include "recording/write/lane_inline.h"

namespace recscope::observers {

using recording::kRootPath;
using recording::Mark;
using recording::PathKind;

void ThreadRecorder::adopt() {
  const std::scoped_lock lock(lock_);
  thread_pointer_ = __builtin_thread_pointer();
  thread_ = Thread::current();
  torch_thread_id_ = at::RecordFunction::currentThreadId();
}

void ThreadRecorder::forgetOpenFrames() {
  nesting_.clear();
  for (Frame* proxy : std::exchange(proxies_, {})) {
    if (proxy->parent != nullptr) {
      drop(proxy->parent);
    }
    drop(proxy);
  }
  charged_ = kNotBackward;
  backward_passes_ = 0;
  served_pass_ = -1;
}

void ThreadRecorder::release() {
  const std::scoped_lock lock(lock_);
  if (timeline_) {
    timeline_->switchTo(kRootPath, at::sequence_number::peek(), clock_.now());
    timeline_.reset();
    session_->timelines.retire(torch_thread_id_);
  }
  thread_pointer_ = nullptr;
  gpu_mark_ = 0;
  forgetOpenFrames();
}

void ThreadRecorder::trim() {
  const std::scoped_lock lock(lock_);
  if (lane_) {
    lane_->trim();
  }
}

void ThreadRecorder::leaveSession() {
  const std::scoped_lock lock(lock_);
  session_ = nullptr;
  ++session_number_;
  forgetOpenFrames();
  lane_.reset();
  timeline_.reset();
}

void ThreadRecorder::join(Session* session) {
  if (session_ == nullptr) {
    session_ = session;
    lane_ = std::make_unique<recording::Lane>(session->writer);
    clock_ = recording::Clock(session->uses_counter);
  }
  timeline_ = session->timelines.add(
      torch_thread_id_, thread_.tid, at::sequence_number::peek());
  node_.reset();
}

C10_NOINLINE void ThreadRecorder::closeGaps(Stack<Frame>& stack) {
  stack.has_gap = false;
  const Frame* base = stack.nodes.empty() ? nullptr : stack.nodes[0]->parent;
  PathId path = base != nullptr && base->kind == FrameKind::Proxy ? base->path
                                                                  : kRootPath;
  for (Frame* frame : stack.nodes) {
    if (frame->kind == FrameKind::Proxy ||
        frame->kind == FrameKind::Communication) {
      // This frame's path does not depend on the frames below.
      path = frame->path;
    } else if (frame->is_shown) {
      path = lane_->pathUnder(path, *frame->scope.site);
    }
    frame->path = path;
  }
}

C10_ALWAYS_INLINE void ThreadRecorder::classifyScope(
    Frame& frame,
    const ScopeStart& opening,
    const Stack<Frame>& stack) {
  if (!opening.module_class.empty()) {
    frame.kind = FrameKind::Module;
  } else if (recording::isCommunication(opening.name)) [[unlikely]] {
    beginCommunication(frame, stack);
  }
  if (frame.attribution.stage != Stage::Forward) [[unlikely]] {
    attributeScopeInBackward(frame, opening.name);
  }
}

C10_ALWAYS_INLINE Frame* ThreadRecorder::begin(
    const at::RecordFunction* fn,
    const ScopeStart& opening,
    const std::atomic<Session*>& session) {
  const std::string_view name = opening.name;
  const Task task = currentTask();
  std::unique_lock lock(lock_);
  if (!isRecording(session)) [[unlikely]] {
    return nullptr;
  }

  Stack<Frame>& stack = nesting_.at(task.id);
  Frame* below = top(stack);
  const bool is_scope =
      fn == nullptr || fn->scope() == at::RecordScope::USER_SCOPE;
  Frame& frame =
      newFrame(is_scope ? FrameKind::Scope : FrameKind::Operator, below, task);
  if (fn != nullptr) {
    frame.is_held_by_torch.store(true, std::memory_order_relaxed);
    frame.record = fn;
  }
  frame.is_shown = is_scope || session_->ops;
  if (is_scope) {
    classifyScope(frame, opening, stack);
  } else if (const auto node = torch_private::autogradNodeOf(*fn, name)) {
    attributeNode(frame, *node, name);
  } else {
    frame.covers_parent = frame.is_shown;
    // A plain operator changes nothing that follow() looks at.
    frame.steers = frame.is_in_task || stack.nodes.empty() || gpu_mark_ != 0;
  }
  if (frame.is_shown) {
    lane_->prepare(
        frame.scope,
        frame.path,
        name,
        is_scope ? PathKind::Scope : PathKind::Operator,
        opening.args.data() != nullptr ? &opening.args : nullptr);
    if (!opening.module_class.empty()) {
      lane_->noteClass(frame.scope, opening.module_class);
    }
    frame.path = frame.scope.record.path;
    frame.scope.record.tid = thread_.tid;
    frame.scope.record.task = stack.number;
    if (is_scope && frame.attribution.stage != Stage::MayRerun) {
      frame.attribution.making = frame.path;
    }
  }

  const uint64_t now_ns = clock_.now();
  push(frame, stack, now_ns);
  if (frame.is_shown) {
    lane_->open(frame.scope, now_ns);
    if (frame.scope.site->mark != Mark::None) [[unlikely]] {
      beginMark(frame, name, opening.args, now_ns);
    }
    if (frame.tally != nullptr) {
      frame.tally->innermost.store(frame.path, std::memory_order_relaxed);
    }
  }
  if (frame.steers) {
    follow(task, &frame, now_ns);
  }
  if (followsTasks() && frame.is_shown &&
      traitsOf(frame.kind).is_handed_to_tasks) [[unlikely]] {
    share(frame);
    lock.unlock();
    // This needs no lock, since `shared` does not change until the frame ends.
    handOn(frame.shared);
    frame.is_handed_on = handedScope() == frame.shared.get();
  }
  return &frame;
}

Frame* ThreadRecorder::enter(
    const at::RecordFunction& fn,
    const std::atomic<Session*>& session) {
  ScopeStart opening{.name = fn.name()};
  if (fn.scope() == at::RecordScope::USER_SCOPE) {
    opening.args = argsOf(fn).value_or(std::string_view());
    opening.module_class = moduleClassOf(fn);
  }
  return begin(&fn, opening, session);
}

Frame* ThreadRecorder::enter(
    const ScopeStart& opening,
    const std::atomic<Session*>& session) {
  return begin(nullptr, opening, session);
}

// Records the frame's times, and returns whether it may be one of the slowest
// scopes. With `IsPlain`, the frame has no SharedScope and no idle time.
template <bool IsPlain>
C10_ALWAYS_INLINE bool ThreadRecorder::finish(Frame& frame, uint64_t now_ns) {
  const uint64_t wall_ns = now_ns - frame.startNs();
  const SharedScope::Times times = !IsPlain && frame.shared
      ? frame.shared->end(now_ns)
      : SharedScope::Times{.covered_ns = frame.covered.read(now_ns)};
  if (!frame.is_shown) {
    return false;
  }
  const uint64_t idle_ns =
      IsPlain ? 0 : std::min(times.idle_ns + frame.communication_ns, wall_ns);
  // A scope inside a node is charged as backward time, so it has no self time.
  const bool is_backward = frame.attribution.charged != kNotBackward &&
      frame.scope.site->kind != PathKind::Operator;
  const uint64_t self_ns =
      is_backward ? 0 : wall_ns - std::min(times.covered_ns, wall_ns);
  if (Tally* tally = frame.tally;
      tally && (IsPlain || frame.kind != FrameKind::Suspended)) {
    tally->addScope(frame.path, frame.startNs() + idle_ns, now_ns);
    tally->innermost.store(frame.scope.site->parent, std::memory_order_relaxed);
  }
  if (frame.mark != Mark::None) [[unlikely]] {
    endMark(frame, now_ns);
  }
  return lane_->close(frame.scope, now_ns, self_ns, idle_ns);
}

// Offers a scope to the list of the slowest. `record` is passed by value, since
// its frame may be reused once the lock is released.
C10_NOINLINE void ThreadRecorder::keep(
    recording::Record record,
    std::unique_lock<SpinLock>& lock) {
  const uint64_t session_number = session_number_;
  lock.unlock();
  withoutBlockingTheJob([&] {
    const std::scoped_lock again(lock_); // The lock keeps the session alive.
    if (session_number == session_number_) {
      session_->writer.slowest().offer(record);
    }
  });
}

// Does the work that needs the ending frame to be still on its stack.
C10_NOINLINE void ThreadRecorder::prepareToEnd(Frame& frame, uint64_t now_ns) {
  if (frame.kind == FrameKind::Node) {
    endNode(frame, now_ns);
  } else if (frame.kind == FrameKind::BackwardPass) {
    endBackwardPass(now_ns);
  } else if (frame.kind == FrameKind::Communication) {
    endCommunication(frame, now_ns);
  } else if (frame.kind == FrameKind::Suspended) {
    // A scope that ends without being resumed is still in the table.
    session_->suspended.take(frame.record);
  }
  const bool is_outermost =
      frame.stack != nullptr && frame.stack->nodes.front() == &frame;
  if (served_pass_ != -1 && is_outermost) {
    session_->engine_ns.fetch_add(
        now_ns - frame.startNs(), std::memory_order_relaxed);
  }
}

template <bool IsPlain>
C10_ALWAYS_INLINE void
ThreadRecorder::end(Frame* frame, Task task, std::unique_lock<SpinLock>& lock) {
  bool is_slow = false;
  SharedScope::Ptr with_proxy;
  if (frame->session_number == session_number_) [[likely]] {
    const uint64_t now_ns = clock_.now();
    if (traitsOf(frame->kind).has_work_at_end || served_pass_ != -1) {
      prepareToEnd(*frame, now_ns);
      if (!IsPlain && frame->kind == FrameKind::Suspended) {
        with_proxy = frame->shared;
      }
    }
    const Stack<Frame>* stack = frame->stack;
    const bool was_running = stack != nullptr && timeline_;
    const bool is_at_home = was_running && stack->key == task.id &&
        thread_pointer_ == __builtin_thread_pointer();
    if (was_running && !is_at_home && stack->nodes.back() == frame) {
      // The frame ends on another thread or task than its own, so there is no
      // telling which of its own thread's nodes were made before this moment.
      timeline_->disownLatest();
    }
    nesting_.remove(frame);
    // topWhileFollowing may have taken the frame off this thread's stack while
    // another context ran.
    const bool was_set_aside = !IsPlain && frame->is_handed_on &&
        stack == nullptr && timeline_ &&
        thread_pointer_ == __builtin_thread_pointer();
    if ((is_at_home && frame->steers) || was_set_aside) {
      follow(task, nesting_.top(task.id), now_ns);
    }
    if (frame->parent != nullptr && frame->covers_parent) {
      frame->parent->uncover(now_ns);
    }
    is_slow = finish<IsPlain>(*frame, now_ns);
  } else if (
      gpu_mark_ != 0 && !timeline_ &&
      thread_pointer_ == __builtin_thread_pointer()) {
    markGpuWork(nullptr);
  }
  if (frame->parent != nullptr) {
    drop(frame->parent);
  }
  drop(frame);
  if (is_slow) [[unlikely]] {
    keep(frame->scope.record, lock);
  }
  if (with_proxy) [[unlikely]] {
    lock = {};
    dismissProxyOf(*with_proxy);
  }
}

void ThreadRecorder::exit(Frame* frame) {
  const Task task = frame->is_in_task ? currentTask() : Task();
  std::unique_lock lock(lock_);
  if (!frame->shared && frame->communication_ns == 0) [[likely]] {
    end<true>(frame, task, lock);
  } else {
    end<false>(frame, task, lock);
  }
}

} // namespace recscope::observers
