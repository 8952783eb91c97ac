#include "observers/gpu/cupti.h"

#ifdef RECSCOPE_HAS_CUPTI

#include <algorithm>
#include <future>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "classes/fork.h"
#include "observers/gpu/cupti_library.h"
#include "recording/live/background.h"

namespace recscope::observers::cupti {
namespace {

using recording::RecordType;

// Kineto uses CUSTOM0 and CUSTOM1.
constexpr auto kIdKind = CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2;

// The records of API calls are needed because external ids come only with
// those. The driver's calls are included because Triton launches through the
// driver.
constexpr std::array kKinds = {
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
    CUPTI_ACTIVITY_KIND_MEMCPY,
    CUPTI_ACTIVITY_KIND_MEMCPY2,
    CUPTI_ACTIVITY_KIND_MEMSET,
    CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION,
    CUPTI_ACTIVITY_KIND_RUNTIME,
    CUPTI_ACTIVITY_KIND_DRIVER};

// CUPTI's versions were consecutive numbers until CUDA 13.
constexpr uint32_t kCuda12 = 19;
constexpr uint32_t kCuda12_9 = 27;
constexpr uint32_t kLastOfCuda12 = 28;
constexpr uint32_t kMajorStep = 10000;

constexpr size_t kActivityBufferBytes = 1U << 20U;
constexpr size_t kMaxBuffers = 128;
using Buffer = std::array<uint64_t, kActivityBufferBytes / sizeof(uint64_t)>;

struct State {
  // start() sets these fields before any other thread has a reason to read
  // them.
  Library library{};
  uint32_t version = 0;
  CUpti_SubscriberHandle subscriber = nullptr;
  bool is_initialized = false;
  bool is_forked = false;

