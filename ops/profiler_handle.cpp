#include "ops/profiler_handle.h"

#include <torch/custom_class.h>

#include <memory>

#include "classes/registration.h"

namespace recscope::ops {
namespace {

// Code inside LibTorch ends a handle by ending its `record` member. Ours holds
// a record that no observer sees, whose one callback ends the real scope.
class ForwardingHandle final : public torch_private::TorchHandle {
 public:
  explicit ForwardingHandle(c10::intrusive_ptr<ScopeHandle> scope)
      : torch_private::TorchHandle(at::RecordScope::BUILD_FEATURE),
        scope_(std::move(scope)) {
    at::StepCallbacks callbacks;
    callbacks.callbacks_.push_back({.start_ = nullptr, .end_ = &onEnd});
    std::destroy_at(&record);
    std::construct_at(&record, std::move(callbacks));
    record.setDebugHandle(reinterpret_cast<intptr_t>(scope_.get()));
    record.before(std::string_view());
  }

  ForwardingHandle(const ForwardingHandle&) = delete;
  ForwardingHandle& operator=(const ForwardingHandle&) = delete;

  ~ForwardingHandle() override {
    // Keep `record` from ending the scope as it is destroyed. Other handles may
    // share the scope, and the last of them ends it.
    record.setDebugHandle(0);
  }

  const c10::intrusive_ptr<ScopeHandle>& scope() const {
    return scope_;
  }

 private:
  static void onEnd(
      const at::RecordFunction& fn,
      at::ObserverContext* /*ctx*/) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the one field that is ours
    if (auto* scope = reinterpret_cast<ScopeHandle*>(fn.debugHandle())) {
      scope->end();
    }
  }

  c10::intrusive_ptr<ScopeHandle> scope_;
};

thread_local std::optional<Scope> offered;

// If no scope was offered, this returns a handle whose scope has ended.
void takeScope(torch::jit::Stack& stack) {
  auto args = torch::jit::pop(stack).toOptional<std::string>();
  std::string name = stack.back().toStringRef();
  auto scope = std::exchange(offered, std::nullopt);
  stack.back() = toProfilerHandle(
      scope
          ? ScopeHandle::adopt(
                std::move(*scope), std::move(name), std::move(args))
          : c10::make_intrusive<ScopeHandle>(std::move(name), std::move(args)));
}

const AtLoad handle_registration([] {
  torch_private::defineJitOperator(
      "recscope::_take_scope(str name, str? args) -> "
      "__torch__.torch.classes.profiler._RecordFunction",
      &takeScope);
});

} // namespace

void offerScope(Scope scope) {
  offered = std::move(scope);
}

ProfilerHandle toProfilerHandle(c10::intrusive_ptr<ScopeHandle> scope) {
  return c10::make_intrusive<ForwardingHandle>(std::move(scope));
}

c10::intrusive_ptr<ScopeHandle> scopeOf(const ProfilerHandle& handle) {
  const auto* ours = dynamic_cast<const ForwardingHandle*>(handle.get());
  if (ours != nullptr) {
    return ours->scope();
  }
  return ScopeHandle::adopt({&handle->record, [owner = handle](auto*) {}});
}

} // namespace recscope::ops
