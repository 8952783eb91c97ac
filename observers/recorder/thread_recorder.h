#pragma once

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>

#include <memory>
#include <new>

#include "classes/opening.h"
#include "classes/torch_private.h"
#include "observers/nesting.h"
#include "observers/session.h"
#include "observers/spin_lock.h"
#include "recording/format/clock.h"

namespace recscope::observers {

class ThreadRecorder;

constexpr int32_t kNotBackward = -1;

/// Where backward time goes while a frame is innermost.
struct Attribution {
  /// The path of the autograd nodes that are made now.
  PathId making = recording::kRootPath;
  /// The path that is charged for the time that passes, if this is backward.
  int32_t charged = kNotBackward;
  /// Inside a node that began without grad mode, a scope that has it is a
  /// checkpoint running its forward pass again.
  bool may_recompute = false;

  bool operator==(const Attribution&) const = default;
};

/// A scope, an operator or an autograd node in progress. Frames are recycled,
/// and belong to the ThreadRecorder that made them, under its lock.
struct alignas(64) Frame final : at::ObserverContext {
  explicit Frame(ThreadRecorder* owner) : owner(owner) {}

  /// LibTorch deletes the context some time after the scope has ended, on any
  /// thread. That only lets the frame be recycled.
  static void operator delete(Frame* frame, std::destroying_delete_t /*tag*/) {
    frame->is_held_by_torch.store(false, std::memory_order_release);
  }

  ThreadRecorder* owner;
  std::atomic<bool> is_held_by_torch{false};
  uint64_t session_number = 0;
  const void* record = nullptr;
  Stack<Frame>* stack = nullptr;
  Frame* next_free = nullptr;

  // A frame that is not shown only steers attribution. Its children are then
  // children of `parent`, which is the nearest frame that is shown.
  bool is_shown = false;
  bool is_in_task = false;
  PathId path = recording::kRootPath;
  Frame* parent = nullptr;
  recording::Opened scope;

  // One for being open and one for each open child.
  uint32_t references = 0;
  // Time under at least one child, up to covered_since_ns.
  uint64_t covered_ns = 0;
  uint64_t covered_since_ns = 0;
  uint32_t open_children = 0;

  Tally* tally = nullptr; // Of the step that it is in.
  recording::Mark mark = recording::Mark::None; // What it has begun.
  uint64_t phase_token = 0;

  Attribution attribution;
  // Its attribution may differ from that of the frame below.
  bool steers = false;
};

/// Turns one thread's RecordFunctions into a recording. It is handed to another
/// thread once its own has exited, and never freed, because frames may end
/// anywhere and at any time.
class alignas(64) ThreadRecorder {
 public:
  /// Binds it to the calling thread.
  void adopt();
  void release();

  /// Gives back what it holds in the file for the thread that adopts it next.
  void trim();

  /// Null if there is no session. `session` is read under this one's lock.
  Frame* enter(
      const at::RecordFunction& fn,
      const std::atomic<Session*>& session);

  /// The same for a user scope that has no RecordFunction.
  Frame* enter(const Opening& opening, const std::atomic<Session*>& session);

  /// From any thread.
  void exit(Frame* frame);

  void apply(const void* record, Move move);

  /// Calls `action(steps, tally, thread, now)` on its own thread, if there is a
  /// session. `tally` is that of the innermost scope, or null.
  template <typename Action>
  void withSteps(const std::atomic<Session*>& session, Action action) {
    const Task task = currentTask();
    const std::scoped_lock lock(lock_);
    if (isRecording(session)) {
      const Frame* innermost = nesting_.top(task.id);
      action(
          session_->steps,
          innermost != nullptr ? innermost->tally : nullptr,
          thread_,
          momentAt(clock_.now()));
    }
  }

  /// Identifies the optimizer that has just stepped on this thread, or is 0.
  std::atomic<uint64_t> optimizer{0};

  /// On its own thread, once GPU collection has begun or ended.
  void updateGpuMark();

  /// Returns once this has let go of its session. From any thread.
  void leaveSession();

  /// Set in a forked child, where this is a stale copy whose lock may be held.
  bool is_abandoned = false;

 private:
  bool isRecording(const std::atomic<Session*>& session) {
    if (!timeline_) [[unlikely]] {
      Session* current = session.load(std::memory_order_acquire);
      if (current == nullptr) {
        return false;
      }
      join(current);
    }
    return !session_->isStoppedByMain();
  }

  static Moment momentAt(uint64_t now_ns) {
    return {.ns = now_ns, .next_node = at::sequence_number::peek()};
  }

  void join(Session* session);
  void open(Frame& frame, std::string_view args, uint64_t now_ns);
  void beginMark(Frame& frame, std::string_view args, uint64_t now_ns);
  void endMark(Frame& frame, uint64_t now_ns);
  Frame* newFrame();
  void closeGaps(Stack<Frame>& stack);
  void drop(Frame* frame);
  Frame* begin(
      const at::RecordFunction* fn,
      const Opening& opening,
      const std::atomic<Session*>& session);
  void keep(recording::Record record, std::unique_lock<SpinLock>& lock);
  void attributeRerun(Attribution& attribution, std::string_view name);
  void
  attribute(Frame& frame, const at::RecordFunction* op, std::string_view name);
  void attributeNode(
      Attribution& attribution,
      const torch_private::AutogradNode& node);
  Origin originOf(const torch_private::AutogradNode& node);
  void charge(int32_t path, Tally* tally, uint64_t now_ns);
  void follow(Task task, const Frame* innermost, uint64_t now_ns);
  void markGpuWork(const Frame* innermost);
  bool finish(Frame& frame, uint64_t now_ns);

  SpinLock lock_; // Guards all of this, and the frames.
  Session* session_ = nullptr;
  uint64_t session_number_ = 0; // Counts joins, which makes older frames stale.
  std::unique_ptr<recording::Lane> lane_;
  recording::Clock clock_{false};
  Nesting<Frame> nesting_;
  Frame* free_frames_ = nullptr;

  const void* thread_pointer_ = nullptr;
  Thread thread_;
  uint64_t torch_thread_id_ = 0;
  std::shared_ptr<Timeline> timeline_;
  Task last_task_;
  int32_t charged_ = kNotBackward;
  uint64_t charged_since_ns_ = 0;
  Tally* charged_tally_ = nullptr;
  recording::Link charged_moment_{};
  // The last node to begin. With operators, each is met twice in a row.
  std::optional<torch_private::AutogradNode> node_;
  Origin node_origin_;
  uint64_t gpu_mark_ = 0; // What CUPTI has for this thread.
};

} // namespace recscope::observers
