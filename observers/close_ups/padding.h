#pragma once

#include <ATen/core/Tensor.h>

#include "recording/format/close_ups.h"

namespace recscope::observers::close_ups {

/// Adds the tokens and the padding of `tensor` to `head`, if it is a batch of
/// token ids on the host, or a mask of keys to ignore. Padding is one id that
/// fills the rows at either end.
void countPadding(const at::Tensor& tensor, recording::CloseUpHead& head);

/// Returns a hash of the last few ids in the first row of a matrix of int64 on
/// the host, without its last `skip` ids. It is 0 for any other tensor.
uint64_t hashOfEnd(const c10::TensorImpl& tensor, int64_t skip);

} // namespace recscope::observers::close_ups
