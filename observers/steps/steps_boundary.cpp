// How Steps turns the endings of the source that leads into steps.

#include "observers/steps/steps.h"

namespace recscope::observers {

void Steps::noteFirstStep(uint64_t now_ns) {
  if (!hasBegun()) {
    lead_.start(now_ns);
    output_.skipUsage();
    life_.queued_at_first_step_ns = output_.gauges().usage.queued_ns;
    recording::publish(life_.first_step_ns, now_ns);
  }
}

// Makes a thread take part in the steps. What it did before belongs to no step,
// unless it is a thread that was started for a request and has been watched
// since.
void Steps::takePart(Tally& tally, const Moment& now) {
  DeviceClock* device = !trains() || &tally == trainer_ ? &device_ : nullptr;
  constexpr uint64_t kLongestRequestNs = 20'000'000'000;
  if (&tally == home_ || !isWatched(tally) ||
      tally.sampled_ns > kLongestRequestNs) {
    output_.file(tally.takeSamples(), recording::Stage::BetweenSteps);
    tally.restart(now, device);
    tally.cpu_ns =
        cpu_clock_ ? std::optional(cpu_clock_(tally.thread.tid)) : std::nullopt;
  }
  tally.log.timeOn(device);
  tally.takes_part = true;
  noteFirstStep(now.ns);
}

void Steps::commit(Tally& tally, const StepEnding& ending) {
  close_ups_.noteTurn(tally, ending, /*leads=*/true, has_group_);
  if (!avoids_device_) {
    close_ups_.writeTimed(tally);
  }
  output_.add(
      tally.take(ending, recording::samplePauseNs(ageNs(ending.ns))),
      /*may_ask_device=*/!avoids_device_);
  next_training_number_ += isTraining(ending.source) ? 1 : 0;
}

void Steps::endRound(Tally& tally) {
  if (const auto ending = std::exchange(tally.in_round, std::nullopt)) {
    commit(tally, *ending);
  }
}

// Call it when a step of `tally` has ended. If other threads run the steps, the
// main thread's samples are filed as lying between steps.
void Steps::setMainThreadAside(const Tally& tally, uint64_t now_ns) {
  if (&tally == home_) {
    return;
  }
  // The main thread may only have warmed the model up, and left the steps to
  // other threads. After this long without progress, it stops taking part.
  constexpr uint64_t kLongestPauseNs = 1'000'000'000;
  if (home_->takes_part && home_ != trainer_ && home_->log.numOpen() == 0 &&
      home_->endings.empty() &&
      now_ns > home_->log.progressNs() + kLongestPauseNs) {
    endRound(*home_);
    home_->takes_part = false;
  }
  if (!home_->takes_part) {
    output_.file(home_->takeSamples(), recording::Stage::BetweenSteps);
  }
}

void Steps::addToRound(Tally& tally, const StepEnding& ending) {
  lead_.noteEnding(ending.ns);
  const bool has_rounds = ending.source == StepSource::Optimizer ||
      ending.source == StepSource::Model || ending.source == StepSource::Module;
  const Rounds::Place place = has_rounds
      ? tally.rounds.add(ending.identity)
      : Rounds::Place{.begins_a_round = false, .ends_a_round = true};
  if (place.begins_a_round) {
    endRound(tally);
  }
  tally.in_round = ending;
  if (place.ends_a_round) {
    endRound(tally);
  }
  setMainThreadAside(tally, ending.ns);
}

// Makes `source` the leader. The job numbers its training steps without
// counting any others, so the numbering is reset when training takes the lead.
void Steps::passLead(StepSource source) {
  for (Tally* tally : threads_) {
    // A step that is ended by hand includes the optimizers' open round.
    if (source != StepSource::Hand) {
      endRound(*tally);
    }
    tally->rounds = {};
  }
  if (isTraining(source) && !trains() && output_.numSteps() != 0) {
    output_.renumber(next_training_number_);
  }
  lead_.passTo(source);
}

void Steps::noteEnding(Tally& tally, StepSource source, uint64_t identity) {
  if (source == StepSource::None || !tally.takes_part) {
    return;
  }
  StepEnding ending{source, tally.log.current(), tally.log.sinceNs(), identity};
  if (lead_.yieldsAtOnceTo(source)) {
    passLead(source);
  }
  if (cpu_clock_ && !isTraining(source) && mayIdle()) {
    ending.cpu_ns = cpu_clock_(tally.thread.tid);
  }
  if (source != lead_.source()) {
    noteWaitingEnding(tally, ending);
    return;
  }
  if (isTraining(source)) {
    tally.log.endBatch(has_trained_);
    // The loaded batch belongs to this step, and must not end another.
    tally.next_batch = StepSource::None;
  }
  addToRound(tally, ending);
  if (!tally.in_round) {
    beginCloseUpAfter(tally);
  }
}

// Keeps an ending whose source does not lead. It may still count as a turn,
// because a short job can end before any source leads, and needs close-ups too.
void Steps::noteWaitingEnding(Tally& tally, const StepEnding& ending) {
  tally.endings.push_back(ending);
  tally.endings.back().rss_bytes = output_.gauges().pressure.rss_bytes;
  tally.endings.back().usage = output_.gauges().usage;
  close_ups_.writeTimed(tally);
  const bool is_call = ending.source == StepSource::Model;
  if (lead_.source() == StepSource::None &&
      (lead_.isBest(ending.source) ||
       (!has_trained_ && ending.source <= StepSource::Model)) &&
      (!is_call || tally.waiting_rounds.add(ending.identity).ends_a_round)) {
    close_ups_.noteTurn(tally, ending, /*leads=*/false, has_group_);
    if (close_ups_.goesBy(ending.source)) {
      tally.setScopesAside(ending);
      beginCloseUpAfter(tally);
    }
  }
  giveWayIfDue(ending.ns);
}

void Steps::beginCloseUpAfter(Tally& tally) {
  if (&tally == &stepper()) {
    close_ups_.beginIfDue(tally, output_.numSteps());
  }
}

// Returns the best source that has had at least `least_endings` endings since
// the leader's last one, or None.
StepSource Steps::bestWaitingSource(size_t least_endings) const {
  std::array<size_t, static_cast<size_t>(StepSource::None)> counts{};
  for (const Tally* tally : threads_) {
    for (const StepEnding& ending : tally->endings) {
      counts[static_cast<size_t>(ending.source)] +=
          ending.ns >= lead_.latestNs() ? 1 : 0;
    }
  }
  return static_cast<StepSource>(
      std::ranges::find_if(
          counts, [&](size_t n) { return n >= least_endings; }) -
      counts.begin());
}

void Steps::giveWayTo(StepSource source) {
  std::vector<std::pair<StepEnding, Tally*>> waiting;
  for (Tally* tally : threads_) {
    for (const StepEnding& ending : std::exchange(tally->endings, {})) {
      if (ending.source == source && ending.ns >= lead_.latestNs()) {
        waiting.emplace_back(ending, tally);
      }
    }
  }
  std::ranges::stable_sort(
      waiting, {}, [](const auto& each) { return each.first.ns; });
  passLead(source);
  for (const auto& [ending, tally] : waiting) {
    if (tally->takes_part) {
      addToRound(*tally, ending);
    }
  }
}

// Passes the lead to a waiting source if the leader has been silent for long
// enough. A rank that trains keeps its leader until the job is over, because
// all ranks must count their steps alike even if one alone evaluates for long.
void Steps::giveWayIfDue(uint64_t now_ns, bool is_over) {
  const bool is_held =
      is_in_trainer_ || has_step_scope_ || (has_group_ && trains() && !is_over);
  // If there is a heartbeat, it does the search through the endings, so that
  // the job's threads need not.
  if (is_held || !hasBegun() ||
      (!is_over && !avoids_device_ && suspension_.hasHeartbeat()) ||
      !lead_.yieldsTo(StepSource::Hand, now_ns, is_over)) {
    return;
  }
  StepSource source = bestWaitingSource(2);
  if (source == StepSource::None && is_over &&
      lead_.source() == StepSource::None) {
    source = bestWaitingSource(1);
  }
  if (source != StepSource::None && lead_.yieldsTo(source, now_ns, is_over)) {
    giveWayTo(source);
  }
}

void Steps::trim(Tally& tally) {
  if (!tally.isFull()) [[likely]] {
    return;
  }
  if (lead_.source() == StepSource::None && !has_trained_) {
    if (const StepSource source = bestWaitingSource(2);
        source <= StepSource::Model) {
      giveWayTo(source);
    }
  }
  if (tally.isFull()) {
    endRound(tally);
  }
  if (tally.isFull()) {
    tally.trim(has_trained_);
  }
}

Tally*
Steps::beginStep(const Thread& thread, std::string_view args, Moment now) {
  const std::scoped_lock lock(lock_);
  prepare(now);
  if (scopes_.size() == kMaxTallies) {
    writer_.store().count(recording::Loss::StepsDropped);
    return nullptr;
  }
  if (scopes_.empty()) {
    output_.skipUsage();
  }
  noteFirstStep(now.ns);
  Tally& tally = *scopes_.emplace_back(&newTally(thread));
  if (const Tally* outer = findThread(thread.tid)) {
    tally.log.inheritOpenPhases(outer->log);
  }
  tally.restart(now, &device_);
  tally.args = args;
  close_ups_.beginIfDue(tally, output_.numSteps());
  return &tally;
}

void Steps::endStep(Tally& tally, Moment now) {
  const std::scoped_lock lock(lock_);
  prepare(now);
  tally.log.cut(now);
  tally.log.endBatch(has_trained_);
  commit(tally, {StepSource::Scope, tally.log.current(), tally.log.sinceNs()});
  setMainThreadAside(tally, now.ns);
  std::erase(scopes_, &tally);
  release(tally);
}

void Steps::endStepByHand(const Thread& thread, Moment now) {
  const std::scoped_lock lock(lock_);
  if (has_step_scope_) {
    return;
  }
  prepare(now);
  if (trainer_ == nullptr) {
    Tally* own = findThread(thread.tid);
    trainer_ = own != nullptr && isWatched(*own) ? own : home_;
  }
  Tally& tally = *trainer_;
  // No phase may have marked the start of the first step.
  noteFirstStep(now.ns);
  tally.takes_part = true;
  tally.log.timeOn(&device_);
  now.next_node = tally.thread.tid == thread.tid ? now.next_node : std::nullopt;
  tally.log.cut(now);
  noteEnding(tally, StepSource::Hand);
}

void Steps::beginTraining(uint64_t number) {
  const std::scoped_lock lock(lock_);
  if (has_step_scope_) {
    return;
  }
  for (Tally* tally : threads_) {
    endRound(*tally);
  }
  lead_.passTo(StepSource::Hand);
  is_in_trainer_ = true;
  output_.renumber(next_training_number_ = number);
}

void Steps::endTraining() {
  const std::scoped_lock lock(lock_);
  if (std::exchange(is_in_trainer_, false)) {
    lead_.handOverTo(StepSource::Optimizer);
  }
}

void Steps::expectOptimizer() {
  const std::scoped_lock lock(lock_);
  lead_.expect(StepSource::Optimizer);
}

StepTotals Steps::totals(uint64_t first) {
  const std::scoped_lock lock(lock_);
  StepTotals totals = output_.totals(first);
  // With one optimizer, the first round is known to be over only when the
  // second begins, so an open first round is reported as a step.
  if (const auto& ending = stepper().in_round; ending && totals.steps == 0) {
    totals.steps = 1;
    totals.phases = stepper().phasesUntil(*ending);
    totals.longest_ns = totals.phases.sum();
  }
  return totals;
}

void Steps::finish(uint64_t now_ns) {
  const std::scoped_lock lock(lock_);
  skipSuspension(now_ns);
  close_ups_.cut();
  stepper().log.endBatch(has_trained_, /*is_last=*/true);
  giveWayIfDue(now_ns, /*is_over=*/true);
  for (Tally* tally : threads_) {
    endRound(*tally);
  }
  output_.flush();
  close_ups_.flush(stepper());
  // The device lags the host, so the first samples after the last step were
  // taken while the device still worked on the steps.
  output_.file(
      stepper().takeFirstSamples(output_.lagNs()), recording::Stage::Steps);
  output_.file(stepper().takeSamples(), recording::Stage::Shutdown);
  output_.file(home_->takeSamples(), recording::Stage::Shutdown);
}

} // namespace recscope::observers
