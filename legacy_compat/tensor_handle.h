// Scopes disguised as tensors, as PyTorch's first label operators had them.
#pragma once

#include <ATen/core/Tensor.h>

#include "classes/scope_handle.h"

namespace recscope::legacy {

/// A one-byte tensor whose storage shares ownership of `scope`. The byte means
/// nothing, so no write to the tensor can reach the scope.
at::Tensor toTensorHandle(c10::intrusive_ptr<ScopeHandle> scope);

/// The scope of `handle`, whether we or LibTorch made it. Throws,
/// naming `op`, if the tensor is no handle.
c10::intrusive_ptr<ScopeHandle> scopeOf(
    const at::Tensor& handle,
    const char* op);

} // namespace recscope::legacy
