#include "observers/steps/close_ups.h"

#include "recording/format/clock.h"
#include "recording/write/close_ups.h"

namespace recscope::observers {

void CloseUps::begin(Tally& tally, uint64_t steps, uint64_t stretch_ns) {
  cut();
  const Phase phase = tally.log.phaseOf(tally.log.current());
  using enum close_ups::Purpose;
  request_ = stretch_ns == 0 ? captures->wanted() : 0;
  const auto purpose = request_ != 0 ? Capture : Turn;
  if (close_ups::begin(
          tally.thread.tid,
          phase,
          stretch_ns != 0 ? Stretch : purpose,
          device_.streams())) {
    tally_ = &tally;
    stretch_ns_ = stretch_ns;
    head_ = {.step = steps, .start_ns = recording::monotonicNs()};
    is_evaluating_ = false;
  }
}

void CloseUps::follow(const PhaseStart* what) {
  if (what != nullptr && what->phase == Phase::Forward) {
    is_evaluating_ = what->call == CallKind::Evaluation && isTraining(source_);
    if (what->model != 0 && !is_evaluating_) {
      ++head_.calls;
      head_.input_elements += what->input.elements;
    }
  }
  const Phase phase = tally_->log.phaseOf(tally_->log.current());
  close_ups::notePhase(
      phase == Phase::Forward && is_evaluating_ ? Phase::Evaluation : phase,
      device_.streams());
}

void CloseUps::end(bool is_whole) {
  Tally& tally = *std::exchange(tally_, nullptr);
  std::optional<close_ups::FinishedCloseUp> taken = close_ups::end();
  const uint64_t cost_ns = taken ? taken->cost_ns : 0;
  tally.close_up_ns += cost_ns;
  // A close-up with compilation in it has the compiler's own operators. One in
  // which a device graph was captured has operators that never ran there.
  const bool is_usable = taken && !taken->rows.close_up.operators.empty() &&
      taken->rows.close_up.head.phases[Phase::Compile] == 0 &&
      !taken->devices.isBroken();
  if (stretch_ns_ != 0) {
    schedule_.addCost(cost_ns);
  } else if (request_ == 0) {
    // Only scheduled close-ups count against the budget, not requested ones.
    schedule_.noteCloseUp(cost_ns, is_usable && (is_whole || taken->is_cut));
  }
  if (!taken) {
    return;
  }
  recording::CloseUpHead& head = taken->rows.close_up.head;
  head.step = head_.step;
  head.calls = head_.calls;
  head.input_elements = head_.input_elements;
  head.turn =
      is_whole && !taken->is_cut ? 1 + static_cast<uint32_t>(source_) : 0;
  const uint64_t request = is_whole || taken->is_cut ? request_ : 0;
  if (request != 0) {
    captures->count(request);
  }
  Awaited ended{std::move(*taken), request};
  if (!is_usable) {
    deliver(ended);
    return;
  }
  awaited_.push_back(std::move(ended));
  if (!device_.isOn() || awaited_.size() > recording::kMaxCloseUps) {
    writeOldest();
  }
}

void CloseUps::deliver(Awaited& ended) {
  if (auto& [taken, request] = ended; request != 0) {
    captures->deliver(
        request,
        {std::move(taken.rows.close_up),
         std::move(taken.events),
         taken.is_cut});
  }
}

void CloseUps::writeOldest() {
  recording::writeCloseUp(store_, awaited_.front().taken.rows.close_up);
  deliver(awaited_.front());
  awaited_.pop_front();
}

void CloseUps::writeAwaited(Tally& tally) {
  const uint64_t start_ns = recording::monotonicNs();
  const bool is_scheduled = awaited_.front().request == 0;
  try {
    while (!awaited_.empty() &&
           awaited_.front().taken.devices.finish(awaited_.front().taken.rows)) {
      writeOldest();
    }
  } catch (const std::exception&) {
    // DeviceClock warns of a device's errors, so there is no need to here.
    writeOldest();
  }
  const uint64_t cost_ns = recording::monotonicNs() - start_ns;
  tally.close_up_ns += cost_ns;
  schedule_.addCost(is_scheduled ? cost_ns : 0);
}

void CloseUps::flush(Tally& tally) {
  writeTimed(tally);
  while (!awaited_.empty()) {
    writeOldest();
  }
}

void CloseUps::cut(const Tally* tally) {
  if (tally_ != nullptr && (tally == nullptr || tally == tally_)) {
    end(/*is_whole=*/false);
  }
}

void CloseUps::noteTurn(
    Tally& tally,
    const StepEnding& ending,
    bool leads,
    bool is_rank) {
  if (ending.source != source_ && (leads || ending.source < source_)) {
    cut();
    source_ = ending.source;
    schedule_.restart();
  }
  // An ending that becomes a step in hindsight was counted as a turn when it
  // came. Step scopes are exempt from that check, since they may overlap.
  if (ending.source != source_ ||
      (leads && ending.ns <= turn_ns_ && ending.source != StepSource::Scope)) {
    return;
  }
  if (&tally == tally_ && stretch_ns_ == 0) {
    end(/*is_whole=*/true);
  }
  const uint64_t since_ns = std::exchange(turn_ns_, ending.ns);
  schedule_.follows_stalls = device_.isOn();
  schedule_.noteTurn(
      ending.ns - std::min(since_ns, ending.ns), ending.ns, is_rank);
}

void CloseUps::beat(Tally& stepper, uint64_t steps, uint64_t now_ns) {
  constexpr uint64_t kLongestTurnNs = 600'000'000'000;
  if (tally_ != nullptr) {
    const uint64_t most_ns = stretch_ns_ != 0 ? stretch_ns_ : kLongestTurnNs;
    // A server's thread may never get another request, which would end the
    // turn, so the close-up is cut once the thread has idled for a second.
    const bool has_left = !isTraining(source_) && stretch_ns_ == 0 &&
        tally_->idle_at_ns > tally_->log.progressNs() + 1'000'000'000;
    if (close_ups::isCut() || has_left || now_ns > head_.start_ns + most_ns) {
      cut();
    }
  } else if (
      store_.role() != recording::Role::LoaderWorker &&
      !stepper.log.isOpen(Phase::Compile)) {
    if (const uint64_t ns = schedule_.stretchDue(now_ns)) {
      begin(stepper, steps, ns);
    }
  }
}

} // namespace recscope::observers
