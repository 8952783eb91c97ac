#include "observers/memory/cpu_allocator.h"

#include <c10/core/CPUAllocator.h>

#include "classes/warning.h"
#include "observers/memory/tracker.h"

namespace recscope::observers::memory {
namespace {

// These are set once, since tensors keep our deleter for as long as they live.
c10::Allocator* original = nullptr;
c10::DeleterFnPtr original_deleter = nullptr;

// The ledger is told first. Otherwise another thread could be given the address
// while the ledger still has it.
void release(void* address) {
  withLedger([&](Ledger& ledger) { ledger.free(c10::kCPU, address); });
  original_deleter(address);
}

class Tracking final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    c10::DataPtr data;
    try {
      data = original->allocate(bytes);
    } catch (const std::exception&) {
      withLedgerHere([&](Ledger& ledger, const Maker& maker) {
        ledger.noteFailure(c10::kCPU, bytes, maker);
      });
      throw;
    }
    if (bytes != 0 && watchFreeOf(data)) {
      withLedgerHere([&](Ledger& ledger, const Maker& maker) {
        ledger.allocate(c10::kCPU, data.get(), bytes, maker);
      });
    }
    return data;
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return &release;
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    original->copy_data(to, from, bytes);
  }
};

// Leaked on purpose: storages keep a pointer to their allocator, for resizing.
Tracking* const tracking = new Tracking;

// Uses the lowest priority that takes effect, so that the job can still install
// an allocator of its own.
void install(c10::Allocator* allocator) {
  for (unsigned priority = 0;
       priority <= UINT8_MAX && c10::GetCPUAllocator() != allocator;
       ++priority) {
    c10::SetCPUAllocator(allocator, priority);
  }
}

} // namespace

void hookCpuAllocator() {
  c10::Allocator* current = c10::GetCPUAllocator();
  if (original == nullptr && current->raw_deleter() != nullptr) {
    original_deleter = current->raw_deleter();
    original = current;
  }
  if (current == original) {
    install(tracking);
  } else if (current != tracking) {
    warn(
        "the CPU's memory is not tracked: the job has an allocator of its own");
  }
}

void unhookCpuAllocator() {
  if (c10::GetCPUAllocator() == tracking) {
    install(original);
  }
}

bool watchFreeOf(c10::DataPtr& data) {
  return original != nullptr && data.get() == data.get_context() &&
      (data.get_deleter() == &release ||
       data.compare_exchange_deleter(original_deleter, &release));
}

} // namespace recscope::observers::memory
