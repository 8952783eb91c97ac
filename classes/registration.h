// How the plugin adds operators to torch.ops.recscope and takes over those of
// torch.ops.profiler.
#pragma once

#include <torch/library.h>

#include <string>

namespace recscope {

/// Runs `registration` while the library loads, after registering ScopeHandle,
/// which the operators' schemas mention. An exception becomes a warning, since
/// nothing could catch it during the load.
class AtLoad {
 public:
  explicit AtLoad(void (*registration)()) noexcept;
};

/// Defines the operator recscope::`schema`. Observers do not see its calls, and
/// TorchScript never removes, folds or reorders them.
void define(const std::string& schema, torch::CppFunction&& kernel);

/// Marks a kernel as one that tracers record rather than look into.
template <typename Function>
torch::CppFunction opaque(Function&& kernel) {
  return torch::dispatch(
      c10::DispatchKey::CompositeExplicitAutograd,
      std::forward<Function>(kernel));
}

/// False if RECSCOPE_OVERRIDE_PROFILER_OPS=0 says to leave profiler:: alone.
bool overridesProfilerOps();

} // namespace recscope
