// How Steps divides time into phases.

#include "observers/steps/steps.h"

namespace recscope::observers {

using recording::publish;

Steps::Steps(
    recording::Writer& writer,
    const Thread& thread,
    uint64_t now_ns,
    CpuClock cpu_clock)
    : writer_(writer),
      life_(writer.store().file().life),
      has_step_scope_(writer.stepName().has_value()),
      cpu_clock_(std::move(cpu_clock)),
      launches_(writer.store()),
      output_(writer, device_),
      close_ups_(writer.store(), device_, now_ns) {
  life_.birth_ns = now_ns;
  // A first step that begins before the first heartbeat must not be charged
  // with the process's earlier CPU time.
  if (cpu_clock_) {
    output_.setGauges({.usage = {.cpu_ns = cpu_clock_(0)}});
  }
  if (const auto& name = writer.stepName()) {
    lead_.passTo(StepSource::Scope);
    life_.step_name_bytes =
        recording::cutAtCharacter(*name, life_.step_name.size())
            .copy(life_.step_name.data(), life_.step_name.size());
  }
  home_ = addThread(thread, {.ns = now_ns});
}

// Leaves the time for which the whole process was suspended out of the steps.
// The job's own threads call this too, since one of them may be the first to
// run again.
void Steps::skipSuspension(uint64_t now_ns) {
  if (!cpu_clock_ || !suspension_.isOverdue(now_ns)) [[likely]] {
    return;
  }
  if (const uint64_t ns = suspension_.takeNs(now_ns, cpu_clock_(0))) {
    publish(life_.suspended_ns, life_.suspended_ns + ns);
    lead_.skip(ns);
    for (Tally& tally : tallies_) {
      tally.log.skip(ns, now_ns);
    }
  }
}

void Steps::prepare(Moment& now) {
  skipSuspension(now.ns);
  suspension_.noteJobRan(now.ns);
  now.collective_ns = collectives_.read(now.ns);
}

uint64_t Steps::beginPhase(
    Tally* tally,
    const Thread& thread,
    PhaseStart what,
    Moment now) {
  const std::scoped_lock lock(lock_);
  prepare(now);
  const Phase phase = what.phase;
  Tally* in_backward = in_backward_.load(std::memory_order_relaxed);
  if (phase == Phase::Communication && what.is_in_backward &&
      in_backward != nullptr) {
    // A device's nodes run on autograd's worker thread, which has no tally.
    tally = in_backward;
  } else if (!has_step_scope_ || tally == nullptr) {
    tally = tallyForPhase(thread, phase, now);
  }
  // A step may replay dozens of graphs, so device events are recorded around
  // them all and not around each.
  if (what.is_replay && what.source == StepSource::Model && tally != nullptr) {
    const bool is_first =
        trains() ? !tally->log.hasFinished(Phase::Forward) : !tally->in_round;
    what.has_event_before = is_first;
    what.has_device_event =
        trains() ? is_first : tally->rounds.mayEndWith(what.identity);
  }
  if (tally == nullptr ||
      !tally->log.begin(what, ++last_token_, now, has_trained_)) {
    return 0;
  }
  if (phase == Phase::Backward) {
    has_trained_ = true;
    in_backward_.store(tally, std::memory_order_release);
  } else if (phase == Phase::Optimizer) {
    lead_.expect(StepSource::Optimizer);
  } else if (phase == Phase::Communication) {
    showCommunication(/*has_begun=*/true, now.ns);
  } else if (phase == Phase::Forward && tally->next_batch != StepSource::None) {
    lead_.expect(tally->next_batch = StepSource::Batch);
  } else if (what.source == StepSource::Batch && tally->log.numOpen() == 1) {
    noteEnding(*tally, std::exchange(tally->next_batch, StepSource::Load));
  }
  // A server's next step is on whichever thread gets the next request.
  if (phase == Phase::Forward && !has_step_scope_ && tally != &stepper() &&
      !trains() && tally->log.numOpen() == 1) {
    close_ups_.beginIfDue(*tally, output_.numSteps());
  }
  close_ups_.notePhase(*tally, &what);
  trim(*tally);
  return last_token_;
}

uint64_t Steps::waitedSinceLastNode(uint64_t now_ns) {
  const std::scoped_lock lock(lock_);
  return collectives_.busySince(
      last_node_ns_.load(std::memory_order_relaxed), now_ns);
}

void Steps::endPhase(
    Tally* tally,
    uint64_t token,
    Moment now,
    uint64_t optimizer,
    bool has_thrown) {
  const std::scoped_lock lock(lock_);
  // A phase may end on another thread than it began on, or outside the step's
  // scope, so its tally may not be the one that was passed.
  const auto has_it = [&](const Tally* each) {
    return each != nullptr && each->log.isOpen(token);
  };
  if (!has_it(tally)) {
    const auto found = std::ranges::find_if(threads_, has_it);
    tally = found != threads_.end()
        ? *found
        : in_backward_.load(std::memory_order_relaxed);
    if (!has_it(tally)) {
      return;
    }
  }
  prepare(now);
  const uint64_t waited_ns = collectives_.busySince(
      last_node_ns_.load(std::memory_order_relaxed), now.ns);
  // DDP launches its last reduction from the last node, or the one before it.
  const PhaseLog::Tail tail{
      .waited_ns = waited_ns,
      .follows_launch =
          nodes_since_launch_.load(std::memory_order_relaxed) <= 2};
  const bool was_communicating = tally->log.isOpen(Phase::Communication);
  const bool was_in_backward = tally->log.isOpen(Phase::Backward);
  const uint64_t waited_before_ns = stepper().log.waitedNs();
  const PhaseStart what =
      tally->log.end(token, now, tail).value_or(PhaseStart{Phase::Other});
  if (was_communicating && !tally->log.isOpen(Phase::Communication)) {
    showCommunication(/*has_begun=*/false, now.ns);
  }
  // DDP's wait is a part of the backward pass.
  const bool was_reducing =
      was_in_backward && waited_ns != 0 && !tally->log.isOpen(Phase::Backward);
  if (has_thrown && (was_communicating || was_reducing)) {
    const uint64_t since_ns = was_communicating
        ? communicating_.since_ns
        : last_node_ns_.load(std::memory_order_relaxed);
    has_failed_ = true;
    launches_.showStretch(since_ns, now.ns, has_failed_);
  }
  if (stepper().log.waitedNs() != waited_before_ns) {
    launches_.endWait(now.ns, stepper().log.waitedNs());
  }
  close_ups_.notePhase(*tally);
  if (what.source == StepSource::Optimizer) {
    if (!tally->log.isInOptimizerStep()) {
      noteEnding(*tally, what.source, optimizer);
    }
  } else if (what.source != StepSource::Batch && tally->log.numOpen() == 0) {
    noteEnding(*tally, what.source, what.identity);
  }
  if (in_backward_.load(std::memory_order_relaxed) == tally &&
      !tally->log.isOpen(Phase::Backward)) {
    in_backward_.store(nullptr, std::memory_order_relaxed);
  }
}

void Steps::beginCollection(const Thread& thread, bool is_full, Moment now) {
  const std::scoped_lock lock(lock_);
  prepare(now);
  collection_token_ = ++last_token_;
  for (const auto* tallies : {&threads_, &scopes_}) {
    for (Tally* tally : *tallies) {
      const bool is_own = tally->thread.tid == thread.tid;
      const bool is_idle = tally->last_sample && tally->last_sample->is_idle;
      if (is_own ? isWatched(*tally) || tally->takes_part
                 : isWatched(*tally) && !is_idle) {
        // Collections of the young generations are too many and too short to
        // time on a device.
        tally->log.begin(
            {.phase = Phase::Gc, .has_device_event = is_own && is_full},
            collection_token_,
            {now.ns, is_own ? now.next_node : std::nullopt, now.collective_ns},
            has_trained_);
        if (is_own) {
          close_ups_.notePhase(*tally);
        }
        trim(*tally);
      }
    }
  }
}

void Steps::endCollection(const Thread& thread, Moment now) {
  const std::scoped_lock lock(lock_);
  prepare(now);
  for (const auto* tallies : {&threads_, &scopes_}) {
    for (Tally* tally : *tallies) {
      const bool is_own = tally->thread.tid == thread.tid;
      tally->log.end(
          collection_token_,
          {now.ns, is_own ? now.next_node : std::nullopt, now.collective_ns});
      if (is_own) {
        close_ups_.notePhase(*tally);
      }
    }
  }
}

void Steps::showCommunication(bool has_begun, uint64_t now_ns) {
  has_begun ? communicating_.begin(now_ns) : communicating_.end(now_ns);
  if (has_failed_) {
    // The collectives that were queued behind a failed one fail in turn, and
    // must not overwrite its interval.
    return;
  }
  launches_.showStretch(
      communicating_.since_ns,
      communicating_.open != 0 ? 0 : communicating_.until_ns);
}

void Steps::joinGroup(const recording::Group& group) {
  const std::scoped_lock lock(lock_);
  has_group_ = true;
  launches_.join(group);
}

void Steps::noteLaunch(
    const recording::Group& group,
    std::string_view name,
    uint64_t now_ns) {
  const std::scoped_lock lock(lock_);
  nodes_since_launch_.store(0, std::memory_order_relaxed);
  if (std::exchange(has_failed_, false)) {
    launches_.showStretch(now_ns, communicating_.open != 0 ? 0 : now_ns);
  }
  launches_.launch(group, name, now_ns, stepper().log.waitedNs());
}

void Steps::beginCollective(uint64_t now_ns) {
  const std::scoped_lock lock(lock_);
  collectives_.begin(now_ns);
  showCommunication(/*has_begun=*/true, now_ns);
}

void Steps::endCollective(uint64_t now_ns) {
  const std::scoped_lock lock(lock_);
  collectives_.end(now_ns);
  showCommunication(/*has_begun=*/false, now_ns);
}

} // namespace recscope::observers
