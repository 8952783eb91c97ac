#include "observers/close_ups/tracer.h"

#include "classes/fork.h"
#include "classes/torch_private.h"
#include "observers/close_ups/trace.h"
#include "observers/spin_lock.h"
#include "recording/format/clock.h"
#include "recording/format/posix.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace recscope::observers::close_ups {
namespace {

using recording::monotonicNs;

constexpr uint64_t kMostEvents = 1'000'000;
constexpr uint64_t kMostEventsIfBrief = 20'000;
// What LibTorch spends on each operator, outside the callback, to box its
// arguments.
constexpr uint64_t kDispatchNs = 150;
constexpr unsigned kDepthBits = 24;

struct Tracer {
  // The number of the close-up that is observing, or 0.
  std::atomic<uint64_t> serial{0};
  std::atomic<uint32_t> tid{0};
  SpinLock lock; // Guards the other fields, and writes to the two above.
  uint64_t last_serial = 0;
  std::array<at::CallbackHandle, 2> callbacks{};
  std::optional<Trace> trace;
  // The thread `tid`, or null until it has been observed.
  Trace::Thread* stepper = nullptr;
  uint64_t events_left = 0;
  uint64_t cost_ns = 0;
  uint64_t cut_ns = 0;
};

// Leaked on purpose: other threads may run operators as the process exits.
Tracer& tracer = *new Tracer;

thread_local uint32_t known_tid = 0;

uint32_t thisThread() {
  return known_tid != 0 ? known_tid : known_tid = recording::threadId();
}

struct Context : at::ObserverContext {
  explicit Context(uint64_t of) : token(of) {}

  uint64_t token;
};

// Calls `action(trace, thread, now_ns)` if the close-up `serial` is still
// observing, and keeps the time that this takes off the thread's clock.
// `action` returns a depth, and this returns a token made from that, or 0.
template <typename Action>
uint64_t observe(uint64_t serial, uint64_t spent_ns, Action action) {
  const uint64_t start_ns = monotonicNs();
  const std::scoped_lock lock(tracer.lock);
  if (serial == 0 || serial != tracer.serial || !tracer.trace) {
    return 0;
  }
  size_t depth = 0;
  try {
    Trace::Thread& thread = tracer.trace->thread();
    thread.tid = thisThread();
    thread.own_ns += spent_ns;
    if (tracer.stepper == nullptr && thisThread() == tracer.tid) {
      tracer.stepper = &thread;
      thread.last_ns = tracer.trace->rows.close_up.head.start_ns;
    }
    depth = action(*tracer.trace, thread, start_ns);
    const uint64_t own_ns = monotonicNs() - start_ns;
    thread.own_ns += own_ns;
    tracer.cost_ns += own_ns + spent_ns;
  } catch (const std::exception&) {
    // The error must not reach the job, so it only cuts the close-up short.
    tracer.events_left = 1;
  }
  if (--tracer.events_left == 0 || tracer.trace->rows.isFull() ||
      tracer.trace->devices.isFull() || torch_private::isKinetoActive()) {
    tracer.serial = 0;
    tracer.cut_ns = start_ns;
  }
  return depth != 0 ? (serial << kDepthBits) | depth : 0;
}

void endToken(uint64_t token) {
  observe(token >> kDepthBits, 0, [&](Trace& trace, auto& thread, uint64_t ns) {
    trace.end(thread, token & ((1U << kDepthBits) - 1), ns);
    return 0;
  });
}

std::unique_ptr<at::ObserverContext> onOperator(const at::RecordFunction& fn) {
  const uint64_t token = observe(
      serialHere(), kDispatchNs, [&](Trace& trace, auto& thread, uint64_t ns) {
        return !torch_private::isMakingGraph() && Trace::wants(thread, fn)
            ? trace.begin(thread, fn, ns)
            : 0;
      });
  return token != 0 ? std::make_unique<Context>(token) : nullptr;
}

void onOperatorEnd(
    const at::RecordFunction& /*fn*/,
    at::ObserverContext* context) {
  if (context != nullptr) {
    endToken(static_cast<Context*>(context)->token);
  }
}

void onNodeEnd(
    const at::RecordFunction& /*fn*/,
    at::ObserverContext* /*context*/) {
  observe(serialHere(), kDispatchNs, [](Trace&, auto& thread, uint64_t) {
    Trace::leaveNode(thread);
    return 0;
  });
}

uint32_t hostPrecisions() {
  uint32_t bits = 0;
#ifdef __x86_64__
  using enum recording::Precision;
  std::array<unsigned, 4> first{};
  std::array<unsigned, 4> second{};
  __get_cpuid_count(7, 0, first.data(), &first[1], &first[2], &first[3]);
  __get_cpuid_count(7, 1, second.data(), &second[1], &second[2], &second[3]);
  const auto has = [](unsigned word, unsigned bit) {
    return (word >> bit) & 1U;
  };
  const auto bitOf = [](recording::Precision precision, unsigned is_native) {
    return is_native != 0 ? static_cast<uint32_t>(precision) : 0;
  };
  // Each precision is native if CPUID reports its AMX or its AVX-512 extension.
  bits = bitOf(Known, 1) |
      bitOf(BFloat16, has(first[3], 22) | has(second[0], 5)) |
      bitOf(Float16, has(second[0], 21) | has(first[3], 23));
#endif
  return bits;
}

std::optional<FinishedCloseUp> endWithLock() {
  if (!tracer.trace) {
    return std::nullopt;
  }
  const bool is_cut = tracer.serial.exchange(0) == 0;
  std::ranges::for_each(tracer.callbacks, &at::removeCallback);
  Trace::Thread unseen;
  tracer.trace->setPhase(
      tracer.stepper != nullptr ? *tracer.stepper : unseen,
      recording::Phase::Other,
      is_cut ? tracer.cut_ns : monotonicNs());
  FinishedCloseUp taken{
      std::move(tracer.trace->rows),
      std::move(tracer.trace->devices),
      tracer.cost_ns,
      is_cut,
      std::move(tracer.trace->events)
          .value_or(decltype(FinishedCloseUp::events)())};
  tracer.trace.reset();
  return taken;
}

// A fork ends the close-up first, because the child could not safely remove the
// callbacks. See torch_private::refreshCallbacks.
const AtFork tracer_at_fork(
    {.before =
         [] {
           tracer.lock.lock();
           if (endWithLock()) {
             torch_private::refreshCallbacks();
           }
         },
     .in_parent = [] { tracer.lock.unlock(); },
     .in_child =
         [] {
           known_tid = 0;
           tracer.lock.unlock();
         }});

} // namespace

