// The operators whose handle is a tensor, in both namespaces, and those that
// help a team to leave them.

#include <torch/custom_class.h>

#include "classes/registration.h"
#include "classes/torch_private.h"
#include "legacy_compat/tensor_handle.h"
#include "legacy_compat/usage.h"
#include "ops/future.h"
#include "ops/profiler_handle.h"

namespace recscope::legacy {
namespace {

struct Names {
  const char* enter;
  const char* exit;
  const char* exit_on_future;
  const char* replacement;
};

constexpr Names kRecscope = {
    .enter = "recscope::_record_function_enter",
    .exit = "recscope::_record_function_exit",
    .exit_on_future = "recscope::_call_end_callbacks_on_jit_fut",
    .replacement = "recscope::_record_function_enter_new and its object handle",
};

constexpr Names kProfiler = {
    .enter = "profiler::_record_function_enter",
    .exit = "profiler::_record_function_exit",
    .exit_on_future = "profiler::_call_end_callbacks_on_jit_fut",
    .replacement = "profiler::_record_function_enter_new and its object handle",
};

template <const Names& Op>
at::Tensor enter(
    const std::string& name,
    const std::optional<std::string>& args) {
  noteUse(Op.enter, Op.replacement);
  return toTensorHandle(ScopeHandle::open(name, args));
}

template <const Names& Op>
void exit(const at::Tensor& handle) {
  noteUse(Op.exit, Op.replacement);
  scopeOf(handle, Op.exit)->end();
}

template <const Names& Op>
void exitOnFuture(torch::jit::Stack& stack) {
  noteUse(Op.exit_on_future, Op.replacement);
  ops::endOnCompletion(
      stack, scopeOf(ops::handleArgument(stack).toTensor(), Op.exit_on_future));
}

c10::intrusive_ptr<ScopeHandle> tensorToObject(const at::Tensor& handle) {
  return scopeOf(handle, "recscope::_to_object_handle");
}

ops::ProfilerHandle tensorToProfiler(const at::Tensor& handle) {
  return ops::toProfilerHandle(
      scopeOf(handle, "recscope::_to_profiler_handle"));
}

// One operator serves both classes of handle, because calls from Python do not
// choose between overloads by class.
void objectToTensor(
    const c10::OperatorHandle& /*op*/,
    torch::jit::Stack* stack) {
  c10::IValue& handle = stack->back();
  const auto type = handle.type();
  if (type == c10::getCustomClassType<c10::intrusive_ptr<ScopeHandle>>()) {
    handle = toTensorHandle(handle.toCustomClass<ScopeHandle>());
    return;
  }
  TORCH_CHECK(
      type == c10::getCustomClassType<ops::ProfilerHandle>(),
      "recscope::_to_tensor_handle: expected a _RecordFunction, not ",
      type->repr_str());
  handle = toTensorHandle(
      ops::scopeOf(handle.toCustomClass<torch_private::TorchHandle>()));
}

void defineMigrationAids() {
  const std::string ours = ScopeHandle::kTypeName;
  const std::string stock = "__torch__.torch.classes.profiler._RecordFunction";
  define(
      "_to_object_handle(Tensor handle) -> " + ours,
      torch::CppFunction(TORCH_FN(tensorToObject)));
  define(
      "_to_profiler_handle(Tensor handle) -> " + stock,
      torch::CppFunction(TORCH_FN(tensorToProfiler)));
  define(
      "_to_tensor_handle(Any handle) -> Tensor",
      torch::CppFunction::makeFromBoxedFunction<&objectToTensor>());
  define("_legacy_uses() -> int", torch::CppFunction(TORCH_FN(uses)));
  define(
      "_forbid_legacy_ops(bool forbidden) -> bool",
      torch::CppFunction(TORCH_FN(forbid)));
}

const AtLoad registration([] {
  define(
      "_record_function_enter(str name, str? args=None) -> Tensor",
      torch::CppFunction(TORCH_FN(enter<kRecscope>)));
  define(
      "_record_function_exit(Tensor handle) -> ()",
      torch::CppFunction(TORCH_FN(exit<kRecscope>)));
  torch_private::defineJitOperator(
      std::string(kRecscope.exit_on_future) +
          "(Tensor x, Future(t) y) -> Future(t)",
      &exitOnFuture<kRecscope>);
  defineMigrationAids();

  if (overridesProfilerOps()) {
    torch_private::replaceKernel(
        {kProfiler.enter, ""}, torch::CppFunction(TORCH_FN(enter<kProfiler>)));
    torch_private::replaceKernel(
        {kProfiler.exit, ""}, torch::CppFunction(TORCH_FN(exit<kProfiler>)));
    torch_private::replaceJitKernel(
        {kProfiler.exit_on_future, ""}, &exitOnFuture<kProfiler>);
  }
});

} // namespace
} // namespace recscope::legacy