  // CUPTI may hold a lock of its own while its callbacks wait for either mutex.
  std::mutex buffers_mutex;
  std::unordered_map<void*, std::unique_ptr<Buffer>> lent;
  std::mutex sink_mutex;
  Sink* sink = nullptr;
};

// Leaked on purpose: CUPTI's thread may call back while the process exits.
State& state = *new State;
const AtFork cupti_at_fork({.in_child = [] {
  state.is_forked = state.is_initialized;
}});
thread_local bool has_pushed_id = false;

void onBufferRequested(uint8_t** buffer, size_t* size, size_t* max_records) {
  *buffer = nullptr;
  *size = *max_records = 0;
  const std::scoped_lock lock(state.buffers_mutex);
  // Refusing a buffer makes CUPTI drop records and count them. Before CUDA 12.9
  // it can crash CUPTI, so there the number of buffers has no limit.
  if (state.lent.size() < kMaxBuffers || state.version < kCuda12_9) {
    auto added = std::make_unique_for_overwrite<Buffer>();
    *buffer = reinterpret_cast<uint8_t*>(added->data());
    *size = kActivityBufferBytes;
    state.lent[*buffer] = std::move(added);
  }
}

// The cast is safe across CUPTI's versions, because later revisions of each
// record keep the fields that are read here in place.
template <typename Record>
const Record& as(const CUpti_Activity& record) {
  return reinterpret_cast<const Record&>(record);
}

template <typename Record>
Work workOf(RecordType type, const Record& record) {
  Work work{
      .type = type,
      .start = record.start,
      .end = record.end,
      .device = record.deviceId,
      .stream = record.streamId,
      .correlation = record.correlationId};
  if constexpr (requires { record.bytes; }) {
    work.bytes = record.bytes;
  }
  return work;
}

std::string_view nameOfCopy(uint8_t kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
      return "Memcpy HtoD";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
      return "Memcpy DtoH";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOD:
      return "Memcpy DtoD";
    case CUPTI_ACTIVITY_MEMCPY_KIND_PTOP:
      return "Memcpy PtoP";
    default:
      return "Memcpy";
  }
}

void deliver(const CUpti_Activity& record, Sink& sink) {
  switch (record.kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: {
      const auto& kernel = as<CUpti_ActivityKernel9>(record);
      sink.onWork(
          workOf(RecordType::Kernel, kernel),
          kernel.name != nullptr ? kernel.name : "(unnamed)");
      break;
    }
    case CUPTI_ACTIVITY_KIND_MEMCPY: {
      const auto& copy = as<CUpti_ActivityMemcpy5>(record);
      sink.onWork(workOf(RecordType::Copy, copy), nameOfCopy(copy.copyKind));
      break;
    }
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      sink.onWork(
          workOf(RecordType::Copy, as<CUpti_ActivityMemcpyPtoP4>(record)),
          nameOfCopy(CUPTI_ACTIVITY_MEMCPY_KIND_PTOP));
      break;
    case CUPTI_ACTIVITY_KIND_MEMSET:
      sink.onWork(
          workOf(RecordType::Memset, as<CUpti_ActivityMemset4>(record)),
          "Memset");
      break;
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER: {
      const auto& call = as<CUpti_ActivityAPI>(record);
      sink.onCall(call.correlationId, call.start, call.end);
      break;
    }
    case CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION: {
      const auto& mark = as<CUpti_ActivityExternalCorrelation>(record);
      if (mark.externalKind == kIdKind) {
        sink.onExternalId(mark.correlationId, mark.externalId);
      }
      break;
    }
    default:
      break;
  }
}

void onBufferCompleted(
    CUcontext context,
    uint32_t stream,
    uint8_t* buffer,
    size_t /*size*/,
    size_t valid_bytes) {
  // It stays null if an earlier client of CUPTI provided the buffer.
  std::unique_ptr<Buffer> owned;
  {
    const std::scoped_lock lock(state.buffers_mutex);
    if (auto entry = state.lent.extract(buffer)) {
      owned = std::move(entry.mapped());
    }
  }
  size_t dropped = 0;
  state.library.countDropped(context, stream, &dropped);
  const std::scoped_lock lock(state.sink_mutex);
  if (state.sink == nullptr) {
    return;
  }
  try {
    state.sink->onBuffer();
    CUpti_Activity* record = nullptr;
    CUptiResult result = CUPTI_ERROR_MAX_LIMIT_REACHED;
    while (valid_bytes != 0 &&
           (result = state.library.getNextRecord(
                buffer, valid_bytes, &record)) == CUPTI_SUCCESS) {
      deliver(*record, *state.sink);
    }
    // An incomplete record counts as one dropped, since there is no telling how
    // many follow it.
    dropped += result == CUPTI_ERROR_MAX_LIMIT_REACHED ? 0 : 1;
  } catch (const std::exception&) {
    // Memory has run out, and an exception must not pass through CUPTI's C
    // code.
    ++dropped;
  }
  state.sink->onBufferEnd(dropped);
}

void setSink(Sink* sink) {
  const std::scoped_lock lock(state.sink_mutex);
  state.sink = sink;
}

void require(CUptiResult result, const char* step) {
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    throw GpuUnavailable(
        "another tool holds CUPTI (error 39). That is Nsight, a debugger, or "
        "torch.profiler, which keeps it after use unless TEARDOWN_CUPTI=1");
  }
  if (result != CUPTI_SUCCESS) {
    throw GpuUnavailable(
        std::string("CUPTI failed to ") + step + " (error " +
        std::to_string(result) + ")");
  }
}

// Initializes the driver before any call of CUPTI, since libcupti can crash in
// any call if there is no working driver.
void initialize() {
  check();
  if (state.is_initialized) {
    return;
  }
  state.library = Library::load();
  if (const CUresult result = state.library.init(0); result != CUDA_SUCCESS) {
    throw GpuUnavailable(
        result == CUDA_ERROR_NO_DEVICE ? "the NVIDIA driver finds no GPU"
                                       : "the NVIDIA driver does not start "
                                         "(error " +
                std::to_string(result) + ")");
  }
  require(state.library.getVersion(&state.version), "give its version");
  const bool is_12 = state.version >= kCuda12 && state.version <= kLastOfCuda12;
  if (!is_12 && state.version / kMajorStep != 13) {
    throw GpuUnavailable(
        "it knows the CUPTI of CUDA 12 and 13, and this one has version " +
        std::to_string(state.version));
  }
  state.is_initialized = true;
}

// Turns off the records of API calls that launch no work. PyTorch makes several
// such calls for each operator. They are chosen by name and not by id, so that
// a launch function that is newer than the build's headers stays on.
void leaveOutIdleCalls(
    CUpti_CallbackDomain domain,
    CUptiResult (*enableCall)(CUpti_CallbackId, uint8_t)) {
  constexpr CUpti_CallbackId kAboveAnyCall = 2048;
  constexpr std::array kWork = {"Launch", "Memcpy", "Memset"};
  if (enableCall == nullptr || state.library.getCallName == nullptr) {
    return;
  }
  for (CUpti_CallbackId call = 1; call < kAboveAnyCall; ++call) {
    const char* name = nullptr;
    if (state.library.getCallName(domain, call, &name) == CUPTI_SUCCESS &&
        name != nullptr && std::ranges::none_of(kWork, [&](const char* word) {
          return std::string_view(name).find(word) != std::string_view::npos;
        })) {
      enableCall(call, 0);
    }
  }
}

