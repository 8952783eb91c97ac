#include "observers/steps/watch.h"

#include <sys/syscall.h>

#include <csignal>
#include <random>

#include "classes/warning.h"
#include "observers/steps/gauges.h"
#include "recording/format/clock.h"

namespace recscope::observers {
namespace {

using recording::Activity;
using recording::monotonicNs;

constexpr uint64_t kBeatNs = 50'000'000;
// At random within these, so that samples keep in step with no loop.
constexpr uint64_t kShortestPauseNs = 4'000'000;
constexpr uint64_t kLongestPauseNs = 14'000'000;

std::atomic<RecscopeSampler> the_sampler{nullptr};

// Then no file that the thread opens takes a number which the job would get, or
// is closed by the job. Before Linux 5.9 this fails, and the table stays
// shared.
void useOwnDescriptors() {
  constexpr long kCloseRange = 436; // The same on every architecture.
  constexpr unsigned kUnshare = 2;
  syscall(kCloseRange, 0U, ~0U, kUnshare);
}

// By its id, which is safe even if the thread has exited.
uint64_t cpuNsOf(uint32_t tid) {
  constexpr uint32_t kThreadSchedulerClock = 6;
  timespec time{};
  clock_gettime(
      static_cast<clockid_t>((~tid << 3U) | kThreadSchedulerClock), &time);
  return (time.tv_sec * 1'000'000'000) + time.tv_nsec;
}

} // namespace

// One round of the sampler.
struct Watch::Sampling {
  Watch* watch;
  uint64_t life;
  uint64_t last_ns; // When the samples of the round before were taken,
  uint64_t last_collected_ns; // and how long collections had taken by then.
  uint64_t asked_ns = 0;
  std::vector<Steps::Target> targets;
  std::vector<uint64_t> cpu_ns; // Of each, when they were asked for.
  std::optional<std::pair<uint64_t, uint64_t>> weight; // All, and that of GC.
  std::vector<recording::SampledFrame> frames;
};

void Watch::setSampler(RecscopeSampler sampler) {
  the_sampler = sampler;
}

// Ends the threads that run, and starts new ones if there is a reason to.
void Watch::restart() {
  ++life_;
  changed_.notify_all();
  std::ranges::move(std::exchange(running_, {}), std::back_inserter(ended_));
  const RecscopeSampler sampler = the_sampler;
  if (steps_ == nullptr || pauses_ != 0 || sampler == nullptr) {
    return;
  }
  // They inherit this mask. Signals are for the job's threads.
  sigset_t all;
  sigset_t own;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &own);
  try {
    running_.emplace_back(&Watch::beat, this, life_);
    running_.emplace_back(&Watch::sample, this, life_, sampler);
  } catch (const std::system_error& error) {
    warn(std::string("cannot start the threads that sample: ") + error.what());
  }
  pthread_sigmask(SIG_SETMASK, &own, nullptr);
}

void Watch::attach(Steps& steps) {
  const std::scoped_lock lock(mutex_);
  steps_ = &steps;
  gauges_.pressure = {};
  restart();
}

void Watch::detach() {
  const std::scoped_lock lock(mutex_);
  steps_ = nullptr;
  restart();
}

void Watch::pause() {
  const std::scoped_lock lock(mutex_);
  ++pauses_;
  if (steps_ != nullptr) {
    steps_->endBeats();
  }
  restart();
}

void Watch::resume() {
  const std::scoped_lock lock(mutex_);
  if (pauses_ != 0) {
    --pauses_;
    restart();
  }
}

void Watch::join() {
  std::unique_lock lock(mutex_);
  auto threads = std::exchange(ended_, {});
  lock.unlock();
  std::ranges::for_each(threads, &std::thread::join);
}

// Returns false if the thread is to end.
bool Watch::sleep(
    std::unique_lock<std::mutex>& lock,
    uint64_t life,
    uint64_t ns) {
  return !changed_.wait_for(
      lock, std::chrono::nanoseconds(ns), [&] { return life_ != life; });
}

void Watch::beat(uint64_t life) {
  pthread_setname_np(pthread_self(), "recscope-beat");
  useOwnDescriptors();
  GaugeReader reader;
  uint32_t tid = 0;
  std::unique_lock lock(mutex_);
  while (life_ == life) {
    Gauges gauges = gauges_;
    lock.unlock();
    reader.read(tid, gauges);
    lock.lock();
    if (life_ == life) {
      gauges_ = gauges;
      tid = steps_->beat(gauges, monotonicNs());
      sleep(lock, life, kBeatNs);
    }
  }
}

// It runs under the GIL, on whichever thread has that.
void Watch::report(Sampling& sampling, const RecscopeStack& stack) {
  const std::scoped_lock lock(mutex_);
  if (life_ != sampling.life) {
    return;
  }
  const uint64_t now_ns = monotonicNs();
  if (!sampling.weight) {
    const uint64_t collected_ns = steps_->collectedNs(now_ns);
    const uint64_t ns = now_ns - std::exchange(sampling.last_ns, now_ns);
    const uint64_t gc_ns =
        collected_ns - std::exchange(sampling.last_collected_ns, collected_ns);
    sampling.weight = {ns, std::min(gc_ns, ns)};
  }
  const Steps::Target& target = sampling.targets.at(stack.thread);
  Activity activity = Activity::Operator;
  if (!target.is_in_operator) {
    // A thread that took its own sample at once cannot have been waiting.
    constexpr uint64_t kLongEnoughNs = 500'000;
    const uint64_t waited_ns = now_ns - sampling.asked_ns;
    if (waited_ns > kLongEnoughNs &&
        4 * (cpuNsOf(target.thread.tid) - sampling.cpu_ns[stack.thread]) <
            waited_ns) {
      activity = Activity::Waiting;
    } else {
      activity = stack.held_the_gil ? Activity::Python : Activity::Native;
    }
  }
  sampling.frames.clear();
  for (const RecscopeFrame& frame : std::span(stack.frames, stack.num_frames)) {
    sampling.frames.push_back(
        {{frame.file.data, frame.file.size},
         {frame.function.data, frame.function.size},
         frame.line});
  }
  const auto [ns, gc_ns] = sampling.weight.value_or(std::pair(0, 0));
  steps_->addSample(target, sampling.frames, activity, ns, gc_ns);
}

void Watch::sample(uint64_t life, RecscopeSampler sampler) {
  pthread_setname_np(pthread_self(), "recscope-sample");
  std::minstd_rand random(monotonicNs());
  std::uniform_int_distribution pause_ns(kShortestPauseNs, kLongestPauseNs);
  std::unique_lock lock(mutex_);
  if (life_ != life) {
    return;
  }
  Sampling sampling{
      this, life, monotonicNs(), steps_->collectedNs(monotonicNs())};
  std::vector<uint64_t> handles;
  while (sleep(lock, life, pause_ns(random))) {
    sampling.targets = steps_->targets();
    lock.unlock();
    handles.clear();
    sampling.cpu_ns.clear();
    for (const Steps::Target& target : sampling.targets) {
      handles.push_back(target.thread.handle);
      sampling.cpu_ns.push_back(cpuNsOf(target.thread.tid));
    }
    sampling.weight.reset();
    sampling.asked_ns = monotonicNs();
    const RecscopeSampling request{
        .threads = handles.data(),
        .num_threads = handles.size(),
        .report =
            [](void* context, const RecscopeStack* stack) {
              auto& round = *static_cast<Sampling*>(context);
              round.watch->report(round, *stack);
            },
        .context = &sampling};
    if (!handles.empty()) {
      sampler(&request);
    }
    lock.lock();
    if (!sampling.weight) { // No thread was there to stand for this time.
      sampling.last_ns = monotonicNs();
    }
  }
}

} // namespace recscope::observers
