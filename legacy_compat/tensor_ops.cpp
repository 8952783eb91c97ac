// The operators whose handle is a tensor, in both namespaces.

#include "classes/torch_private.h"
#include "legacy_compat/tensor_handle.h"
#include "ops/registration.h"

namespace recscope::legacy {
namespace {

struct RecscopeNames {
  static constexpr const char* kExit = "recscope::_record_function_exit";
  static constexpr const char* kExitOnFuture =
      "recscope::_call_end_callbacks_on_jit_fut";
};

struct ProfilerNames {
  static constexpr const char* kExit = "profiler::_record_function_exit";
  static constexpr const char* kExitOnFuture =
      "profiler::_call_end_callbacks_on_jit_fut";
};

at::Tensor enter(
    const std::string& name,
    const std::optional<std::string>& args) {
  return toTensorHandle(ScopeHandle::open(name, args));
}

template <typename Names>
void exit(const at::Tensor& handle) {
  enderOf(handle, Names::kExit)();
}

template <typename Names>
void exitOnFuture(torch::jit::Stack& stack) {
  ops::endOnCompletion(
      stack,
      enderOf(ops::handleArgument(stack).toTensor(), Names::kExitOnFuture));
}

const ops::AtLoad registration([] {
  ops::define(
      "_record_function_enter(str name, str? args=None) -> Tensor",
      torch::CppFunction(TORCH_FN(enter)));
  ops::define(
      "_record_function_exit(Tensor handle) -> ()",
      torch::CppFunction(TORCH_FN(exit<RecscopeNames>)));
  torch_private::defineJitOperator(
      std::string(RecscopeNames::kExitOnFuture) +
          "(Tensor x, Future(t) y) -> Future(t)",
      &exitOnFuture<RecscopeNames>);

  if (ops::overridesProfilerOps()) {
    torch_private::replaceKernel(
        {"profiler::_record_function_enter", ""},
        torch::CppFunction(TORCH_FN(enter)));
    torch_private::replaceKernel(
        {ProfilerNames::kExit, ""},
        torch::CppFunction(TORCH_FN(exit<ProfilerNames>)));
    torch_private::replaceJitKernel(
        {ProfilerNames::kExitOnFuture, ""}, &exitOnFuture<ProfilerNames>);
  }
});

} // namespace
} // namespace recscope::legacy