void enableAll() {
  const Library& library = state.library;
  require(
      library.registerCallbacks(&onBufferRequested, &onBufferCompleted),
      "take buffers");
  for (const CUpti_ActivityKind kind : kKinds) {
    require(library.enable(kind), "begin collecting");
  }
  leaveOutIdleCalls(CUPTI_CB_DOMAIN_RUNTIME_API, library.enableRuntimeCall);
  leaveOutIdleCalls(CUPTI_CB_DOMAIN_DRIVER_API, library.enableDriverCall);
}

void disableAll() {
  for (const CUpti_ActivityKind kind : kKinds) {
    state.library.disable(kind);
  }
}

// Synchronizes only the devices that already have a context, because creating
// one takes GPU memory.
void synchronizeDevices() {
  const Library& library = state.library;
  int devices = 0;
  library.countDevices(&devices);
  for (int i = 0; i < devices; ++i) {
    CUdevice device = 0;
    unsigned flags = 0;
    int is_active = 0;
    CUcontext context = nullptr;
    if (library.getDevice(&device, i) != CUDA_SUCCESS ||
        library.getContextState(device, &flags, &is_active) != CUDA_SUCCESS ||
        is_active == 0 ||
        library.retainContext(&context, device) != CUDA_SUCCESS) {
      continue;
    }
    if (library.pushContext(context) == CUDA_SUCCESS) {
      library.synchronize();
      library.popContext(&context);
    }
    library.releaseContext(device);
  }
}

} // namespace

void check() {
  if (state.is_forked) {
    throw GpuUnavailable("this process was forked from one that used CUDA");
  }
  Library::load();
}

void start(Sink& sink) {
  initialize();
  // The subscription gets no callbacks. It serves only to claim CUPTI, which
  // allows one subscriber at a time.
  const CUpti_CallbackFunc ignore = [](auto... /*unused*/) {};
  require(
      state.library.subscribe(&state.subscriber, ignore, nullptr), "subscribe");
  setSink(&sink);
  try {
    enableAll();
  } catch (const GpuUnavailable&) {
    disableAll();
    abandon();
    throw;
  }
}

void flush() {
  state.library.flushAll(0);
  const std::scoped_lock lock(state.sink_mutex);
  state.sink->onBuffer();
  state.sink->onBufferEnd(0);
}

// The wait runs on a thread of its own, because the driver's has no timeout and
// a collective may never finish.
void waitForDevices() {
  constexpr std::chrono::seconds kLimit(10);
  const auto wait =
      std::make_shared<std::packaged_task<void()>>(&synchronizeDevices);
  const auto done = wait->get_future();
  try {
    recording::startWithoutSignals("recscope-wait", [wait] {
      (*wait)();
    }).detach();
    done.wait_for(kLimit);
  } catch (const std::system_error&) {
    return; // With no thread to spare, what is unfinished counts as a loss.
  }
}

// This avoids cuptiFinalize, which races with other threads and with CUDA
// graphs.
void stop() {
  disableAll();
  state.library.flushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  abandon();
}

void forget() {
  setSink(nullptr);
}

void abandon() {
  forget();
  state.library.unsubscribe(state.subscriber);
}

void setExternalId(uint64_t id) {
  if (state.is_forked) {
    return;
  }
  if (std::exchange(has_pushed_id, false)) {
    uint64_t popped = 0;
    state.library.popId(kIdKind, &popped);
  }
  if (id != 0) {
    has_pushed_id = state.library.pushId(kIdKind, id) == CUPTI_SUCCESS;
  }
}

} // namespace recscope::observers::cupti

#else

namespace recscope::observers::cupti {

void check() {
  throw GpuUnavailable(
      "it was built without the CUPTI headers of CUDA 12 or 13. Set CUDA_HOME "
      "and run `recscope build --force`");
}

void start(Sink& /*sink*/) {
  check();
}

// start() always throws in this build, so these have nothing to do.
void flush() {}
void waitForDevices() {}
void stop() {}
void abandon() {}
void forget() {}
void setExternalId(uint64_t /*id*/) {}

} // namespace recscope::observers::cupti

#endif
