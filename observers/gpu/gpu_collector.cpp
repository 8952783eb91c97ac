#include "observers/gpu/gpu_collector.h"

#include "classes/torch_private.h"
#include "classes/warning.h"
#include "observers/session.h"
#include "recording/live/background.h"

namespace recscope::observers {
namespace {

uint8_t nextNumber() {
  static std::atomic<uint32_t> collections{0};
  return static_cast<uint8_t>(1 + (collections++ % UINT8_MAX));
}

} // namespace

GpuCollector::GpuCollector(Session& session)
    : session_(session),
      number_(nextNumber()),
      matcher_(session.writer, number_) {
  cupti::check();
  // Recent releases of Kineto use CUPTI without subscribing, so a successful
  // subscription would not show that CUPTI is free.
  if (torch_private::isKinetoActive()) {
    throw GpuUnavailable("torch.profiler is running, and holds CUPTI");
  }
  cupti::start(matcher_);
  try {
    poller_ =
        recording::startWithoutSignals("recscope-cupti", [this] { poll(); });
  } catch (const std::system_error&) {
    cupti::stop();
    throw;
  }
  session_.gpu_collection.store(number_, std::memory_order_release);
}

void GpuCollector::poll() {
  constexpr std::chrono::milliseconds kPeriod(20);
  constexpr uint64_t kPeriodsPerFlush = 25;
  std::unique_lock lock(mutex_);
  for (uint64_t periods = 1;
       !stopped_.wait_for(lock, kPeriod, [&] { return is_stopped_; });
       ++periods) {
    if (torch_private::isKinetoActive()) {
      release(Reason::ProfilerHasBegun);
    } else if (session_.isStoppedByMain()) {
      release(Reason::MainHasStopped);
    } else if (periods % kPeriodsPerFlush == 0) {
      cupti::flush();
    }
  }
}

void GpuCollector::release(Reason reason) {
  is_stopped_ = true;
  session_.gpu_collection.store(0, std::memory_order_release);
  const bool is_taken =
      reason == Reason::ProfilerHasBegun || torch_private::isKinetoActive();
  if (reason == Reason::ProcessExits) {
    cupti::forget();
  } else if (is_taken) {
    cupti::abandon();
  } else {
    if (reason != Reason::MainHasStopped) {
      cupti::waitForDevices();
    }
    cupti::stop();
  }
  matcher_.finish();
  const bool is_yielding = is_taken || reason == Reason::ProfilerWillBegin;
  if (is_yielding || reason == Reason::ProcessExits) {
    session_.writer.store().count(recording::Loss::GpuTimeCutShort);
  }
  if (is_yielding) {
    warn(
        "this recording measures no more GPU time, since "
        "torch.profiler needs CUPTI");
  }
}

void GpuCollector::stop(Reason reason) {
  {
    const std::scoped_lock lock(mutex_);
    if (!is_stopped_) {
      release(reason);
    }
  }
  stopped_.notify_all();
  std::call_once(joined_, [&] { poller_.join(); });
}

} // namespace recscope::observers
