#pragma once

#include <ATen/record_function.h>

#include <new>

#include "observers/nesting.h"
#include "observers/session.h"

namespace recscope::observers {

class ThreadRecorder;

/// What backward time is charged to: a path, with kRerun added if the time is
/// spent running a checkpoint's forward pass again.
using Account = int32_t;
constexpr Account kNotBackward = -1;
constexpr Account kRerun = 1 << 16;
constexpr Account kUnattributed = recording::kRootPath;

enum class Stage : uint8_t {
  Forward,
  Backward,
  /// Inside an autograd node that began with grad mode off. A scope that begins
  /// there with grad mode on may be running a forward pass again.
  MayRerun,
  /// Inside a checkpoint's rerun. Scopes are not recorded a second time, and
  /// their time is charged to the paths of the first run.
  Rerun,
};

/// Where backward time goes while a frame is innermost.
struct Attribution {
  /// The path to which the autograd nodes that are made now belong.
  PathId making = recording::kRootPath;
  Stage stage = Stage::Forward;
  /// The account that the passing time is charged to.
  Account charged = kNotBackward;

  bool operator==(const Attribution&) const = default;
};

inline Attribution rerunOf(PathId path) {
  return {.making = path, .stage = Stage::Rerun, .charged = path + kRerun};
}

enum class FrameKind : uint8_t {
  Scope,
  Module, // A scope that is a module's call.
  Operator,
  /// A thread pool's job. Its time stays in the self time of the scope that
  /// submitted it.
  HandedWork,
  Node,
  Collection, // A garbage collection.
  Rerun, // The rerun of a checkpoint that has no autograd node of its own.
  BackwardPass,
  Communication,
  /// A scope that has been suspended. It is on no stack, even while it runs.
  Suspended,
  /// Stands in for a scope that is suspended or lies in another context, so
  /// that scopes can be opened inside it.
  Proxy,
};

struct KindTraits {
  /// Whether a task or a thread pool's job that is started inside the frame
  /// becomes its child.
  bool is_handed_to_tasks = false;
  /// Whether ThreadRecorder::prepareToEnd has work to do for the frame.
  bool has_work_at_end = false;
};

constexpr KindTraits traitsOf(FrameKind kind) {
  switch (kind) {
    case FrameKind::Scope:
    case FrameKind::Module:
      return {.is_handed_to_tasks = true};
    case FrameKind::Node:
    case FrameKind::BackwardPass:
    // Communication is not handed to tasks, as it may hold PyTorch's locks.
    case FrameKind::Communication:
    case FrameKind::Suspended:
      return {.has_work_at_end = true};
    case FrameKind::Operator:
    case FrameKind::HandedWork:
    case FrameKind::Collection:
    case FrameKind::Rerun:
    case FrameKind::Proxy:
      break;
  }
  return {};
}

/// One entry of a thread's stack, such as a scope, an operator or an autograd
/// node. Frames are recycled. Each belongs to the ThreadRecorder that made it,
/// whose lock guards it.
struct alignas(64) Frame final : at::ObserverContext {
  explicit Frame(ThreadRecorder* owner) : owner(owner) {}

  /// LibTorch deletes the context some time after the scope has ended, on any
  /// thread. Deleting frees nothing, and only lets the frame be recycled.
  static void operator delete(Frame* frame, std::destroying_delete_t /*tag*/) {
    frame->is_held_by_torch.store(false, std::memory_order_release);
  }

  /// The time between cover and uncover is left out of the frame's self time.
  void cover(uint64_t now_ns) {
    shared ? shared->cover(now_ns) : covered.begin(now_ns);
  }

  void uncover(uint64_t now_ns) {
    shared ? shared->uncover(now_ns) : covered.end(now_ns);
  }

  uint64_t startNs() const {
    return scope.record.start_ns;
  }

  ThreadRecorder* owner;
  std::atomic<bool> is_held_by_torch{false};
  uint64_t session_number = 0;
  const void* record = nullptr;
  Stack<Frame>* stack = nullptr;
  Frame* next_free = nullptr;

  FrameKind kind = FrameKind::Scope;
  // A frame that is not shown has no row. Unless it is a proxy, its children
  // are children of `parent`.
  bool is_shown = false;
  bool covers_parent = false;
  bool is_in_task = false;
  // The frame was given to handOn, and its context holds it as the innermost
  // scope.
  bool is_handed_on = false;
  // Whether the frame's attribution may differ from that of the frame below, so
  // that ThreadRecorder::follow must run when it begins and ends.
  bool steers = false;
  // The step, phase or collective that the frame has begun, if any.
  recording::Mark mark = recording::Mark::None;
  PathId path = recording::kRootPath;
  // One reference while the frame is open, and one for each open child.
  uint32_t references = 0;
  Frame* parent = nullptr;
  Attribution attribution;
  recording::Opened scope;

  // The time in children. If `shared` is set, that keeps this time instead.
  BusyClock covered;
  SharedScope::Ptr shared;
  // Time in communication, which is left out of both self time and total time.
  uint64_t communication_ns = 0;

  Tally* tally = nullptr; // The tally of the step that the frame is in.
  uint64_t phase_token = 0;
};

} // namespace recscope::observers