bool begin(
    uint32_t tid,
    recording::Phase phase,
    Purpose purpose,
    const Streams& streams) {
  static const uint32_t precisions = hostPrecisions();
  if (torch_private::isKinetoActive()) {
    return false;
  }
  const std::scoped_lock lock(tracer.lock);
  endWithLock();
  Trace& trace = tracer.trace.emplace(phase, monotonicNs());
  trace.rows.close_up.head.precisions = precisions;
  trace.devices.streams = streams;
  if (purpose == Purpose::Capture) {
    trace.events.emplace();
  }
  tracer.stepper = nullptr;
  tracer.events_left =
      purpose == Purpose::Stretch ? kMostEventsIfBrief : kMostEvents;
  tracer.cost_ns = 0;
  tracer.tid = tid;
  tracer.serial = ++tracer.last_serial;
  using Callback = at::RecordFunctionCallback;
  tracer.callbacks = {
      at::addGlobalCallback(Callback(&onOperator, &onOperatorEnd)
                                .scopes({at::RecordScope::FUNCTION})
                                .needsInputs(true)),
      at::addGlobalCallback(Callback(nullptr, &onNodeEnd)
                                .scopes({at::RecordScope::BACKWARD_FUNCTION}))};
  return true;
}

void notePhase(recording::Phase phase, const Streams& streams) {
  if (thisThread() == tracer.tid) {
    observe(tracer.serial, 0, [&](Trace& trace, auto& thread, uint64_t ns) {
      trace.devices.streams = streams;
      trace.markDevices(thread);
      trace.setPhase(thread, phase, ns);
      return 0;
    });
  }
}

bool isCut() {
  return tracer.serial == 0;
}

std::optional<FinishedCloseUp> end() {
  const std::scoped_lock lock(tracer.lock);
  return endWithLock();
}

uint64_t serialHere() {
  const uint64_t serial = tracer.serial.load(std::memory_order_relaxed);
  return serial != 0 && !torch_private::isKinetoActive() &&
          (thisThread() == tracer.tid.load(std::memory_order_relaxed) ||
           torch_private::currentBackwardPass() != -1)
      ? serial
      : 0;
}

uint64_t
beginLayer(std::string_view name, std::string_view of, uint64_t spent_ns) {
  return observe(
      serialHere(), spent_ns, [&](Trace& trace, auto& thread, uint64_t ns) {
        return trace.beginLayer(thread, name, of, ns);
      });
}

void endLayer(uint64_t token) {
  endToken(token);
}

} // namespace recscope::observers::close_ups
