#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>
#include <recscope/recscope.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>

namespace recscope {

/// torch.classes.recscope._RecordFunction: a Scope that operators can share.
/// Operators run without the GIL, so every method is safe from any thread.
class RECSCOPE_API ScopeHandle final : public torch::CustomClassHolder {
 public:
  static constexpr const char* kTypeName =
      "__torch__.torch.classes.recscope._RecordFunction";

  /// A handle whose scope has not begun.
  ScopeHandle(std::string name, std::optional<std::string> args);

  /// A handle whose scope begins now.
  static c10::intrusive_ptr<ScopeHandle> open(
      std::string name,
      std::optional<std::string> args);

  /// A handle for a record that LibTorch's own operators began.
  static c10::intrusive_ptr<ScopeHandle> adopt(
      std::shared_ptr<at::RecordFunction> record);

  /// A handle for a scope that has begun.
  static c10::intrusive_ptr<ScopeHandle>
  adopt(Scope scope, std::string name, std::optional<std::string> args);

  /// Begins the scope, unless it is open.
  void begin();

  /// Ends the scope, if it is open.
  void end();

  /// Leaves the scope open, but no longer the parent of new ones.
  void detach();

  bool isOpen() const;

  const std::string& name() const {
    return name_;
  }

  const std::optional<std::string>& args() const {
    return args_;
  }

 private:
  enum class State : uint8_t { Closed, Changing, Open };

  bool claim(State from);

  std::string name_;
  std::optional<std::string> args_;
  std::atomic<State> state_{State::Closed};
  // Only the thread that set state_ to Changing may touch these two.
  Scope scope_;
  std::shared_ptr<at::RecordFunction> adopted_;
};

/// Registers the class with TorchScript on the first call. Returns false if
/// this copy of the plugin must register nothing: another copy came first, or
/// it was built for another LibTorch.
bool registerScopeHandle();

} // namespace recscope
