// Stands in for the CUDA driver and for CUPTI, as cupti_activity.h describes
// them. It fills buffers with real records, which the real library walks if it
// can.

#ifdef RECSCOPE_HAS_CUPTI

#include <cupti_activity.h>
#include <dlfcn.h>
#include <x86intrin.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <random>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {

// The revisions that the library of these headers writes. stand_ins.py finds
// them, and the defaults are for the linter.
#ifndef KERNEL_REVISION
#define KERNEL_REVISION CUpti_ActivityKernel9
#define COPY_REVISION CUpti_ActivityMemcpy5
#endif
using Kernel = KERNEL_REVISION;
using Copy = COPY_REVISION;

struct Record {
  std::string bytes;
  bool is_finished = true;
};

struct Device {
  std::recursive_mutex mutex;
  std::map<std::string, int64_t> options = {
      {"version", 130001},
      {"records_per_buffer", 1000},
      {"next_id", 1}};
  std::set<CUpti_ActivityKind> enabled;
  std::map<CUpti_ActivityKind, size_t> sizes;
  std::set<std::string> names;
  std::vector<Record> records;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  decltype(&cuptiActivityGetNextRecord) get_next_record = nullptr;
  std::string log;
  std::set<std::string> calls_left_out;
};

Device& device = *new Device;
thread_local std::vector<uint64_t> external_ids;

// Some calls of each domain. Their ids count from 1.
constexpr std::array kRuntimeCalls = {
    "cudaGetDevice_v3020",
    "cudaLaunchKernel_v7000",
    "cudaGraphLaunch_v10000",
    "cudaMemcpyAsync_v3020",
    "cudaMemsetAsync_v3020",
    "cudaEventRecord_v3020"};
constexpr std::array kDriverCalls = {"cuLaunchKernelEx", "cuCtxGetCurrent"};

// Holds the lock, and notes the call if it has a name.
struct Call {
  explicit Call(const std::string& name = "") : lock(device.mutex) {
    device.log += name.empty() ? "" : name + " ";
  }

  std::scoped_lock<std::recursive_mutex> lock;
};

int64_t& option(const char* name) {
  return device.options[name];
}

