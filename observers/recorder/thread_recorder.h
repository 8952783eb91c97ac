#pragma once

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

  /// On its own thread, once GPU collection has begun or ended.
  void updateGpuMark();

  /// Returns once this has let go of its session. From any thread.
  void leaveSession();

  /// Set in a forked child, where this is a stale copy whose lock may be held.
  bool is_abandoned = false;

 private:
  void join(Session* session);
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
  void charge(int32_t path, uint64_t now_ns);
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
  uint32_t tid_ = 0;
  uint64_t torch_thread_id_ = 0;
  std::shared_ptr<Timeline> timeline_;
  Task last_task_;
  int32_t charged_ = kNotBackward;
  uint64_t charged_since_ns_ = 0;
  recording::Link charged_moment_{};
  // The last node to begin. With operators, each is met twice in a row.
  std::optional<torch_private::AutogradNode> node_;
  Origin node_origin_;
  uint64_t gpu_mark_ = 0; // What CUPTI has for this thread.
};

} // namespace recscope::observers
