#include "observers/memory/uses.h"

#include "classes/torch_private.h"
#include "observers/memory/cpu_allocator.h"
#include "observers/memory/tracker.h"

namespace recscope::observers::memory {
namespace {

// Returns null for a tensor that has no memory of its own, such as a sparse
// one, a fake one or a wrapper.
c10::intrusive_ptr<c10::StorageImpl> storageOf(const c10::TensorImpl& tensor) {
  c10::StorageImpl* storage = tensor.unsafe_storage().unsafeGetStorageImpl();
  const bool has_memory = storage != nullptr &&
      torch_private::dataOf(*storage).get() != nullptr &&
      !storage->sym_nbytes().is_heap_allocated() && storage->nbytes() != 0;
  return c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(
      has_memory ? storage : nullptr);
}

bool setUse(Ledger& ledger, c10::StorageImpl& storage, Use use) {
  const c10::DataPtr& data = torch_private::dataOf(storage);
  return ledger.setUse(data.device(), data.get(), storage.nbytes(), use);
}

void note(const c10::TensorImpl& tensor, Use use, bool is_earlier) {
  const auto storage = storageOf(tensor);
  if (!storage) {
    return;
  }
  withLedgerHere([&](Ledger& ledger, const Maker& maker) {
    if (!setUse(ledger, *storage, use) && storage->device().is_cpu()) {
      const bool is_allocated = watchFreeOf(torch_private::dataOf(*storage));
      // Memory that is mapped from a file or borrowed from NumPy is left out,
      // unless it holds a model's parameters, gradients or optimizer state.
      if (is_allocated || use != Use::Other) {
        ledger.adopt(storage, maker, is_earlier, is_allocated);
        setUse(ledger, *storage, use);
      }
    }
  });
}

} // namespace

void noteUse(
    std::span<c10::TensorImpl* const> tensors,
    Use use,
    bool are_earlier) {
  withLedger([](Ledger& ledger) { ledger.sweep(); });
  for (const c10::TensorImpl* tensor : tensors) {
    note(*tensor, use, are_earlier);
    if (const at::Tensor gradient = torch_private::gradientOf(*tensor);
        gradient.defined()) {
      note(*gradient.unsafeGetTensorImpl(), Use::Gradients, are_earlier);
    }
  }
}

void noteGradientOf(const at::RecordFunction& node) {
  const at::Tensor gradient = torch_private::gradientStoredBy(node);
  if (const auto storage = gradient.defined()
          ? storageOf(*gradient.unsafeGetTensorImpl())
          : nullptr) {
    withLedger(
        [&](Ledger& ledger) { setUse(ledger, *storage, Use::Gradients); });
  }
}

} // namespace recscope::observers::memory
