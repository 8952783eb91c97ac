#pragma once

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>

#include <memory>

#include "classes/scope_start.h"
#include "classes/torch_private.h"
#include "observers/memory/tracker.h"
#include "observers/recorder/frame.h"
#include "observers/spin_lock.h"
#include "recording/format/clock.h"

namespace recscope::observers {

/// Turns one thread's RecordFunctions into a recording. It is handed to another
/// thread once its own has exited, and never freed, because frames may end
/// anywhere and at any time.
class alignas(64) ThreadRecorder {
 public:
  /// Binds this recorder to the calling thread, until release is called.
  void adopt();
  void release();

  /// Gives back the space in the file that an idle recorder keeps for the next
  /// thread to adopt it.
  void trim();

  /// Begins a frame for `fn`, or returns null if there is no session. `session`
  /// is read under this recorder's lock.
  Frame* enter(
      const at::RecordFunction& fn,
      const std::atomic<Session*>& session);

  /// The same for a user scope that has no RecordFunction.
  Frame* enter(const ScopeStart& opening, const std::atomic<Session*>& session);

  /// The same for work that has no row. `origin` is for FrameKind::Rerun.
  Frame* enterHiddenFrame(
      FrameKind kind,
      uint64_t origin,
      const std::atomic<Session*>& session);

  /// Returns the session and the path to which new autograd nodes belong,
  /// packed into one number for a checkpoint's later rerun. It is 0 with no
  /// session.
  uint64_t origin(const std::atomic<Session*>& session);

  /// Ends `frame`. Any thread may call it.
  void exit(Frame* frame);

  // Only the recorder's own thread calls these three. See classes/context.h.
  void
  apply(const void* record, Move move, const std::atomic<Session*>& session);
  void passLabelPoint(int64_t label_point);
  void goBackToLabelPoint(int64_t label_point, bool is_rerun);

  /// Calls `action(steps, tally, thread, now)` if there is a session. `tally`
  /// is that of the innermost scope, or null. Call it on the recorder's own
  /// thread.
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

  /// Says where the recorder's own thread is. That thread calls it as it
  /// allocates a tensor. `locator` may be null.
  memory::Whereabouts locate(
      const std::atomic<Session*>& session,
      const RecscopeLocator* locator);

  /// Identifies the optimizer that has just stepped on this thread, or is 0.
  std::atomic<uint64_t> optimizer{0};

  /// Brings the thread's GpuMark up to date. Call it on the recorder's own
  /// thread, after GPU collection or a backward pass has begun or ended.
  void updateGpuMark();

  /// Returns once the recorder no longer uses its session. Any thread may call
  /// it.
  void leaveSession();

  /// Set in a forked child, where this is a stale copy whose lock may be held.
  bool is_abandoned = false;

 private:
  // What the kernels and the tensors of this moment are charged to.
  struct Cause {
    PathId path;
    bool is_backward;
  };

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

  // thread_recorder.cpp and thread_recorder_inline.h: frames and scopes.
  void join(Session* session);
  void forgetOpenFrames();
  Frame* top(Stack<Frame>& stack);
  Frame& newFrame(FrameKind kind, Frame* below, Task task);
  static void push(Frame& frame, Stack<Frame>& stack, uint64_t now_ns);
  void drop(Frame* frame);
  void closeGaps(Stack<Frame>& stack);
  void classifyScope(
      Frame& frame,
      const ScopeStart& opening,
      const Stack<Frame>& stack);
  Frame* begin(
      const at::RecordFunction* fn,
      const ScopeStart& opening,
      const std::atomic<Session*>& session);
  void follow(Task task, const Frame* innermost, uint64_t now_ns);
  void prepareToEnd(Frame& frame, uint64_t now_ns);
  template <bool IsPlain>
  void end(Frame* frame, Task task, std::unique_lock<SpinLock>& lock);
  template <bool IsPlain>
  bool finish(Frame& frame, uint64_t now_ns);
  void keep(recording::Record record, std::unique_lock<SpinLock>& lock);

  // thread_marks.cpp: steps, phases and communication.
  void beginMark(
      Frame& frame,
      std::string_view name,
      std::string_view args,
      uint64_t now_ns);
  void endMark(Frame& frame, uint64_t now_ns);
  static void beginCommunication(Frame& frame, const Stack<Frame>& stack);
  static void endCommunication(const Frame& frame, uint64_t now_ns);

  // thread_backward.cpp: backward time, and the marks of GPU work.
  Origin originOf(const torch_private::AutogradNode& node);
  void attributeNode(
      Frame& frame,
      const torch_private::AutogradNode& node,
      std::string_view name);
  void attributeScopeInBackward(Frame& frame, std::string_view name);
  std::optional<PathId> guessFirstRun(
      const Frame& frame,
      std::string_view name);
  void charge(Account account, Tally* tally, uint64_t now_ns);
  void endNode(const Frame& frame, uint64_t now_ns);
  void endBackwardPass(uint64_t now_ns);
  Cause causeOfWork(const Frame* innermost) const;
  void markGpuWork(const Frame* innermost);

  // thread_proxies.cpp: generators and followed tasks.
  Frame* topWhileFollowing(Stack<Frame>& stack);
  PathId making(Task task);
  Frame& newProxy(SharedScope::Ptr scope, Frame* below);
  void share(Frame& frame);
  static SharedScope::Ptr sharedAround(const Frame& frame);
  void takeOffStack(Frame& frame, uint64_t now_ns);
  SharedScope::Ptr suspend(std::span<Frame*> open, uint64_t now_ns);
  SharedScope::Ptr resume(const void* record, Task task, uint64_t now_ns);
  static void dismissProxyOf(const SharedScope& scope);

  SpinLock lock_; // Guards the other fields, and the frames.
  Session* session_ = nullptr;
  uint64_t session_number_ = 0; // A frame with an older number is stale.
  std::unique_ptr<recording::Lane> lane_;
  recording::Clock clock_{false};
  Nesting<Frame> nesting_;
  Frame* free_frames_ = nullptr;

  const void* thread_pointer_ = nullptr;
  Thread thread_;
  uint64_t torch_thread_id_ = 0;
  std::shared_ptr<Timeline> timeline_;
  Task last_task_;
  std::vector<Frame*> proxies_; // The proxy frames that are on a stack.

  // The interval of backward time that is being charged now.
  Account charged_ = kNotBackward;
  uint64_t charged_since_ns_ = 0;
  uint64_t charged_since_engine_ns_ = 0; // Session::engine_ns at that moment.
  Tally* charged_tally_ = nullptr;
  recording::Link charged_moment_{};
  // How many backward passes this thread has begun and is still inside.
  uint32_t backward_passes_ = 0;
  // The backward pass, begun by another thread, for which this thread last ran
  // a node, or -1.
  int served_pass_ = -1;
  // The path that the last node to end was charged to.
  PathId ended_node_path_ = recording::kRootPath;
  // The last node to begin, and its origin. They are cached because each node
  // is seen twice in a row when operators are recorded.
  std::optional<torch_private::AutogradNode> node_;
  Origin node_origin_;
  uint64_t gpu_mark_ = 0; // The GpuMark that CUPTI has for this thread.
};

} // namespace recscope::observers
