#pragma once

#include <ATen/record_function.h>

#include <new>

#include "observers/nesting.h"
#include "observers/session.h"

namespace recscope::observers {

class ThreadRecorder;

/// A path, with kRerun added if the time is a checkpoint's rerun.
using Account = int32_t;
constexpr Account kNotBackward = -1;
constexpr Account kRerun = 1 << 16;
constexpr Account kUnattributed = recording::kRootPath;

enum class Stage : uint8_t {
  Forward,
  Backward,
  /// In a node that began without grad mode. A scope that has it there may be
  /// running a forward pass again.
  MayRerun,
  /// Scopes are not recorded again, and stand for those of the first run.
  Rerun,
};

/// Where backward time goes while a frame is innermost.
struct Attribution {
  /// The path of the autograd nodes that are made now.
  PathId making = recording::kRootPath;
  Stage stage = Stage::Forward;
  /// What is charged for the time that passes.
  Account charged = kNotBackward;

  bool operator==(const Attribution&) const = default;
};

inline Attribution rerunOf(PathId path) {
  return {.making = path, .stage = Stage::Rerun, .charged = path + kRerun};
}

enum class Role : uint8_t {
  Scope,
  Module, // A scope that is a module's call.
  Operator,
  /// A job of a thread pool's, which the scope that handed it over includes.
  HandedWork,
  Node,
  Collection, // Of garbage.
  Rerun, // Of a checkpoint that is no node of its own.
  BackwardPass,
  Communication,
  /// A scope that has been suspended. It is on no stack, even while it runs.
  Suspended,
  /// Stands in for a scope that is suspended or lies in another context, so
  /// that scopes can be opened inside it.
  Proxy,
};

struct RoleTraits {
  /// A task or a thread pool's job that is started inside it lies under it.
  bool is_handed_to_tasks = false;
  /// ThreadRecorder::prepareToEnd has something to do for it.
  bool has_work_at_end = false;
};

constexpr RoleTraits traitsOf(Role role) {
  switch (role) {
    case Role::Scope:
    case Role::Module:
      return {.is_handed_to_tasks = true};
    case Role::Node:
    case Role::BackwardPass:
    case Role::Communication: // It may hold locks of PyTorch's.
    case Role::Suspended:
      return {.has_work_at_end = true};
    case Role::Operator:
    case Role::HandedWork:
    case Role::Collection:
    case Role::Rerun:
    case Role::Proxy:
      break;
  }
  return {};
}

/// Something that a thread is inside. Frames are recycled, and belong to the
/// ThreadRecorder that made them, under its lock.
struct alignas(64) Frame final : at::ObserverContext {
  explicit Frame(ThreadRecorder* owner) : owner(owner) {}

  /// LibTorch deletes the context some time after the scope has ended, on any
  /// thread. That only lets the frame be recycled.
  static void operator delete(Frame* frame, std::destroying_delete_t /*tag*/) {
    frame->is_held_by_torch.store(false, std::memory_order_release);
  }

  /// Between these two, the time is not its own.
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

  Role role = Role::Scope;
  // A frame that is not shown has no row. Unless it is a proxy, its children
  // are children of `parent`.
  bool is_shown = false;
  bool covers_parent = false;
  bool is_in_task = false;
  bool is_handed_on = false; // Its context has it as the innermost scope.
  // Its attribution may differ from that of the frame below.
  bool steers = false;
  recording::Mark mark = recording::Mark::None; // What it has begun.
  PathId path = recording::kRootPath;
  // One for being open and one for each open child.
  uint32_t references = 0;
  Frame* parent = nullptr;
  Attribution attribution;
  recording::Opened scope;

  BusyClock covered; // `shared` has it instead, if there is one.
  SharedScope::Ptr shared;
  uint64_t communication_ns = 0; // Not even in its total.

  Tally* tally = nullptr; // Of the step that it is in.
  uint64_t phase_token = 0;
};

} // namespace recscope::observers
