// The operators whose handle is an object, in both namespaces.

#include <torch/custom_class.h>

#include "classes/registration.h"
#include "classes/scope_handle.h"
#include "ops/future.h"
#include "ops/profiler_handle.h"

namespace recscope::ops {
namespace {

using Handle = c10::intrusive_ptr<ScopeHandle>;

Handle enter(const std::string& name, const std::optional<std::string>& args) {
  return ScopeHandle::open(name, args);
}

void exit(const Handle& handle) {
  handle->end();
}

void exitOnFuture(torch::jit::Stack& stack) {
  endOnCompletion(stack, handleArgument(stack).toCustomClass<ScopeHandle>());
}

ProfilerHandle profilerEnter(
    const std::string& name,
    const std::optional<std::string>& args) {
  return toProfilerHandle(enter(name, args));
}

void profilerExit(const ProfilerHandle& handle) {
  scopeOf(handle)->end();
}

void profilerExitOnFuture(torch::jit::Stack& stack) {
  endOnCompletion(
      stack,
      scopeOf(
          handleArgument(stack).toCustomClass<torch_private::TorchHandle>()));
}

const AtLoad object_registration([] {
  const std::string type = ScopeHandle::kTypeName;
  define(
      "_record_function_enter_new(str name, str? args=None) -> " + type,
      torch::CppFunction(TORCH_FN(enter)));
  define(
      "_record_function_exit._RecordFunction(" + type + " handle) -> ()",
      torch::CppFunction(TORCH_FN(exit)));
  // Scripted labels call the operator under this second name. An archive does
  // not say which overload it calls, so `recscope migrate` would take the usual
  // name for a legacy call.
  torch_private::defineJitOperator(
      "recscope::_end_on_future(" + type + " x, Future(t) y) -> Future(t)",
      &exitOnFuture);
  torch_private::defineJitOperator(
      "recscope::_call_end_callbacks_on_jit_fut._RecordFunction(" + type +
          " x, Future(t) y) -> Future(t)",
      &exitOnFuture);

  if (overridesProfilerOps()) {
    torch_private::replaceKernel(
        {"profiler::_record_function_enter_new", ""},
        torch::CppFunction(TORCH_FN(profilerEnter)));
    torch_private::replaceKernel(
        {"profiler::_record_function_exit", "_RecordFunction"},
        torch::CppFunction(TORCH_FN(profilerExit)));
    torch_private::replaceJitKernel(
        {"profiler::_call_end_callbacks_on_jit_fut", "_RecordFunction"},
        &profilerExitOnFuture);
  }
});

} // namespace
} // namespace recscope::ops
