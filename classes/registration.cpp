#include "classes/registration.h"

#include <c10/util/env.h>

#include "classes/scope_handle.h"
#include "classes/torch_private.h"
#include "classes/warning.h"

namespace recscope {

AtLoad::AtLoad(void (*registration)()) noexcept {
  try {
    if (registerScopeHandle()) {
      registration();
    }
  } catch (const std::exception& error) {
    warn(c10::str("cannot register its operators: ", error.what()));
  }
}

void define(const std::string& schema, torch::CppFunction&& kernel) {
  // Leaked on purpose: daemon threads may call operators as the process exits.
  static auto& library = *new torch::Library(
      torch::Library::FRAGMENT, "recscope", std::nullopt, __FILE__, __LINE__);
  auto parsed =
      torch::schema(schema.c_str(), c10::AliasAnalysisKind::CONSERVATIVE);
  torch_private::hideFromObservers("recscope::" + parsed.name());
  library.def(std::move(parsed), std::move(kernel));
}

bool overridesProfilerOps() {
  static const bool wanted =
      c10::utils::check_env("RECSCOPE_OVERRIDE_PROFILER_OPS").value_or(true);
  return wanted;
}

} // namespace recscope
