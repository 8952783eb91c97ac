#pragma once

#include <ATen/record_function.h>

#include <mutex>
#include <string>
#include <vector>

namespace recscope::testing {

/// While it lives, notes "+name" and "-name" for what begins and ends on any
/// thread, through LibTorch's own callbacks. String inputs follow in brackets.
class EventLog {
 public:
  explicit EventLog(
      const std::unordered_set<at::RecordScope>& kinds =
          {at::RecordScope::USER_SCOPE})
      : handle_(
            at::addGlobalCallback(
                at::RecordFunctionCallback(&onStart, &onEnd)
                    .scopes(kinds)
                    .needsInputs(true))) {
    const std::scoped_lock lock(mutex);
    events.clear();
  }

  EventLog(const EventLog&) = delete;
  EventLog& operator=(const EventLog&) = delete;

  ~EventLog() {
    at::removeCallback(handle_);
  }

  /// The events since the last call.
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static)
  std::vector<std::string> take() const {
    const std::scoped_lock lock(mutex);
    return std::exchange(events, {});
  }

 private:
  static std::unique_ptr<at::ObserverContext> onStart(
      const at::RecordFunction& fn) {
    std::string event = std::string("+") + fn.name();
    for (const auto& input : fn.inputs()) {
      event += "[" +
          (input.isString() ? input.toStringRef() : input.tagKind()) + "]";
    }
    const std::scoped_lock lock(mutex);
    events.push_back(std::move(event));
    return nullptr;
  }

  static void onEnd(
      const at::RecordFunction& fn,
      at::ObserverContext* /*ctx*/) {
    const std::scoped_lock lock(mutex);
    events.push_back(std::string("-") + fn.name());
  }

  // Static, because LibTorch's callbacks capture nothing.
  static inline std::mutex mutex;
  static inline std::vector<std::string> events;
  at::CallbackHandle handle_;
};

} // namespace recscope::testing
