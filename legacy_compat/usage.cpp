#include "legacy_compat/usage.h"

#include <c10/util/Exception.h>
#include <c10/util/env.h>

#include <atomic>

#include "classes/torch_private.h"

namespace recscope::legacy {
namespace {

std::atomic<int64_t> use_count{0};
std::atomic<bool> has_warned{false};
std::atomic<bool> is_forbidden{
    c10::utils::check_env("RECSCOPE_FORBID_LEGACY_OPS").value_or(false)};

} // namespace

void noteUse(const char* op, const char* replacement) {
  use_count.fetch_add(1, std::memory_order_relaxed);
  const auto advice = [&] {
    return c10::str(
        op,
        " with a tensor handle is deprecated: use ",
        replacement,
        ". `recscope migrate` rewrites saved TorchScript archives.");
  };
  TORCH_CHECK(
      !is_forbidden.load(std::memory_order_relaxed),
      "Legacy operators are forbidden by recscope.forbid_legacy_ops or "
      "RECSCOPE_FORBID_LEGACY_OPS. ",
      advice());
  // Under `recscope run` the job has not asked for the plugin, so it gets no
  // warning.
  if (!has_warned.exchange(true, std::memory_order_relaxed) &&
      !c10::utils::has_env("RECSCOPE_RUN")) {
    torch_private::warnDeprecated(advice());
  }
}

int64_t uses() {
  return use_count.load(std::memory_order_relaxed);
}

bool forbid(bool forbidden) {
  return is_forbidden.exchange(forbidden, std::memory_order_relaxed);
}

} // namespace recscope::legacy
