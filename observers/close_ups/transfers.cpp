#include "observers/close_ups/transfers.h"

#include <ATen/Context.h>

#include "classes/torch_private.h"
#include "recording/format/close_ups.h"

namespace recscope::observers::close_ups {
namespace {

using recording::Transfer;

// The operators that wait for the device, because the host needs their result
// or its size.
constexpr auto kWaiting = std::to_array<std::string_view>(
    {"aten::_local_scalar_dense",
     "aten::_unique",
     "aten::_unique2",
     "aten::equal",
     "aten::nonzero",
     "aten::unique_consecutive",
     "aten::unique_dim"});

// Returns null for a tensor subclass, which calls the operator again with the
// tensors that it wraps. Even asking a subclass for its device may run Python,
// which must not happen under the tracer's lock.
const at::Tensor* plainTensor(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() &&
          torch_private::hasPlainSizes(
              *value.toTensor().unsafeGetTensorImpl()) &&
          value.toTensor().has_storage() && !value.toTensor().is_meta()
      ? &value.toTensor()
      : nullptr;
}

uint8_t bitIf(bool holds, Transfer bit) {
  return holds ? static_cast<uint8_t>(bit) : 0;
}

uint8_t copyOf(const at::Tensor& to, const at::Tensor& from, bool may_lag) {
  // Up to this size, the driver copies pageable memory to a staging buffer and
  // returns without waiting.
  constexpr size_t kMostBytesAside = 64U << 10U;
  const at::Tensor& on_host = to.is_cpu() ? to : from;
  const bool is_pinned = at::globalContext().isPinnedPtr(
      on_host.storage().data(), (to.is_cpu() ? from : to).device().type());
  const bool lags = may_lag &&
      (is_pinned || (from.is_cpu() && from.nbytes() <= kMostBytesAside));
  return bitIf(true, Transfer::Copies) | bitIf(!lags, Transfer::Waits) |
      bitIf(is_pinned, Transfer::IsPinned);
}

} // namespace

uint8_t transferOf(std::string_view name, std::span<const c10::IValue> values) {
  const at::Tensor* first = values.empty() ? nullptr : plainTensor(values[0]);
  if (first == nullptr) {
    return 0;
  }
  if (name != "aten::copy_" || values.size() < 3 || !values[2].isBool()) {
    return bitIf(
        !first->is_cpu() && std::ranges::count(kWaiting, name) != 0,
        Transfer::Waits);
  }
  const at::Tensor* second = plainTensor(values[1]);
  return second != nullptr && first->is_cpu() != second->is_cpu()
      ? copyOf(*first, *second, values[2].toBool())
      : 0;
}

} // namespace recscope::observers::close_ups
