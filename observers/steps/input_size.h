#pragma once

#include "classes/torch_private.h"
#include "observers/close_ups/padding.h"

namespace recscope::observers {

/// The size of the input of a model's call.
struct InputSize {
  uint64_t elements = 0;
  uint64_t samples = 0; // The length of the first of several dimensions.
  uint64_t tokens = 0; // The number of elements, if they are token ids.
  // The tokens that the previous call was also given.
  uint64_t repeated_tokens = 0;
  // Hashes of the last few tokens of the first row, with and without its very
  // last token. They are 0 unless the tensor is a matrix of ids on the host,
  // and they are never written to the recording.
  uint64_t end = 0;
  uint64_t end_before = 0;

  /// Whether each row seems to be that of the call `before` with one more
  /// token, as in generation without a cache.
  bool extends(const InputSize& before) const {
    return before.tokens != 0 && samples == before.samples &&
        tokens == before.tokens + samples && end_before == before.end;
  }

  /// Measures `tensor`, which is the first of a list unless `list_length` is 0.
  /// The result is all zero if `tensor` is null, or if asking for its sizes
  /// would run the job's own code.
  static InputSize of(const c10::TensorImpl* tensor, size_t list_length) {
    if (tensor == nullptr || !torch_private::hasPlainSizes(*tensor)) {
      return {};
    }
    const auto elements = static_cast<uint64_t>(tensor->numel());
    const auto type = tensor->dtype().toScalarType();
    const bool has_indices = type == c10::kLong || type == c10::kInt;
    constexpr int64_t kMostChannels = 4;
    // A list of tensors of the shape [channels, height, width] is a batch of
    // images.
    if (list_length != 0 && tensor->dim() == 3 &&
        tensor->sizes()[0] <= kMostChannels) {
      return {.elements = elements * list_length, .samples = list_length};
    }
    const bool has_rows =
        tensor->dim() > 1 || (has_indices && tensor->dim() == 1);
    const bool has_tokens = has_indices && tensor->dim() > 1;
    return {
        .elements = elements,
        .samples = has_rows ? static_cast<uint64_t>(tensor->sizes()[0]) : 1,
        .tokens = has_tokens ? elements : 0,
        .end = has_tokens ? close_ups::hashOfEnd(*tensor, 0) : 0,
        .end_before = has_tokens ? close_ups::hashOfEnd(*tensor, 1) : 0};
  }
};

} // namespace recscope::observers
