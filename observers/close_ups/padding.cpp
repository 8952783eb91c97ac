#include "observers/close_ups/padding.h"

#include <map>

#include "classes/torch_private.h"
#include "recording/format/checksum.h"

namespace recscope::observers::close_ups {
namespace {

constexpr int64_t kShortestRow = 8;
constexpr int64_t kMostTokens = 1 << 20;

struct Runs {
  int64_t sum = 0;
  int64_t shortest = INT64_MAX;
};

template <typename Id>
struct Batch {
  const Id* data;
  int64_t rows, length, row_stride, stride;

  int64_t at(int64_t row, int64_t column) const {
    return data[(row * row_stride) + (column * stride)];
  }

  // Whether the values look like token ids. This rules out a mask of zeros and
  // ones, labels with negative entries to ignore, and position ids.
  bool hasTokens() const {
    bool has_large = false;
    bool counts_up = true;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < length; ++i) {
        if (at(row, i) < 0) {
          return false;
        }
        has_large |= at(row, i) > 1 && at(row, i) != at(row, 0);
        counts_up &= i == 0 || at(row, i) - at(row, i - 1) == 1;
      }
    }
    return has_large && !counts_up;
  }

  // Whether this looks like a padding mask, in which each row is false and then
  // true. A square one is taken for a causal mask.
  bool masksPadding() const {
    bool holds = rows != length;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < length; ++i) {
        holds &= i == 0 ? at(row, 0) == 0 : at(row, i) >= at(row, i - 1);
      }
    }
    return holds;
  }

  // Measures the runs of one repeated id at the start of the rows, or at their
  // end. Returns the runs of the id that fills the most places.
  Runs runs(bool from_the_end) const {
    std::map<int64_t, Runs> by_id;
    std::map<int64_t, int64_t> rows_by_id;
    for (int64_t row = 0; row < rows; ++row) {
      const auto id = [&](int64_t i) {
        return at(row, from_the_end ? length - 1 - i : i);
      };
      int64_t run = 1;
      const bool may_pad = !std::is_same_v<Id, uint8_t> || id(0) != 0;
      while (may_pad && run < length && id(run) == id(0)) {
        ++run;
      }
      Runs& runs = by_id[id(0)];
      runs = {runs.sum + run, std::min(runs.shortest, run)};
      ++rows_by_id[id(0)];
    }
    const auto [id, most] = *std::ranges::max_element(
        by_id, {}, [](const auto& each) { return each.second.sum; });
    return {most.sum, rows_by_id[id] == rows ? most.shortest : 0};
  }
};

// Returns a view of the tensor, or nothing unless it is a matrix whose values
// can be read directly from the host's memory.
template <typename Id>
std::optional<Batch<Id>> batchIn(const c10::TensorImpl& tensor) {
  using enum c10::DispatchKey;
  if (!torch_private::hasPlainSizes(tensor) || !tensor.is_cpu() ||
      tensor.layout() != c10::kStrided ||
      tensor.key_set().has_any(c10::functorch_transforms_ks) ||
      tensor.key_set().has(FuncTorchGradWrapper) ||
      tensor.key_set().has(Functionalize) || !tensor.has_storage() ||
      tensor.dim() != 2 || tensor.numel() == 0 ||
      tensor.itemsize() != sizeof(Id)) {
    return std::nullopt;
  }
  const auto* data = static_cast<const Id*>(
      torch_private::dataOf(*tensor.storage().unsafeGetStorageImpl()).get());
  const auto sizes = tensor.sizes();
  const auto strides = tensor.strides();
  const int64_t reach = tensor.storage_offset() + 1 +
      ((sizes[0] - 1) * strides[0]) + ((sizes[1] - 1) * strides[1]);
  if (data == nullptr || reach * sizeof(Id) > tensor.storage().nbytes()) {
    return std::nullopt;
  }
  return Batch<Id>{
      data + tensor.storage_offset(),
      sizes[0],
      sizes[1],
      strides[0],
      strides[1]};
}

template <typename Id>
void countIn(const at::Tensor& tensor, recording::CloseUpHead& head) {
  const auto found = batchIn<Id>(*tensor.unsafeGetTensorImpl());
  if (!found || found->length < kShortestRow || tensor.numel() > kMostTokens) {
    return;
  }
  const Batch<Id>& batch = *found;
  if (!(std::is_same_v<Id, uint8_t> ? batch.masksPadding()
                                    : batch.hasTokens())) {
    return;
  }
  const Runs runs = std::ranges::max(
      batch.runs(/*from_the_end=*/true),
      batch.runs(/*from_the_end=*/false),
      {},
      &Runs::sum);
  head.tokens += tensor.numel();
  // A run of one in each row is a start or end token, and is not padding.
  if (runs.sum > batch.rows) {
    head.padded_length = batch.length;
    head.padding += runs.sum;
    head.spare_padding += runs.shortest * batch.rows;
  }
}

template <typename Id>
uint64_t hashOfEndIn(const c10::TensorImpl& tensor, int64_t skip) {
  constexpr int64_t kIds = 4;
  const auto batch = batchIn<Id>(tensor);
  if (!batch) {
    return 0;
  }
  recording::Checksum hash;
  const int64_t end = batch->length - skip;
  for (int64_t i = std::max<int64_t>(end - kIds, 0); i < end; ++i) {
    hash.mix(batch->at(0, i));
  }
  return hash.value();
}

} // namespace

uint64_t hashOfEnd(const c10::TensorImpl& tensor, int64_t skip) {
  return tensor.dtype() == c10::kInt ? hashOfEndIn<int32_t>(tensor, skip)
                                     : hashOfEndIn<int64_t>(tensor, skip);
}

void countPadding(const at::Tensor& tensor, recording::CloseUpHead& head) {
  if (!tensor.defined()) {
    return;
  }
  if (tensor.scalar_type() == c10::kLong) {
    countIn<int64_t>(tensor, head);
  } else if (tensor.scalar_type() == c10::kInt) {
    countIn<int32_t>(tensor, head);
  } else if (tensor.scalar_type() == c10::kBool) {
    countIn<uint8_t>(tensor, head);
  }
}

} // namespace recscope::observers::close_ups
