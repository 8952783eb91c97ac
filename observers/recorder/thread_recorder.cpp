#include "observers/recorder/thread_recorder.h"

#include <c10/core/GradMode.h>

#include "classes/torch_private.h"
#include "observers/gpu/cupti.h"
#include "observers/gpu/gpu_mark.h"
#include "observers/record_fields.h"
#include "recording/write/lane_inline.h"

namespace recscope::observers {

using recording::kRootPath;
using recording::Mark;
using recording::PathKind;

constexpr Attribution kOutside;

void ThreadRecorder::adopt() {
  const std::scoped_lock lock(lock_);
  thread_pointer_ = __builtin_thread_pointer();
  thread_ = Thread::current();
  torch_thread_id_ = at::RecordFunction::currentThreadId();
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
  nesting_.clear();
  charged_ = kNotBackward;
}

void ThreadRecorder::trim() {
  const std::scoped_lock lock(lock_);
  if (lane_) {
    lane_->trim();
  }
}

C10_NOINLINE void ThreadRecorder::closeGaps(Stack<Frame>& stack) {
  stack.has_gap = false;
  PathId path = kRootPath;
  for (Frame* frame : stack.nodes) {
    path = frame->is_shown ? lane_->pathUnder(path, *frame->scope.site) : path;
    frame->path = path;
  }
}

void ThreadRecorder::leaveSession() {
  const std::scoped_lock lock(lock_);
  session_ = nullptr;
  ++session_number_;
  nesting_.clear();
  lane_.reset();
  timeline_.reset();
  charged_ = kNotBackward;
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

inline Frame* ThreadRecorder::newFrame() {
  // The first is nearly always free.
  for (Frame** link = &free_frames_; *link != nullptr;
       link = &(*link)->next_free) {
    if (!(*link)->is_held_by_torch.load(std::memory_order_acquire)) {
      return std::exchange(*link, (*link)->next_free);
    }
  }
  return new Frame(this);
}

inline void ThreadRecorder::drop(Frame* frame) {
  if (--frame->references == 0) {
    frame->next_free = std::exchange(free_frames_, frame);
  }
}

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

C10_NOINLINE void ThreadRecorder::attributeRerun(
    Attribution& attribution,
    std::string_view name) {
  if (c10::GradMode::is_enabled()) {
    // Both the rerun and its nodes belong to the scope that first ran it.
    attribution.making = session_->writer.paths()
                             .findAtOrAbove(attribution.making, name)
                             .value_or(attribution.making);
    attribution.charged = attribution.making;
  }
}

C10_NOINLINE void ThreadRecorder::attributeNode(
    Attribution& attribution,
    const torch_private::AutogradNode& node) {
  if (node_ != node) {
    node_ = node;
    node_origin_ = originOf(node);
  }
  const PathId origin = node_origin_.path;
  attribution.charged = origin;
  // With create_graph, backward is a forward pass of the scope around it.
  attribution.may_recompute = !c10::GradMode::is_enabled();
  if (attribution.may_recompute || attribution.making == kRootPath) {
    attribution.making = origin;
  }
}

// Ends the stretch of backward time that is running, if any, and begins the
// next.
C10_NOINLINE void
ThreadRecorder::charge(int32_t path, Tally* tally, uint64_t now_ns) {
  if (charged_ != kNotBackward) {
    session_->steps.addBackward(
        charged_tally_,
        static_cast<PathId>(charged_),
        charged_since_ns_,
        now_ns);
    lane_->addBackward(
        {.start_ns = charged_since_ns_,
         .end_ns = now_ns,
         .tid = thread_.tid,
         .path = static_cast<PathId>(charged_),
         .args_bytes = sizeof(recording::Link),
         .type = recording::RecordType::Backward},
        charged_moment_);
  }
  charged_ = path;
  charged_tally_ = tally;
  charged_since_ns_ = now_ns;
  if (node_origin_.moment.ns == Origin::kNow) {
    node_origin_.moment.ns = now_ns;
  }
  charged_moment_ = std::cmp_equal(path, node_origin_.path)
      ? node_origin_.moment
      : recording::Link{};
}

// Outside any scope there is no mark, so that none is left behind for
// torch.profiler to stumble on.
C10_NOINLINE void ThreadRecorder::markGpuWork(const Frame* innermost) {
  const uint8_t collection = innermost != nullptr
      ? session_->gpu_collection.load(std::memory_order_acquire)
      : 0;
  uint64_t mark = 0;
  if (collection != 0) {
    const int32_t charged = innermost->attribution.charged;
    const bool is_backward = charged != kNotBackward;
    // No scope made a leaf's node, but its hooks may have labels, as DDP's do.
    const bool is_labelled_hook = std::cmp_equal(charged, kRootPath) &&
        innermost->is_shown &&
        innermost->scope.site->kind != PathKind::Operator;
    mark = std::bit_cast<uint64_t>(GpuMark{
        .tid = thread_.tid,
        .path = is_backward && !is_labelled_hook ? static_cast<PathId>(charged)
                                                 : innermost->path,
        .is_backward = static_cast<uint8_t>(is_backward),
        .collection = collection});
  }
  if (std::exchange(gpu_mark_, mark) != mark) {
    cupti::setExternalId(mark);
  }
}

void ThreadRecorder::updateGpuMark() {
  const Task task = currentTask();
  const std::scoped_lock lock(lock_);
  markGpuWork(timeline_ ? nesting_.top(task.id) : nullptr);
}

// Called on the owning thread whenever its innermost frame may have changed.
C10_ALWAYS_INLINE void
ThreadRecorder::follow(Task task, const Frame* innermost, uint64_t now_ns) {
  if (task != last_task_) [[unlikely]] {
    // Tasks switch unseen, so the nodes since the last event could be either's.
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

// `op` is null for a scope.
C10_ALWAYS_INLINE void ThreadRecorder::attribute(
    Frame& frame,
    const at::RecordFunction* op,
    std::string_view name) {
  if (op != nullptr) {
    if (const auto node = torch_private::autogradNodeOf(*op, name)) {
      attributeNode(frame.attribution, *node);
    }
  } else if (frame.attribution.may_recompute) [[unlikely]] {
    attributeRerun(frame.attribution, name);
  } else {
    frame.attribution.making = frame.path;
  }
}

C10_ALWAYS_INLINE void
ThreadRecorder::open(Frame& frame, std::string_view args, uint64_t now_ns) {
  lane_->open(frame.scope, now_ns);
  if (frame.scope.site->mark != Mark::None) [[unlikely]] {
    beginMark(frame, args, now_ns);
  }
  if (frame.tally != nullptr) {
    frame.tally->innermost.store(frame.path, std::memory_order_relaxed);
  }
}

C10_ALWAYS_INLINE Frame* ThreadRecorder::begin(
    const at::RecordFunction* fn,
    const Opening& opening,
    const std::atomic<Session*>& session) {
  const std::string_view name = opening.name;
  const Task task = currentTask();
  const std::scoped_lock lock(lock_);
  if (!isRecording(session)) [[unlikely]] {
    return nullptr;
  }

  Stack<Frame>& stack = nesting_.at(task.id);
  if (stack.has_gap) [[unlikely]] {
    closeGaps(stack);
  }
  Frame* below = stack.nodes.empty() ? nullptr : stack.nodes.back();
  const bool is_scope =
      fn == nullptr || fn->scope() == at::RecordScope::USER_SCOPE;
  Frame& frame = *newFrame();
  frame.is_held_by_torch.store(fn != nullptr, std::memory_order_relaxed);
  frame.session_number = session_number_;
  frame.record = fn != nullptr ? static_cast<const void*>(fn) : &frame;
  frame.is_shown = is_scope || session_->ops;
  frame.is_in_task = task.id != nullptr;
  frame.references = 1;
  frame.open_children = 0;
  frame.covered_ns = 0;
  frame.parent = below == nullptr || below->is_shown ? below : below->parent;
  frame.path = below != nullptr ? below->path : kRootPath;
  frame.tally = below != nullptr && below->tally != nullptr
      ? below->tally
      : session_->steps.tallyOf(thread_.tid);
  frame.mark = Mark::None;
  // Field by field: they may just have been stored so, and a wider load stalls.
  const Attribution& inherited =
      below != nullptr ? below->attribution : kOutside;
  frame.attribution.making = inherited.making;
  frame.attribution.charged = inherited.charged;
  frame.attribution.may_recompute = inherited.may_recompute;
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
  }
  attribute(frame, is_scope ? nullptr : fn, name);
  Nesting<Frame>::push(stack, &frame);

  const uint64_t now_ns = clock_.now();
  if (frame.parent != nullptr) {
    ++frame.parent->references;
    if (frame.is_shown && frame.parent->open_children++ == 0) {
      frame.parent->covered_since_ns = now_ns;
    }
  }
  if (frame.is_shown) {
    open(frame, opening.args, now_ns);
  }
  // A plain operator changes nothing that follow() looks at.
  frame.steers = is_scope || frame.is_in_task || below == nullptr ||
      frame.attribution != inherited || gpu_mark_ != 0;
  if (frame.steers) {
    follow(task, &frame, now_ns);
  }
  return &frame;
}

Frame* ThreadRecorder::enter(
    const at::RecordFunction& fn,
    const std::atomic<Session*>& session) {
  Opening opening{.name = fn.name()};
  if (fn.scope() == at::RecordScope::USER_SCOPE) {
    opening.args = argsOf(fn).value_or(std::string_view());
    opening.module_class = moduleClassOf(fn);
  }
  return begin(&fn, opening, session);
}

Frame* ThreadRecorder::enter(
    const Opening& opening,
    const std::atomic<Session*>& session) {
  return begin(nullptr, opening, session);
}

// Returns whether to keep it as one of the slowest.
C10_ALWAYS_INLINE bool ThreadRecorder::finish(Frame& frame, uint64_t now_ns) {
  if (frame.parent != nullptr && --frame.parent->open_children == 0) {
    frame.parent->covered_ns += now_ns - frame.parent->covered_since_ns;
  }
  const uint64_t covered_ns = frame.covered_ns +
      (frame.open_children != 0 ? now_ns - frame.covered_since_ns : 0);
  if (Tally* tally = frame.tally) {
    tally->addScope(frame.path, frame.scope.record.start_ns, now_ns);
    tally->innermost.store(frame.scope.site->parent, std::memory_order_relaxed);
  }
  if (frame.mark != Mark::None) [[unlikely]] {
    endMark(frame, now_ns);
  }
  return lane_->close(
      frame.scope, now_ns, now_ns - frame.scope.record.start_ns - covered_ns);
}

// The record is a copy, since its frame may be in use again.
C10_NOINLINE void ThreadRecorder::keep(
    recording::Record record,
    std::unique_lock<SpinLock>& lock) {
  const uint64_t session_number = session_number_;
  lock.unlock();
  withoutBlockingTheJob([&] {
    const std::scoped_lock again(lock_); // Which keeps the session alive.
    if (session_number == session_number_) {
      session_->writer.slowest().offer(record);
    }
  });
}

void ThreadRecorder::exit(Frame* frame) {
  const Task task = frame->is_in_task ? currentTask() : Task();
  std::unique_lock lock(lock_);
  bool is_slow = false;
  if (frame->session_number == session_number_) [[likely]] {
    const uint64_t now_ns = clock_.now();
    const Stack<Frame>* stack = frame->stack;
    const bool was_running =
        stack != nullptr && !stack->is_suspended && timeline_;
    const bool is_at_home = was_running && stack->key == task.id &&
        thread_pointer_ == __builtin_thread_pointer();
    if (was_running && !is_at_home && stack->nodes.back() == frame) {
      // There is no telling which of its thread's nodes came before this
      // moment.
      timeline_->disownLatest();
    }
    nesting_.remove(frame);
    if (is_at_home && frame->steers) {
      follow(task, nesting_.top(task.id), now_ns);
    }
    is_slow = frame->is_shown && finish(*frame, now_ns);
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
}

void ThreadRecorder::apply(const void* record, Move move) {
  const Task task = currentTask();
  const std::scoped_lock lock(lock_);
  if (timeline_) {
    nesting_.apply(record, move, task.id);
    follow(task, nesting_.top(task.id), clock_.now());
  }
}

} // namespace recscope::observers
