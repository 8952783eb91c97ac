// How Steps tells where the job is, for an allocation, a stack sample or a
// heartbeat.

#include <ranges>

#include "observers/steps/steps.h"

namespace recscope::observers {

using recording::publish;
using recording::SampleKey;

recording::FrameId Steps::frameOf(
    uint64_t line,
    const RecscopeLocator& locator) {
  if (const auto known = line_frames_.find(line); known != line_frames_.end()) {
    return known->second;
  }
  if (line_frames_.size() == recording::kMaxStackFrames) {
    line_frames_.clear(); // A job may generate new code without end.
  }
  struct Asking {
    recording::SampleWriter& samples;
    recording::FrameId& frame;
  } asking{writer_.samples(), line_frames_[line]};
  locator.describe_line(
      [](void* context, const RecscopeFrame* frame) {
        const auto& [samples, id] = *static_cast<Asking*>(context);
        const recording::SampledFrame only{
            {frame->file.data, frame->file.size},
            {frame->function.data, frame->function.size},
            frame->line};
        id = samples.intern({&only, 1}, /*is_start_up=*/false);
      },
      &asking);
  return asking.frame;
}

recording::Maker Steps::locate(
    Tally* tally,
    const Thread& thread,
    bool is_backward,
    Moment now,
    const RecscopeLocator* locator) {
  const uint64_t line = locator != nullptr ? locator->identify_line() : 0;
  const std::scoped_lock lock(lock_);
  recording::Maker maker{.ns = now.ns};
  maker.frame = line != 0 ? frameOf(line, *locator) : 0;
  tally = has_step_scope_ ? tally : findThread(thread.tid);
  if (tally != nullptr) {
    maker.phase = tally->log.likelyPhase(now);
  }
  if (is_backward && maker.phase != Phase::Communication) {
    maker.phase = Phase::Backward;
  }
  if (has_step_scope_ ? !scopes_.empty() : hasBegun()) {
    const uint64_t ended = output_.numSteps();
    maker.step = ended == 0 && stepper().in_round ? 1 : ended;
  }
  return maker;
}

bool Steps::mayIdle() const {
  return lead_.source() == StepSource::None ? !has_trained_
                                            : !isTraining(lead_.source());
}

void Steps::noteBirth(uint64_t birth_ns) {
  const std::scoped_lock lock(lock_);
  publish(life_.birth_ns, std::min(life_.birth_ns, birth_ns));
  writer_.store().noteStart(birth_ns);
}

void Steps::addEarlySample(
    std::span<const recording::SampledFrame> stack,
    uint64_t ns) {
  const std::scoped_lock lock(lock_);
  writer_.samples().add(
      SampleKey{
          writer_.samples().intern(stack, /*is_start_up=*/true),
          recording::kRootPath,
          Phase::Other,
          recording::Stage::Startup,
          /*is_idle=*/false},
      recording::Activity::Python,
      ns);
}

uint64_t Steps::wake(uint64_t now_ns) {
  const uint64_t cpu_ns = cpu_clock_ ? cpu_clock_(0) : 0;
  const std::scoped_lock lock(lock_);
  skipSuspension(now_ns);
  suspension_.wake(now_ns, cpu_ns);
  return life_.suspended_ns;
}

uint64_t Steps::planSample(uint64_t now_ns, double factor) {
  const std::scoped_lock lock(lock_);
  uint64_t ns = recording::samplePauseNs(ageNs(now_ns));
  ns = std::min(ns, output_.idle_estimator.wantedPauseNs().value_or(ns));
  ns = static_cast<uint64_t>(factor * static_cast<double>(ns));
  suspension_.expectSample(now_ns + ns);
  return ns;
}

std::vector<Steps::Target> Steps::targets() {
  const std::scoped_lock lock(lock_);
  std::vector<Target> targets;
  const auto add = [&](Tally* tally, bool may_idle) {
    const Thread& thread = tally->thread;
    const auto is_same = [&](const Target& other) {
      return other.thread.tid == thread.tid;
    };
    if (thread.tid != 0 && std::ranges::none_of(targets, is_same)) {
      targets.push_back(
          {.thread = thread,
           .tally = tally,
           .stretch = tally->log.current(),
           .path = tally->innermost.load(std::memory_order_relaxed),
           .in_operator = torch_private::inOperator(thread.probe),
           .may_idle = may_idle && tally->log.numOpen() == 0,
           .takes_part = tally->takes_part,
           .is_bystander = may_idle && !tally->takes_part && tally != home_,
           .awaited = tally == home_ ? awaitedAtExit() : Thread()});
    }
  };
  // If several step scopes share a thread, as under asyncio, the latest gets
  // the sample.
  for (Tally* tally : std::views::reverse(scopes_)) {
    add(tally, /*may_idle=*/false);
  }
  for (Tally* tally : threads_) {
    if (isWatched(*tally)) {
      add(tally, /*may_idle=*/true);
    }
  }
  return targets;
}

void Steps::addSample(
    const Target& target,
    const Sample& sample,
    uint64_t ns,
    uint64_t now_ns) {
  const std::scoped_lock lock(lock_);
  Tally& tally = *target.tally;
  if (tally.thread.tid != target.thread.tid ||
      (sample.stack.empty() && !tally.last_sample)) {
    return; // The target's step or thread has ended since it was listed.
  }
  const Phase phase = tally.log.phaseOf(target.stretch);
  const recording::FrameId frame_before =
      tally.last_sample.value_or(Tally::LastSample()).frame;
  if (!sample.stack.empty()) {
    const bool is_start_up = output_.numSteps() == 0 ||
        phase == Phase::Compile || !(tally.takes_part || has_step_scope_);
    tally.last_sample = {
        writer_.samples().intern(sample.stack, is_start_up), sample.activity};
    ++tally.num_samples;
    tally.sampled_ns += ns;
  }
  const auto [frame, activity, _] =
      tally.last_sample.value_or(Tally::LastSample());
  const bool is_idle = sample.is_idle;
  tally.last_sample = {frame, activity, is_idle};
  // A wait that polls moves about inside its library, so a waiting thread has
  // moved only if the user's line has changed.
  const auto& samples = writer_.samples();
  if (activity == recording::Activity::Waiting
          ? samples.lineOf(frame) != samples.lineOf(frame_before)
          : frame != frame_before) {
    tally.moved_ns = now_ns;
  }
  tally.idle_at_ns = is_idle ? now_ns : tally.idle_at_ns;

  const bool is_waiting_for_ranks =
      phase == Phase::Other && collectives_.open != 0;
  const auto fixed =
      is_waiting_for_ranks ? std::optional(Phase::Communication) : std::nullopt;
  const SampleKey key{
      frame,
      target.path,
      fixed.value_or(phase),
      hasBegun() ? recording::Stage::Open : recording::Stage::Startup,
      is_idle};
  // The samples of threads other than the main one and the trainer are written
  // only once they turn out to be in a step.
  const bool is_in_file =
      has_step_scope_ || &tally == home_ || &tally == trainer_;
  if (is_in_file && !writer_.samples().add(key, activity, ns)) {
    return;
  }
  tally.addSample(key, is_in_file, ns, target.stretch, fixed);
  if (has_step_scope_ ? &tally != home_ || scopes_.empty()
                      : &tally == &stepper()) {
    publish(writer_.store().file().pulse.latest_frame, frame);
  }
}

// Returns the tally of the open step that has gone longest without progress, or
// null if no step is open.
Tally* Steps::tallyForPulse() {
  if (trains()) {
    return stepper().takes_part ? &stepper() : nullptr;
  }
  const auto progressOf = [](const Tally* tally) {
    return tally->log.progressNs();
  };
  std::vector<Tally*> open = scopes_;
  // The thread with the latest progress, among those that are between phases.
  Tally* latest = nullptr;
  for (Tally* tally : threads_) {
    // A thread that has stopped idling has been given a request.
    const bool has_request = tally->idle_at_ns > progressOf(tally) &&
        tally->last_sample && !tally->last_sample->is_idle;
    if (tally->takes_part && (tally->log.numOpen() != 0 || has_request)) {
      open.push_back(tally);
    } else if (
        tally->takes_part && progressOf(tally) >= output_.endNs() &&
        (latest == nullptr || progressOf(tally) > progressOf(latest))) {
      latest = tally;
    }
  }
  if (!open.empty()) {
    return *std::ranges::min_element(open, {}, [](const Tally* tally) {
      return tally->progressNs(/*may_idle=*/true);
    });
  }
  // Without samples, a thread between phases cannot be told from one that waits
  // for a request.
  return latest != nullptr && (latest->last_sample || !mayIdle()) ? latest
                                                                  : nullptr;
}

uint64_t Steps::stillSinceNs() {
  const std::scoped_lock lock(lock_);
  const Tally* stepping = tallyForPulse();
  const Tally& tally = stepping != nullptr ? *stepping : *home_;
  // Before its first step, a job has no request to wait for, so no wait is
  // idle.
  const bool is_idle = tally.last_sample && tally.last_sample->is_idle &&
      mayIdle() && hasBegun();
  return is_idle || !tally.last_sample
      ? 0
      : std::max(tally.moved_ns, tally.log.progressNs());
}

recording::FrameId Steps::intern(
    std::span<const recording::SampledFrame> stack) {
  const std::scoped_lock lock(lock_);
  return writer_.samples().intern(stack, /*is_start_up=*/false);
}

Steps::NextBeat Steps::beat(const Gauges& gauges, uint64_t now_ns) {
  const std::scoped_lock lock(lock_);
  const NoDeviceAccess no_device(*this);
  skipSuspension(now_ns);
  output_.setGauges(gauges);
  recording::File& file = writer_.store().file();
  file.pressure = gauges.pressure;
  file.pressure.is_current = 1;
  if (!hasBegun()) {
    publish(life_.queued_at_first_step_ns, gauges.usage.queued_ns);
  }
  giveWayIfDue(now_ns);
  if (const auto note =
          device_use_.add(gauges.device.uses, output_.numSteps(), now_ns)) {
    recording::writeNote(writer_.store(), "device_use", *note);
  }
  close_ups_.beat(stepper(), output_.numSteps(), now_ns);
  for (Tally* tally : threads_) {
    if (mayIdle() && tally->idle_at_ns > tally->log.progressNs()) {
      endRound(*tally);
    }
  }

  const Tally* stepping = tallyForPulse();
  const Tally& tally = stepping != nullptr ? *stepping : *home_;
  recording::Pulse& pulse = file.pulse;
  publish(
      pulse.progress_ns, stepping != nullptr ? tally.progressNs(mayIdle()) : 0);
  publish(
      pulse.phase,
      static_cast<uint64_t>(tally.log.phaseOf(tally.log.current())));
  publish(pulse.stuck_frame, tally.stuckFrame());
  publish(pulse.heartbeat_ns, now_ns);
  // Only the heartbeat can end a close-up that no step ends, so it beats at its
  // fastest while one is open.
  const uint64_t pause_ns = close_ups_.isOpen()
      ? kShortestBeatNs
      : beatPauseNs(ageNs(now_ns), gauges.pressure);
  suspension_.beat(now_ns, gauges.usage.cpu_ns, pause_ns);
  output_.is_heartbeat_slow = pause_ns > 2 * kShortestBeatNs;
  return {tally.thread.tid, pause_ns};
}

void Steps::endBeats() {
  const std::scoped_lock lock(lock_);
  suspension_ = {};
  output_.is_heartbeat_slow = false;
  publish(writer_.store().file().pressure.is_current, 0);
}

} // namespace recscope::observers
