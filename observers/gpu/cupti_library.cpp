#include "observers/gpu/cupti_library.h"

#ifdef RECSCOPE_HAS_CUPTI

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

#include "observers/gpu/gpu_unavailable.h"

namespace recscope::observers::cupti {
namespace {

// Finds the libcupti that torch has loaded, whatever its version. Loading a
// second copy would collide with that one.
void* findLoadedCupti() {
  std::string path;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* found) {
        const std::filesystem::path file = info->dlpi_name;
        if (!file.filename().native().starts_with("libcupti")) {
          return 0;
        }
        *static_cast<std::string*>(found) = file;
        return 1;
      },
      &path);
  return path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
}

template <typename Function>
bool find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  return function != nullptr;
}

template <typename Function>
void require(void* library, const char* name, Function& function) {
  if (!find(library, name, function)) {
    throw GpuUnavailable(std::string("this release of CUDA lacks ") + name);
  }
}

} // namespace

// Neither library is ever closed: each leaves threads and callbacks behind.
Library Library::load() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (driver == nullptr) {
    throw GpuUnavailable(
        "there is no NVIDIA driver (libcuda.so.1 does not load)");
  }
  void* cupti = findLoadedCupti();
  if (cupti == nullptr) {
    throw GpuUnavailable(
        "torch has not loaded libcupti. Is it a CUDA build with its profiler?");
  }
  Library library{};
  require(driver, "cuInit", library.init);
  require(driver, "cuDeviceGetCount", library.countDevices);
  require(driver, "cuDeviceGet", library.getDevice);
  require(driver, "cuDevicePrimaryCtxGetState", library.getContextState);
  require(driver, "cuDevicePrimaryCtxRetain", library.retainContext);
  require(driver, "cuDevicePrimaryCtxRelease_v2", library.releaseContext);
  require(driver, "cuCtxPushCurrent_v2", library.pushContext);
  require(driver, "cuCtxPopCurrent_v2", library.popContext);
  require(driver, "cuCtxSynchronize", library.synchronize);
  require(cupti, "cuptiGetVersion", library.getVersion);
  require(cupti, "cuptiSubscribe", library.subscribe);
  require(cupti, "cuptiUnsubscribe", library.unsubscribe);
  require(cupti, "cuptiActivityRegisterCallbacks", library.registerCallbacks);
  require(cupti, "cuptiActivityEnable", library.enable);
  require(cupti, "cuptiActivityDisable", library.disable);
  require(cupti, "cuptiActivityFlushAll", library.flushAll);
  require(cupti, "cuptiActivityGetNextRecord", library.getNextRecord);
  require(cupti, "cuptiActivityGetNumDroppedRecords", library.countDropped);
  require(cupti, "cuptiActivityPushExternalCorrelationId", library.pushId);
  require(cupti, "cuptiActivityPopExternalCorrelationId", library.popId);
  find(cupti, "cuptiGetCallbackName", library.getCallName);
  find(cupti, "cuptiActivityEnableRuntimeApi", library.enableRuntimeCall);
  find(cupti, "cuptiActivityEnableDriverApi", library.enableDriverCall);
  return library;
}

} // namespace recscope::observers::cupti

#endif
