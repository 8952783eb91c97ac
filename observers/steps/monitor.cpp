#include "observers/steps/monitor.h"

#include <random>

#include "classes/warning.h"
#include "observers/steps/copied_pages.h"
#include "observers/steps/hang_detector.h"
#include "observers/steps/sampling_round.h"
#include "recording/format/clock.h"
#include "recording/live/background.h"

namespace recscope::observers {
namespace {

using recording::monotonicNs;

std::atomic<RecscopeSampler> the_sampler{nullptr};

} // namespace

void Monitor::setSampler(RecscopeSampler sampler) {
  the_sampler = sampler;
}

// Tells the running threads to end, and starts new ones if there are steps to
// watch, there is a sampler, and the monitor is not paused.
void Monitor::restart() {
  ++life_;
  changed_.notify_all();
  std::ranges::move(std::exchange(running_, {}), std::back_inserter(ended_));
  const RecscopeSampler sampler = the_sampler;
  if (steps_ == nullptr || pauses_ != 0 || sampler == nullptr) {
    return;
  }
  try {
    running_.push_back(
        recording::startInBackground(
            "recscope-beat", std::bind_front(&Monitor::beat, this, life_)));
    if (!is_sampling_off_) {
      running_.push_back(
          recording::startInBackground(
              "recscope-sample",
              std::bind_front(&Monitor::sample, this, life_, sampler)));
    }
  } catch (const std::system_error& error) {
    warn(std::string("cannot start the threads that sample: ") + error.what());
  }
}

void Monitor::attach(Steps& steps) {
  const std::scoped_lock lock(mutex_);
  steps_ = &steps;
  is_sampling_off_ = false;
  taken_ = torn_ = 0;
  gauges_ = {};
  restart();
}

void Monitor::detach() {
  const std::scoped_lock lock(mutex_);
  steps_ = nullptr;
  restart();
}

void Monitor::pause() {
  const std::scoped_lock lock(mutex_);
  ++pauses_;
  if (steps_ != nullptr) {
    steps_->endBeats();
  }
  restart();
}

void Monitor::resume() {
  const std::scoped_lock lock(mutex_);
  if (pauses_ != 0) {
    --pauses_;
    restart();
  }
}

void Monitor::join() {
  std::unique_lock lock(mutex_);
  auto threads = std::exchange(ended_, {});
  lock.unlock();
  std::ranges::for_each(threads, &std::thread::join);
}

// Returns false if the thread is to end.
bool Monitor::sleep(
    std::unique_lock<std::mutex>& lock,
    uint64_t life,
    uint64_t ns) {
  return !changed_.wait_for(
      lock, std::chrono::nanoseconds(ns), [&] { return life_ != life; });
}

void Monitor::beat(uint64_t life) {
  GaugeReader reader;
  CopiedPages pages;
  uint32_t tid = 0;
  uint64_t peak_bytes = 0;
  const auto cores = std::max(std::lround(reader.numCores()), 1L);
  std::unique_lock lock(mutex_);
  if (life_ == life) {
    steps_->note("cores", std::to_string(cores));
  }
  while (life_ == life) {
    Gauges gauges = gauges_;
    const std::vector<std::string> bus_ids = steps_->busIds();
    const bool is_worker = steps_->isWorker();
    lock.unlock();
    reader.read(tid, gauges);
    reader.readDevices(bus_ids, monotonicNs(), gauges);
    const auto own_pages = is_worker ? pages.read(monotonicNs()) : std::nullopt;
    lock.lock();
    if (life_ == life) {
      if (own_pages) {
        steps_->note("pages", *own_pages);
      }
      if (gauges.peak_rss_bytes > peak_bytes) {
        peak_bytes = gauges.peak_rss_bytes;
        steps_->note("peak", std::to_string(peak_bytes));
      }
      gauges_ = gauges;
      const Steps::NextBeat next = steps_->beat(gauges, monotonicNs());
      tid = next.tid;
      sleep(lock, life, next.pause_ns);
    }
  }
}

// Counts a sample whose stack changed too fast to be read. Every job has a few,
// so they are reported as a loss only once they could shift a line's share.
void Monitor::noteTorn() {
  ++torn_;
  if (torn_ >= 20 && torn_ * 50 >= taken_) {
    steps_->count(recording::Loss::SamplesTorn, std::exchange(torn_, 0));
    taken_ = 0;
  }
}

void Monitor::sample(uint64_t life, RecscopeSampler sampler) {
  std::minstd_rand random(monotonicNs());
  uint64_t last_ns = monotonicNs();
  SamplingRound round(sampler);
  HangDetector stuck(sampler);
  std::unique_lock lock(mutex_);
  uint64_t suspended_ns = life_ == life ? steps_->wake(last_ns) : 0;
  // The pause is random, so that the samples cannot fall into step with a loop
  // of the job's.
  const auto nextPauseNs = [&] {
    return steps_->planSample(
        monotonicNs(), std::uniform_real_distribution(0.5, 1.5)(random));
  };
  while (life_ == life && sleep(lock, life, nextPauseNs())) {
    const uint64_t now_ns = monotonicNs();
    uint64_t ns = now_ns - std::exchange(last_ns, now_ns);
    const uint64_t before_ns =
        std::exchange(suspended_ns, steps_->wake(now_ns));
    ns -= std::min(ns, suspended_ns - before_ns);
    const std::vector<Steps::Target> targets = steps_->targets();
    const bool has_ended_a_thread = steps_->hasEndedABystander();
    const auto request = steps_->probeIfDue(ns, now_ns);
    lock.unlock();
    // The probe comes before the stacks are read, since the sampler may have
    // taken the CPU from the thread that keeps the devices busy.
    const auto are_idle = request ? probe(request->streams) : std::nullopt;
    const auto readings = round.take(targets, has_ended_a_thread);
    lock.lock();
    if (life_ != life) {
      return;
    }
    for (const auto& [target, result, sample, is_synchronizing] : readings) {
      if (result == RecscopeSampled::Taken) {
        taken_ += sample.stack.empty() ? 0 : 1;
        steps_->addSample(target, sample, ns, now_ns);
        if (request && are_idle) {
          steps_->addProbe(target, *are_idle && !is_synchronizing, request->ns);
        }
      } else if (result == RecscopeSampled::Torn) {
        noteTorn();
      } else if (result == RecscopeSampled::Off) {
        steps_->count(recording::Loss::SamplingOff);
        is_sampling_off_ = true;
        return;
      }
    }
    if (const auto threads = stuck.due(*steps_, now_ns); !threads.empty()) {
      lock.unlock();
      const HangDetector::Look look = stuck.look(threads, now_ns);
      lock.lock();
      if (life_ == life) {
        stuck.write(*steps_, look, now_ns);
      }
    }
  }
}

} // namespace recscope::observers
