// Which threads have a Tally, and which of those take part in the steps.

#include "observers/steps/steps.h"

namespace recscope::observers {

Tally& Steps::newTally(const Thread& thread) {
  if (spare_.empty()) {
    spare_.push_back(&tallies_.emplace_back(writer_.paths()));
  }
  Tally& tally = *spare_.back();
  spare_.pop_back();
  tally.thread = thread;
  return tally;
}

void Steps::release(Tally& tally) {
  close_ups_.cut(&tally);
  Tally* expected = &tally;
  in_backward_.compare_exchange_strong(expected, nullptr);
  tally.reset();
  spare_.push_back(&tally);
}

Tally* Steps::findThread(uint32_t tid) const {
  const auto found = std::ranges::find(
      threads_, tid, [](const Tally* tally) { return tally->thread.tid; });
  return found != threads_.end() ? *found : nullptr;
}

Tally* Steps::addThread(const Thread& thread, const Moment& now) {
  if (threads_.size() == kMaxTallies) {
    return nullptr;
  }
  Tally& tally = *threads_.emplace_back(&newTally(thread));
  tally.restart(now, nullptr);
  auto& place = by_tid_[thread.tid % by_tid_.size()];
  if (const Tally* other = place.load(std::memory_order_relaxed);
      !has_step_scope_ &&
      (other == nullptr || other->tid == 0 ||
       (other != home_ && other != trainer_))) {
    tally.tid.store(thread.tid, std::memory_order_relaxed);
    place.store(&tally, std::memory_order_release);
  }
  return &tally;
}

bool Steps::isWatched(const Tally& tally) const {
  if (&tally == home_ || &tally == trainer_) {
    return true;
  }
  if (has_step_scope_) {
    return std::ranges::count(scopes_, &tally) != 0;
  }
  return !trains() && (tally.takes_part || tally.cpu_ns);
}

Tally*
Steps::tallyForPhase(const Thread& thread, Phase phase, const Moment& now) {
  if (isWorker()) {
    // A DataLoader worker's dataset may call modules, and those calls are not
    // steps.
    return nullptr;
  }
  const bool is_training =
      phase == Phase::Backward || phase == Phase::Optimizer;
  Tally* tally = findThread(thread.tid);
  if (has_step_scope_) {
    return tally != nullptr || phase != Phase::Forward ? tally
                                                       : addThread(thread, now);
  }
  if (tally != nullptr && tally->takes_part &&
      (tally == trainer_ || !is_training)) [[likely]] {
    return tally;
  }
  // Autograd's worker threads call modules too, and other threads load data for
  // the trainer. Neither kind of thread takes part in the steps.
  const bool may_join =
      in_backward_.load(std::memory_order_relaxed) == nullptr &&
      (is_training || phase == Phase::Forward ||
       (phase == Phase::Data && (!trains() || tally == trainer_)));
  if (!may_join) {
    return tally == home_ && !is_training ? tally : nullptr;
  }
  constexpr uint64_t kAbsenceNs = 10'000'000'000;
  if (is_training && trainer_ != nullptr && tally != trainer_ && trains() &&
      now.ns < trainer_->log.progressNs() + kAbsenceNs) {
    return nullptr;
  }
  if (tally = tally != nullptr ? tally : addThread(thread, now);
      tally == nullptr) {
    writer_.store().count(recording::Loss::StepsDropped);
    return nullptr;
  }
  if (!tally->takes_part) {
    takePart(*tally, now);
  }
  if (is_training) {
    trainer_ = tally;
    tally->log.timeOn(&device_);
  }
  return tally;
}

void Steps::noteThread(const Thread& thread, Moment now, bool is_daemon) {
  constexpr ptrdiff_t kMostThreadsAside = 64;
  const std::scoped_lock lock(lock_);
  prepare(now);
  started_.emplace_back(thread, is_daemon);
  if (has_step_scope_ || trains() || findThread(thread.tid) != nullptr ||
      isWorker() ||
      std::ranges::count(threads_, false, &Tally::takes_part) >
          kMostThreadsAside) {
    return;
  }
  if (Tally* tally = addThread(thread, now)) {
    tally->cpu_ns = cpu_clock_ ? cpu_clock_(thread.tid) : 0;
  }
}

std::vector<Thread> Steps::pythonThreads() {
  const std::scoped_lock lock(lock_);
  const Tally* stepping = tallyForPulse();
  std::vector<Thread> threads{(stepping != nullptr ? stepping : home_)->thread};
  const auto add = [&](const Thread& thread) {
    if (thread.tid != 0 && thread.tid != threads[0].tid) {
      threads.push_back(thread);
    }
  };
  add(home_->thread);
  std::ranges::for_each(started_, add, &std::pair<Thread, bool>::first);
  return threads;
}

Thread Steps::awaitedAtExit() const {
  Thread latest;
  for (const auto& [thread, is_daemon] : started_) {
    latest = is_daemon ? latest : thread;
  }
  return latest;
}

void Steps::forgetThread(uint32_t tid, uint64_t now_ns) {
  const std::scoped_lock lock(lock_);
  std::erase_if(
      started_, [&](const auto& each) { return each.first.tid == tid; });
  for (Tally* tally : scopes_) {
    tally->thread = tally->thread.tid == tid ? Thread() : tally->thread;
  }
  Tally* tally = findThread(tid);
  if (tally == nullptr) {
    return;
  }
  has_ended_a_bystander_ |= !tally->takes_part;
  // The device's libraries may already have freed their state for this thread.
  const NoDeviceAccess no_device(*this);
  // The thread's waiting endings go with its tally, so they must become steps
  // now or never.
  if (lead_.source() == StepSource::None && !tally->endings.empty()) {
    const StepSource source = bestWaitingSource(1);
    if (lead_.isBest(source) ||
        (source <= StepSource::Model && !has_trained_)) {
      giveWayTo(source);
    }
  }
  if (auto& ending = tally->in_round; ending && !isTraining(ending->source)) {
    // The thread was started for one request, so the step lasts until it exits,
    // and includes sending the answer.
    tally->log.cut(
        {now_ns, std::nullopt, collectives_.read(now_ns)},
        /*has_device_event=*/false);
    ending->stretch = tally->log.current();
    ending->ns = tally->log.sinceNs();
    ending->cpu_ns = cpu_clock_ ? std::optional(cpu_clock_(tid)) : std::nullopt;
  }
  endRound(*tally);
  if (tally == trainer_) {
    output_.file(tally->takeSamples(), recording::Stage::BetweenSteps);
    trainer_ = nullptr;
  }
  if (tally == home_) {
    tally->thread = {};
  } else {
    std::erase(threads_, tally);
    release(*tally);
  }
}

} // namespace recscope::observers
