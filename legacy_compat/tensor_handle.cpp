#include "legacy_compat/tensor_handle.h"

#include <c10/core/CPUAllocator.h>

#include "classes/torch_private.h"

namespace recscope::legacy {
namespace {

// The allocation behind a handle. The tensor's data is `byte` alone.
struct Payload {
  c10::intrusive_ptr<ScopeHandle> scope;
  uint8_t byte = 0;
};

// A handle is told from any other tensor by having this function as its
// deleter.
void deletePayload(void* payload) {
  delete static_cast<Payload*>(payload);
}

} // namespace

at::Tensor toTensorHandle(c10::intrusive_ptr<ScopeHandle> scope) {
  auto* payload = new Payload{.scope = std::move(scope)};
  // The tensor is built by hand, so that no operator runs for observers or
  // modes to see.
  c10::Storage storage(
      c10::Storage::use_byte_size_t(),
      sizeof(payload->byte),
      at::DataPtr(&payload->byte, payload, &deletePayload, at::kCPU),
      // The storage is resizable, because a refused resize_ would leave the
      // tensor larger than its storage.
      c10::GetCPUAllocator(),
      /*resizable=*/true);
  auto handle = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage),
      c10::DispatchKeySet(c10::DispatchKey::CPU),
      caffe2::TypeMeta::Make<uint8_t>());
  handle.unsafeGetTensorImpl()->set_sizes_contiguous({1});
  return handle;
}

c10::intrusive_ptr<ScopeHandle> scopeOf(
    const at::Tensor& handle,
    const char* op) {
  TORCH_CHECK(handle.defined(), op, ": the handle is an undefined tensor");
  if (handle.is_cpu() && handle.has_storage()) {
    const at::DataPtr& data = handle.storage().data_ptr();
    if (const auto* payload = data.cast_context<Payload>(&deletePayload)) {
      return payload->scope;
    }
    if (auto* record = torch_private::stockRecordOf(handle)) {
      return ScopeHandle::adopt({record, [owner = handle.storage()](auto*) {}});
    }
  }
  TORCH_CHECK(
      false,
      op,
      ": the tensor (",
      handle.scalar_type(),
      " on ",
      handle.device(),
      ") is not a handle. Pass the very tensor that _record_function_enter "
      "returned: a copy does not carry the scope, nor does a handle whose "
      "storage was replaced.");
}

} // namespace recscope::legacy
