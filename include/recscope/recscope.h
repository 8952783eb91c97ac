// The C++ interface of recscope. Link against librecscope.so.
#pragma once

#include <c10/util/ArrayRef.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#define RECSCOPE_API __attribute__((visibility("default")))

namespace c10 {
struct IValue;
} // namespace c10

namespace recscope {

enum class Move : uint8_t; // Private.

/// A named stretch of work, from construction until end() or destruction:
///
///   recscope::Scope scope("decode");
///
/// It is a user scope of at::RecordFunction, so torch.profiler and every other
/// RecordFunction observer see it. Scopes may end in any order, on any thread,
/// and after the profiler that saw them begin has stopped. Like any value, one
/// Scope must not be used from two threads at once.
class RECSCOPE_API Scope {
 public:
  /// A scope that has already ended, to be assigned to later.
  Scope() noexcept = default;

  [[nodiscard]] explicit Scope(std::string_view name);

  /// `args` is free text about this instance, such as "batch=32".
  [[nodiscard]] Scope(std::string_view name, std::string_view args);

  /// Observers that ask for inputs get `inputs` as the scope begins.
  [[nodiscard]] Scope(std::string_view name, c10::ArrayRef<c10::IValue> inputs);

  Scope(Scope&& other) noexcept
      : record_(std::exchange(other.record_, nullptr)) {}

  /// Ends this scope and takes over `other`.
  Scope& operator=(Scope&& other) noexcept {
    if (this != &other) {
      end();
      record_ = std::exchange(other.record_, nullptr);
    }
    return *this;
  }

  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  ~Scope() {
    end();
  }

  /// Ends the scope. Later calls do nothing.
  void end() noexcept {
    if (record_ != nullptr) {
      finish(std::exchange(record_, nullptr));
    }
  }

  /// Whether the scope is open and something saw it begin.
  [[nodiscard]] bool isObserved() const noexcept {
    return record_ != nullptr;
  }

 private:
  friend void moveScope(const Scope& scope, Move move);
  friend Scope ownerOf(void* record) noexcept;
  static void finish(void* record) noexcept;

  // Owned. Null unless observed, which is what makes an idle scope free.
  void* record_ = nullptr;
};

enum class Kind : uint8_t {
  User, ///< A label, whoever opened it.
  Op, ///< An operator.
  Backward, ///< An autograd node.
  Script, ///< A TorchScript function.
};

/// What an observer is told. A copy stays valid for as long as you keep it.
struct RECSCOPE_API Event {
  std::string name;
  std::optional<std::string> args;
  Kind kind = Kind::User;
  /// Links an operator to its autograd node, or is -1.
  int64_t sequence_nr = -1;
  /// The system's id of the thread on which it began.
  int64_t thread_id = 0;
  /// Empty unless asked for. `inputs_owner` keeps them alive.
  c10::ArrayRef<c10::IValue> inputs;
  std::shared_ptr<const void> inputs_owner;
  /// The event around this one, among the kinds observed, or null.
  std::shared_ptr<const Event> parent;
  /// Set on exit.
  std::optional<int64_t> duration_ns;

  /// The names of its parents and itself, outermost first.
  [[nodiscard]] std::vector<std::string> path() const;
};

struct ObserverOptions {
  std::vector<Kind> kinds = {Kind::User};
  bool inputs = false;
  /// The share of events to be told of. Each gets both calls or neither.
  double sample = 1.0;
};

/// Calls back as scopes begin and end, on whichever thread they do, until
/// remove() or destruction. Nothing that a callback does is observed, and what
/// it throws is counted and reported once.
class RECSCOPE_API Observer {
 public:
  using Callback = std::function<void(const Event&)>;
  struct State; // Private.

  /// Either callback may be null.
  [[nodiscard]] Observer(
      Callback on_enter,
      Callback on_exit,
      ObserverOptions options = {});

  Observer(Observer&&) noexcept = default;

  Observer& operator=(Observer&& other) noexcept {
    if (this != &other) {
      remove();
      state_ = std::move(other.state_);
    }
    return *this;
  }

  ~Observer() {
    remove();
  }

  /// No callback is called after this returns. It waits for those that are
  /// running on other threads. Safe from any thread, and from a callback.
  void remove() noexcept;

  /// How many callbacks have thrown.
  [[nodiscard]] uint64_t errors() const noexcept;

 private:
  std::shared_ptr<State> state_;
};

// A struct's tag changes with its layout. A program that was compiled for
// another layout then fails to load, where it would have read the wrong bytes.
struct [[gnu::abi_tag("v2")]] RecordingOptions {
  /// Also record operators and autograd nodes, under their scopes.
  bool ops = false;
  /// Keep the slowest scopes of this name, with all that ran inside them.
  std::optional<std::string> keep_slowest;
  /// Charge each GPU kernel, copy and memset to the scope that launched it.
  bool gpu = false;
  /// Each scope of this name is a step of the job.
  std::optional<std::string> step;
  /// Charge each tensor to the scope that made it. Start CUDA first, if at all.
  bool memory = false;
};

/// Records every thread and every forked child into a directory, until stop()
/// or destruction. A process makes one recording at a time.
class RECSCOPE_API Recording {
 public:
  /// Throws if the directory cannot be made, there is no memory to record into,
  /// or GPU time is asked for and cannot be measured.
  [[nodiscard]] explicit Recording(
      const std::filesystem::path& directory,
      const RecordingOptions& options = {});

  Recording(Recording&& other) noexcept : run_(std::exchange(other.run_, 0)) {}
  Recording& operator=(Recording&&) = delete;

  ~Recording() {
    stop();
  }

  void stop() noexcept;

 private:
  uint64_t run_;
};

/// One path's statistics. A figure that was not measured is missing.
struct [[gnu::abi_tag("v2")]] PathStats {
  std::vector<std::string> path;
  uint64_t count = 0;
  uint64_t total_ns = 0;
  uint64_t self_ns = 0;
  std::optional<uint64_t> min_ns, max_ns, p50_ns, p90_ns, p99_ns, backward_ns;
  std::optional<uint64_t> gpu_ns, gpu_backward_ns;
  std::optional<uint64_t> rerun_ns; // A part of `backward_ns`.
  std::optional<uint64_t> allocated_bytes, live_bytes, peak_bytes;
};

/// Reads a recording, whether it is live, finished or left by a crash. Warns of
/// each file that it cannot read, and throws if it can read none.
RECSCOPE_API std::vector<PathStats> loadStats(
    const std::filesystem::path& directory);

} // namespace recscope
