#include "ops/registration.h"

#include <c10/util/env.h>

#include "classes/scope_handle.h"
#include "classes/torch_private.h"

namespace recscope::ops {
namespace {

// Leaked on purpose: daemon threads may call operators while the process exits.
torch::Library& leakLibrary(
    torch::Library::Kind kind,
    const char* name_space,
    std::optional<c10::DispatchKey> key) {
  return *new torch::Library(kind, name_space, key, __FILE__, __LINE__);
}

} // namespace

AtLoad::AtLoad(void (*registration)()) noexcept {
  try {
    if (registerScopeHandle()) {
      registration();
    }
  } catch (const std::exception& error) {
    TORCH_WARN("recscope could not register its operators: ", error.what());
  }
}

void define(const std::string& schema, torch::CppFunction&& kernel) {
  static auto& library =
      leakLibrary(torch::Library::FRAGMENT, "recscope", std::nullopt);
  auto parsed =
      torch::schema(schema.c_str(), c10::AliasAnalysisKind::CONSERVATIVE);
  torch_private::hideFromObservers("recscope::" + parsed.name());
  library.def(std::move(parsed), std::move(kernel));
}

void overrideProfilerOps(
    const std::function<void(torch::Library&)>& registration) {
  static const bool wanted =
      c10::utils::check_env("RECSCOPE_OVERRIDE_PROFILER_OPS").value_or(true);
  if (!wanted) {
    return;
  }
  // The key that LibTorch's own kernels have. Under any other, a dispatch mode
  // that decomposes operators would still reach those.
  static auto& library = leakLibrary(
      torch::Library::IMPL,
      "profiler",
      c10::DispatchKey::CompositeImplicitAutograd);
  torch_private::replaceKernelsQuietly([&] { registration(library); });
}

} // namespace recscope::ops