uint64_t now() {
  if (option("wsl") != 0) {
    timespec raw{};
    clock_gettime(CLOCK_MONOTONIC_RAW, &raw);
    return (raw.tv_sec * 1'000'000'000) + raw.tv_nsec;
  }
  return option("ticks") != 0
      ? __rdtsc()
      : std::chrono::system_clock::now().time_since_epoch().count();
}

template <typename Activity>
void add(const Activity& activity, bool is_finished = true) {
  if (device.enabled.contains(activity.kind)) {
    device.sizes[activity.kind] = sizeof(activity);
    device.records.push_back(
        {{reinterpret_cast<const char*>(&activity), sizeof(activity)},
         is_finished});
  }
}

void deliver(std::vector<Record> records) {
  if (option("shuffle") != 0) {
    std::ranges::shuffle(records, std::mt19937(option("shuffle")));
  }
  for (size_t next = 0; next < records.size();) {
    uint8_t* buffer = nullptr;
    size_t size = 0;
    size_t max_records = 0;
    device.request(&buffer, &size, &max_records);
    if (buffer == nullptr || reinterpret_cast<uintptr_t>(buffer) % 8 != 0) {
      option("dropped") += std::ssize(records) - static_cast<int64_t>(next);
      return;
    }
    size_t used = 0;
    for (int64_t i = 0; i < option("records_per_buffer") &&
         next < records.size() && used + records[next].bytes.size() <= size;
         ++i, ++next) {
      const std::string& bytes = records[next].bytes;
      std::memcpy(buffer + used, bytes.data(), bytes.size());
      used += bytes.size();
    }
    device.complete(nullptr, 0, buffer, size, used);
  }
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-named-parameter,readability-inconsistent-declaration-parameter-name)
extern "C" {

// What the tests call.

void useRealCupti(const char* path) {
  device.get_next_record =
      reinterpret_cast<decltype(&cuptiActivityGetNextRecord)>(dlsym(
          dlopen(path, RTLD_LAZY | RTLD_DEEPBIND),
          "cuptiActivityGetNextRecord"));
}

void setOption(const char* name, int64_t value) {
  const Call call;
  option(name) = value;
}

const char* takeLog() {
  const Call call;
  static std::string taken;
  taken = std::exchange(device.log, "");
  return taken.c_str();
}

const char* callsLeftOut() {
  const Call call;
  static std::string names;
  names.clear();
  for (const std::string& name : device.calls_left_out) {
    names += name + " ";
  }
  return names.c_str();
}

uint64_t readClock() {
  const Call call;
  return now();
}

int idsOnThisThread() {
  return static_cast<int>(external_ids.size());
}

/// Asks for buffers and never returns them. Returns how many it was given.
int hoardBuffers(int wanted) {
  const Call call;
  int given = 0;
  for (int i = 0; i < wanted; ++i) {
    uint8_t* buffer = nullptr;
    size_t size = 0;
    size_t max_records = 0;
    device.request(&buffer, &size, &max_records);
    given += buffer != nullptr ? 1 : 0;
  }
  return given;
}

/// One call that launches `count` pieces of work. `how` has any of "driver",
/// "unfinished" and "no call".
void launch(
    const char* name,
    uint64_t duration,
    uint32_t device_id,
    uint32_t stream,
    int count,
    const char* how) {
  const Call call;
  const auto is = [&](const char* word) {
    return std::strstr(how, word) != nullptr;
  };
  const auto id = static_cast<uint32_t>(option("next_id")++);
  const auto api =
      is("driver") ? CUPTI_ACTIVITY_KIND_DRIVER : CUPTI_ACTIVITY_KIND_RUNTIME;
  if (device.enabled.contains(api) && !is("no call")) {
    if (!external_ids.empty()) {
      add(CUpti_ActivityExternalCorrelation{
          .kind = CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION,
          .externalKind = CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2,
          .externalId = external_ids.back(),
          .correlationId = id});
    }
    add(CUpti_ActivityAPI{
        .kind = api, .start = now(), .end = now(), .correlationId = id});
  }
  uint64_t start = now();
  const auto run = [&](auto work) {
    work.start = std::exchange(start, start + duration);
    work.end = is("unfinished") ? 0 : start;
    work.deviceId = device_id;
    work.streamId = stream;
    work.correlationId = id;
    add(work, !is("unfinished"));
  };
  const std::string& text = *device.names.insert(name).first;
  for (int i = 0; i < count; ++i) {
    if (text == "copy") {
      run(Copy{
          .kind = CUPTI_ACTIVITY_KIND_MEMCPY,
          .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD,
          .bytes = 4096});
    } else if (text == "peer copy") {
      run(CUpti_ActivityMemcpyPtoP4{.kind = CUPTI_ACTIVITY_KIND_MEMCPY2});
    } else if (text == "memset") {
      run(CUpti_ActivityMemset4{.kind = CUPTI_ACTIVITY_KIND_MEMSET});
    } else {
      run(Kernel{
          .kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .name = text.c_str()});
    }
  }
}

// The driver, with two devices, of which only the second has a context.

CUresult cuInit(unsigned) {
  const Call call("init");
  return static_cast<CUresult>(option("init_error"));
}

CUresult cuDeviceGetCount(int* count) {
  *count = 2;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* found, int ordinal) {
  *found = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice which, unsigned*, int* active) {
  *active = which;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext*, CUdevice which) {
  const Call call("retain" + std::to_string(which));
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice which) {
  const Call call("release" + std::to_string(which));
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext) {
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext*) {
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  const auto hang_s = (Call("synchronize"), option("hang_s"));
  std::this_thread::sleep_for(std::chrono::seconds(hang_s));
  return CUDA_SUCCESS;
}

// CUPTI.

CUptiResult cuptiGetVersion(uint32_t* version) {
  const Call call("version");
  *version = static_cast<uint32_t>(option("version"));
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc, void*) {
  const Call call("subscribe");
  return std::exchange(option("subscribed"), 1) != 0
      ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
      : CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) {
  const Call call("unsubscribe");
  option("subscribed") = 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(
    CUpti_BuffersCallbackRequestFunc request,
    CUpti_BuffersCallbackCompleteFunc complete) {
  const Call call("callbacks");
  device.request = request;
  device.complete = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  const Call call("enable");
  device.enabled.insert(kind);
  return static_cast<CUptiResult>(option("enable_error"));
}

CUptiResult cuptiGetCallbackName(
    CUpti_CallbackDomain domain,
    uint32_t id,
    const char** name) {
  const auto calls = domain == CUPTI_CB_DOMAIN_RUNTIME_API
      ? std::span<const char* const>(kRuntimeCalls)
      : kDriverCalls;
  *name = id - 1 < calls.size() ? calls[id - 1] : nullptr;
  return *name != nullptr ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId id, uint8_t is_on) {
  const Call call;
  device.calls_left_out.insert(is_on != 0 ? "" : kRuntimeCalls.at(id - 1));
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId id, uint8_t is_on) {
  const Call call;
  device.calls_left_out.insert(is_on != 0 ? "" : kDriverCalls.at(id - 1));
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  const Call call("disable");
  device.enabled.erase(kind);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  const bool is_forced = flags == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED;
  const Call call(is_forced ? "force" : "");
  // A buffer with an unfinished record waits, with all else that it holds.
  const std::vector<Record> records = std::exchange(device.records, {});
  std::vector<Record> ready;
  for (auto first = records.begin(); first != records.end();) {
    const auto last =
        first + std::min(option("records_per_buffer"), records.end() - first);
    auto& next =
        is_forced || std::all_of(first, last, std::mem_fn(&Record::is_finished))
        ? ready
        : device.records;
    next.insert(next.end(), std::exchange(first, last), last);
  }
  deliver(std::move(ready));
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(
    uint8_t* buffer,
    size_t valid_bytes,
    CUpti_Activity** record) {
  // With no real driver, the real one of CUDA 13.2 overflows the stack.
  if constexpr (CUDA_VERSION < 13020) {
    return device.get_next_record(buffer, valid_bytes, record);
  }
  const Call call;
  uint8_t* next = *record == nullptr
      ? buffer
      : reinterpret_cast<uint8_t*>(*record) + device.sizes.at((*record)->kind);
  if (next >= buffer + valid_bytes) {
    return CUPTI_ERROR_MAX_LIMIT_REACHED;
  }
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult
cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  const Call call;
  *dropped = std::exchange(option("dropped"), 0);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPushExternalCorrelationId(
    CUpti_ExternalCorrelationKind,
    uint64_t id) {
  external_ids.push_back(id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(
    CUpti_ExternalCorrelationKind,
    uint64_t* id) {
  if (external_ids.empty()) {
    return CUPTI_ERROR_QUEUE_EMPTY;
  }
  *id = external_ids.back();
  external_ids.pop_back();
  return CUPTI_SUCCESS;
}

} // extern "C"
// NOLINTEND(readability-identifier-naming,readability-named-parameter,readability-inconsistent-declaration-parameter-name)

#endif
