// The allocator is found at run time and reached only through its virtual
// functions, so that the plugin also loads beside a torch that has no CUDA.

#include "observers/memory/cuda_allocator.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <dlfcn.h>

#include "classes/warning.h"
#include "observers/memory/caching_allocator.h"

#ifdef RECSCOPE_HAS_CUDA_RUNTIME
// Only a torch that was built with CUDA has the file that CMake configures.
#define C10_CUDA_NO_CMAKE_CONFIGURE_FILE
#include <c10/cuda/CUDACachingAllocator.h>
#endif

namespace recscope::observers::memory {
namespace {

#ifdef RECSCOPE_HAS_CUDA_RUNTIME
using Allocator = c10::cuda::CUDACachingAllocator::CUDAAllocator;
#else
using Allocator = c10::DeviceAllocator;
#endif

// Null unless torch has CUDA, and the job has started it.
Allocator* startedAllocator() {
  void* library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) {
    return nullptr;
  }
  // c10::cuda::CUDACachingAllocator::allocator
  const auto* variable = static_cast<const std::atomic<Allocator*>*>(
      dlsym(library, "_ZN3c104cuda20CUDACachingAllocator9allocatorE"));
  dlclose(library);
  if (variable == nullptr) {
    throw std::runtime_error("this release of torch hides its allocator");
  }
  Allocator* allocator = variable->load();
  return allocator != nullptr && allocator->initialized() ? allocator : nullptr;
}

void follow([[maybe_unused]] Allocator& allocator) {
#ifdef RECSCOPE_HAS_CUDA_RUNTIME
  static std::once_flag once;
  std::call_once(once, [&] { observe(allocator, c10::kCUDA); });
  const auto count = c10::impl::getDeviceGuardImpl(c10::kCUDA)->deviceCount();
  for (c10::DeviceIndex index = 0; index < count; ++index) {
    takeStock(allocator, {c10::kCUDA, index});
  }
#else
  throw std::runtime_error("recscope was built without CUDA's headers");
#endif
}

} // namespace

void followCuda() {
  try {
    Allocator* allocator = isOn() ? startedAllocator() : nullptr;
    bool is_first = false;
    withLedger([&](Ledger& /*ledger*/) {
      is_first =
          allocator != nullptr && !std::exchange(tracker().has_cuda, true);
    });
    if (is_first) {
      follow(*allocator);
    }
  } catch (const c10::Error& error) {
    // The backend cudaMallocAsync throws this.
    warn("CUDA's memory is not tracked: " + error.msg());
  } catch (const std::exception& error) {
    warn(std::string("CUDA's memory is not tracked: ") + error.what());
  }
}

void setCudaCapacity(c10::DeviceIndex device, uint64_t bytes) {
  withLedger(
      [&](Ledger& ledger) { ledger.setCapacity({c10::kCUDA, device}, bytes); });
}

} // namespace recscope::observers::memory
