#include "observers/device/events.h"

#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>
#include <dlfcn.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "classes/fork.h"
#include "classes/torch_private.h"

namespace recscope::observers {
namespace {

using Backend = c10::impl::DeviceGuardImplInterface;

// The number of graph captures and of backend calls in progress. Each side
// raises its own counter before it reads the other's, so they never overlap.
std::atomic<int> captures{0};
std::atomic<int> touches{0};

const AtFork events_at_fork({.in_child = [] { touches = 0; }});

// Calls `touch(backend)` unless that is unsafe, and returns whether it did.
template <typename Touch>
bool ifSafe(c10::Stream stream, Touch touch) {
  ++touches;
  const auto leave = c10::make_scope_exit([] { --touches; });
  if (captures != 0) {
    return false;
  }
  // The backend restores the thread's current device in a way that creates a
  // context on it, though the job may never use that device. This guard
  // restores it without creating one.
  const Backend& backend = *c10::impl::getDeviceGuardImpl(stream.device_type());
  c10::OptionalDeviceGuard guard;
  if (backend.getDevice() != stream.device()) {
    guard.reset_device(stream.device());
  }
  return touch(backend);
}

// Whether `stream` is being captured. Unlike `captures`, this sees a capture
// that was begun from C++, but only on this stream. CUDA cannot capture its
// default stream.
bool isCaptured(c10::Stream stream) {
  return (!stream.device().is_cuda() || stream.id() != 0) &&
      torch_private::isCapturing(stream);
}

// Events are reused and never destroyed, because destroying one would also
// break a capture.
class EventPool {
 public:
  /// Returns a spare event, a null handle if the backend is to create a new
  /// one, or nothing if too many are in use.
  std::optional<void*> take(c10::Device device) {
    constexpr size_t kMaxEvents = 32768;
    const std::scoped_lock lock(forkSafeLock(this));
    // An event belongs to the first device that it was recorded on.
    if (std::vector<void*>& spare = spare_[device]; !spare.empty()) {
      void* handle = spare.back();
      spare.pop_back();
      return handle;
    }
    if (size_ == kMaxEvents) {
      return std::nullopt;
    }
    ++size_;
    return nullptr;
  }

  void give(c10::Device device, void* handle) {
    const std::scoped_lock lock(forkSafeLock(this));
    spare_[device].push_back(handle);
  }

 private:
  std::unordered_map<c10::Device, std::vector<void*>> spare_;
  size_t size_ = 0;
};

EventPool& event_pool = *new EventPool;

// A capture that C++ has begun in CUDA's default mode forbids queries on all
// other threads, except for those in relaxed mode. This puts the calling thread
// in that mode.
bool relaxCaptureMode() {
  int relaxed = 2; // cudaStreamCaptureModeRelaxed
  const auto exchange = reinterpret_cast<int (*)(int*)>(
      dlsym(RTLD_DEFAULT, "cudaThreadExchangeStreamCaptureMode"));
  return exchange != nullptr && exchange(&relaxed) == 0;
}

// Spins for a moment. A thread's first CUDA calls after a sleep are slow, and
// hold a lock that kernel launches need. Short kernels have all ended by then,
// so a query would find idleness that it had caused itself. Sleeping instead of
// spinning would make the next query a slow first call again.
void letLaunchesResume() {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::microseconds(100);
  while (Clock::now() < end) {
  }
}

} // namespace

// An external stream's id is its address, which is even. See "StreamId
// assignment" in c10/cuda/CUDAStream.cpp.
bool isExternal(c10::Stream stream) {
  return stream.id() != 0 && stream.id() % 2 == 0;
}

void beginGraphCapture() {
  ++captures;
  while (touches != 0) {
    std::this_thread::yield();
  }
}

void endGraphCapture() {
  --captures;
}

DeviceEvent StreamEvents::record(const Streams& streams) {
  auto event = std::make_shared<StreamEvents>();
  for (const c10::Stream stream : streams) {
    const auto record = [&](const Backend& backend) {
      const auto handle =
          isCaptured(stream) ? std::nullopt : event_pool.take(stream.device());
      if (handle) {
        backend.record(
            &event->parts_.emplace_back(Part{stream, *handle}).handle,
            stream,
            stream.device_index(),
            c10::EventFlag::BACKEND_DEFAULT);
      }
      return handle.has_value();
    };
    if (!ifSafe(stream, record)) {
      return nullptr;
    }
  }
  return event;
}

StreamEvents::~StreamEvents() {
  for (const auto& [stream, handle] : parts_) {
    event_pool.give(stream.device(), handle);
  }
}

bool StreamEvents::isDone() const {
  return std::ranges::all_of(parts_, [](const Part& part) {
    return ifSafe(part.stream, [&](const Backend& backend) {
      return (isExternal(part.stream) || !isCaptured(part.stream)) &&
          backend.queryEvent(part.handle);
    });
  });
}

bool StreamEvents::comesBefore(const StreamEvents& later) const {
  return std::ranges::equal(
      parts_, later.parts_, {}, &Part::stream, &Part::stream);
}

StreamEvents::ByDevice StreamEvents::nsSince(
    const StreamEvents& earlier) const {
  ByDevice ns;
  for (size_t i = 0; i < std::min(parts_.size(), earlier.parts_.size()); ++i) {
    const Part& part = parts_[i];
    const auto measure = [&](const Backend& backend) {
      const double ms = backend.elapsedTime(
          earlier.parts_[i].handle, part.handle, part.stream.device_index());
      ns.push_back(std::llround(ms * 1e6));
      return true;
    };
    if (!ifSafe(part.stream, measure)) {
      return {};
    }
  }
  return ns;
}

std::optional<bool> areIdle(const Streams& streams) {
  bool are_idle = true;
  for (const c10::Stream stream : streams) {
    const auto ask = [&](const Backend& backend) {
      thread_local bool is_relaxed = false;
      if (stream.device().is_cuda() && !is_relaxed) {
        is_relaxed = relaxCaptureMode();
      }
      if (torch_private::isCapturing(stream)) {
        return false;
      }
      if (stream == streams.front()) {
        // The first query is slow, so its answer is discarded.
        backend.queryStream(stream);
        letLaunchesResume();
      }
      are_idle = backend.queryStream(stream);
      return true;
    };
    if (are_idle && !ifSafe(stream, ask)) {
      return std::nullopt;
    }
  }
  return are_idle;
}

} // namespace recscope::observers
