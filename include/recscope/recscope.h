// The C++ interface of recscope. Link against librecscope.so.
#pragma once

#include <c10/util/ArrayRef.h>

#include <string_view>
#include <utility>

#define RECSCOPE_API __attribute__((visibility("default")))

namespace at {
struct RecordFunction;
} // namespace at

namespace c10 {
struct IValue;
} // namespace c10

namespace recscope {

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
  static void finish(at::RecordFunction* record) noexcept;

  // Owned. Null unless observed, which is what makes an idle scope free.
  at::RecordFunction* record_ = nullptr;
};

} // namespace recscope
