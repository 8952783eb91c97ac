#include "observers/steps/phase_log.h"

#include <algorithm>
#include <utility>

namespace recscope::observers {
namespace {

constexpr size_t kMaxOpenPhases = 16;

} // namespace

void PhaseLog::restart(const Moment& now, DeviceClock* device) {
  first_ = current() + 1;
  stretches_.clear();
  beginStretch();
  since_ = now;
  progress_ns_ = now.ns;
  batch_ = {.first = first_};
  device_ = device;
  start_event_ = device != nullptr ? device->record() : nullptr;
}

// `edge` is the phase that begins or ends now.
void PhaseLog::finishStretch(const Moment& now, const PhaseStart& edge) {
  Stretch& stretch = stretches_.back();
  // Each thread has a clock of its own, which may be a little behind.
  const uint64_t ns = std::max(now.ns, since_.ns);
  const uint64_t collective_ns =
      std::max(now.collective_ns, since_.collective_ns);
  stretch.ns = ns - since_.ns;
  stretch.made_nodes =
      now.next_node && since_.next_node && now.next_node != since_.next_node;
  stretch.collective_ns = stretch.phase == Phase::Other
      ? std::min(collective_ns - since_.collective_ns, stretch.ns)
      : 0;
  waited_ns_ += stretch.phase == Phase::Communication ? stretch.ns
                                                      : stretch.collective_ns;
  stretch.wants_event = edge.has_device_event;
  if (edge.has_device_event && device_ != nullptr && device_->isOn()) {
    // A collective may be launched on a stream that the job does not wait for.
    stretch.event = device_->record(
        /*keeps_streams=*/edge.phase == Phase::Communication);
  }
  since_ = {
      ns, now.next_node ? now.next_node : since_.next_node, collective_ns};
}

void PhaseLog::beginStretch() {
  stretches_.push_back(
      {.phase = open_.empty() ? Phase::Other : open_.back().what.phase,
       .depth = static_cast<uint8_t>(open_.size())});
}

void PhaseLog::cut(const Moment& now, bool has_device_event) {
  finishStretch(
      now, {.phase = Phase::Other, .has_device_event = has_device_event});
  beginStretch();
  progress_ns_ = now.ns;
}

void PhaseLog::skip(uint64_t ns, uint64_t now_ns) {
  ns = std::min(ns, now_ns - std::min(now_ns, since_.ns));
  since_.ns += ns;
  progress_ns_ += ns;
  // Device events cannot leave the time out, so this step is not timed there.
  start_event_ = nullptr;
}

void PhaseLog::endBatch(bool has_trained, bool is_last) {
  if (is_last || batch_.has_evaluation_call || batch_.first_data) {
    renameIfEvaluation(has_trained);
  }
  batch_ = {.first = current()};
}

Phase PhaseLog::Stretch::shownPhase(bool trains) const {
  if (!is_evaluation || !trains) {
    return phase;
  }
  return phase == Phase::Data ? Phase::EvaluationData : Phase::Evaluation;
}

std::span<PhaseLog::Stretch> PhaseLog::between(StretchId first, StretchId end) {
  const size_t to = std::min(std::max(end, first_) - first_, stretches_.size());
  const size_t from = std::min(std::max(first, first_) - first_, to);
  return std::span(stretches_).subspan(from, to - from);
}

Phase PhaseLog::phaseOf(StretchId id, bool trains) const {
  return (id >= first_ && id <= current() ? stretches_[id - first_]
                                          : stretches_.back())
      .shownPhase(trains);
}

Phase PhaseLog::likelyPhase(const Moment& now) const {
  const Phase phase = stretches_.back().phase;
  if (phase == Phase::Forward && !open_.empty() &&
      open_.back().what.call == CallKind::Evaluation) {
    return Phase::Evaluation;
  }
  const bool is_computing_loss =
      (phase == Phase::Other || phase == Phase::Optimizer) &&
      since_.next_node && now.next_node != since_.next_node;
  if (is_computing_loss) {
    return Phase::Forward;
  }
  const bool is_in_closure = phase == Phase::Optimizer && has_closure_ &&
      !open_.empty() && open_.back().what.source == StepSource::Optimizer &&
      last_backward_ < open_.back().first;
  return is_in_closure ? Phase::Other : phase;
}

bool PhaseLog::isOpen(Phase phase) const {
  return std::ranges::any_of(
      open_, [&](const Open& open) { return open.what.phase == phase; });
}

bool PhaseLog::isOpen(uint64_t token) const {
  return std::ranges::count(open_, token, &Open::token) != 0;
}

bool PhaseLog::isInOptimizerStep() const {
  return std::ranges::any_of(open_, [](const Open& open) {
    return open.what.source == StepSource::Optimizer;
  });
}

bool PhaseLog::hasFinished(Phase phase) const {
  return std::ranges::count(stretches_, phase, &Stretch::phase) != 0;
}

bool PhaseLog::mayBegin(Phase phase) const {
  if (open_.empty()) {
    return true;
  }
  if (open_.size() == kMaxOpenPhases) {
    return false;
  }
  switch (const Phase around = open_.back().what.phase) {
    case Phase::Optimizer: // A closure runs a whole pass inside the step.
      return true;
    case Phase::Forward:
    case Phase::Backward:
      // An activation checkpoint calls modules again inside the backward pass.
      return phase != Phase::Forward && phase != around;
    case Phase::Data:
      return phase == Phase::Gc || phase == Phase::Compile;
    default:
      return phase == Phase::Gc && around != Phase::Gc;
  }
}

void PhaseLog::renameEvaluation(StretchId first) {
  for (Stretch& stretch :
       between(batch_.after_evaluation.value_or(first), batch_.inference_end)) {
    stretch.is_evaluation = stretch.phase == Phase::Data ||
        stretch.phase == Phase::Forward || stretch.phase == Phase::Other;
  }
}

bool PhaseLog::renameIfEvaluation(bool has_trained) {
  if (!batch_.first_call || !has_trained ||
      (batch_.has_training_call && !batch_.has_evaluation_call)) {
    return false;
  }
  renameEvaluation(batch_.first_data.value_or(*batch_.first_call));
  return true;
}

void PhaseLog::beforeData(bool has_trained) {
  if (batch_.first_call) {
    const bool is_evaluation = renameIfEvaluation(has_trained);
    batch_ = {
        .first = current() + 1,
        .after_evaluation =
            is_evaluation ? std::optional(batch_.inference_end) : std::nullopt};
  }
  // Loaders fetch ahead, so a batch begins with the first of several loads.
  batch_.first_data = batch_.first_data.value_or(current() + 1);
}

void PhaseLog::beforeCall(CallKind kind) {
  batch_.first_call = batch_.first_call.value_or(current() + 1);
  if (!batch_.has_training_call) {
    batch_.has_evaluation_call |= kind == CallKind::Evaluation;
    batch_.has_training_call = kind == CallKind::Training;
  }
}

void PhaseLog::beforeBackward() {
  const StretchId end = current() + 1;
  const StretchId first_call = batch_.first_call.value_or(batch_.first);
  // A backward pass follows, so the batch was loaded for training. An
  // evaluation call at its start is still evaluation, unless batch after batch
  // begins with one, as to make its labels. Then that call is part of the
  // training.
  const bool is_labelling = batch_.has_evaluation_call && batch_.first_data;
  if (const bool is_habit =
          std::exchange(was_labelling_, is_labelling) && is_labelling;
      batch_.has_evaluation_call && !is_habit) {
    renameEvaluation(first_call);
  }
  has_closure_ = !open_.empty() && open_.back().what.phase == Phase::Optimizer;
  if (has_closure_) {
    // A backward pass inside an optimizer's step runs in a closure, whose code
    // is not the optimizer's. The time between two calls of the closure is.
    const StretchId step = open_.back().first;
    const bool is_again = last_backward_ >= step;
    for (Stretch& stretch : between(is_again ? first_call : step, end)) {
      if (stretch.phase == Phase::Optimizer && stretch.depth == open_.size()) {
        stretch.phase = Phase::Other;
      }
    }
  }
  for (Stretch& stretch : between(first_call, end)) {
    if (stretch.phase == Phase::Other && stretch.made_nodes) {
      stretch.phase = Phase::Forward;
    }
  }
  last_backward_ = end;
  batch_ = {.first = end};
}

bool PhaseLog::begin(
    const PhaseStart& what,
    uint64_t token,
    const Moment& now,
    bool has_trained) {
  if (!mayBegin(what.phase) || (what.is_replay && !open_.empty())) {
    return false;
  }
  finishStretch(
      now,
      {.phase = what.phase,
       .has_device_event =
           what.has_event_before && (what.has_device_event || what.is_replay)});
  if (what.phase == Phase::Data) {
    beforeData(has_trained);
  } else if (what.phase == Phase::Forward) {
    beforeCall(what.call);
  } else if (what.phase == Phase::Backward) {
    beforeBackward();
  }
  open_.push_back({what, token, current() + 1});
  beginStretch();
  Stretch& stretch = stretches_.back();
  stretch.begins_a_load = what.source == StepSource::Batch;
  stretch.model = what.model;
  stretch.identity = what.identity;
  stretch.input = what.input;
  if (what.model != 0 && what.input.tokens != 0) {
    const InputSize before = std::exchange(last_input_, what.input);
    stretch.input.repeated_tokens =
        what.input.extends(before) ? before.tokens : 0;
  }
  progress_ns_ = what.phase != Phase::Gc ? now.ns : progress_ns_;
  return true;
}

std::optional<PhaseStart>
PhaseLog::end(uint64_t token, const Moment& now, const Tail& tail) {
  const auto found = std::ranges::find(open_, token, &Open::token);
  if (found == open_.end()) {
    return std::nullopt;
  }
  const PhaseStart what = found->what;
  finishStretch(now, what);
  if (Stretch& last = stretches_.back(); what.phase == Phase::Backward) {
    last.collective_ns = std::min(tail.waited_ns, last.ns);
    waited_ns_ += last.collective_ns;
    if (tail.follows_launch && last.event && stretches_.size() > 1 &&
        (&last - 1)->phase == Phase::Communication) {
      last.phase = Phase::Communication;
    }
  }
  open_.erase(found);
  beginStretch();
  if (what.phase == Phase::Forward && !batch_.has_training_call) {
    batch_.inference_end = current();
  }
  progress_ns_ = what.phase != Phase::Gc ? now.ns : progress_ns_;
  return what;
}

void PhaseLog::addUp(StretchId end, bool trains, Sum& sum) const {
  for (const Stretch& stretch : std::span(stretches_).first(end - first_)) {
    const Phase phase = stretch.shownPhase(trains);
    sum.phases[phase] += stretch.ns - stretch.collective_ns;
    sum.phases[Phase::Communication] += stretch.collective_ns;
    sum.calls += stretch.model != 0 ? 1 : 0;
    (phase == Phase::Data ? sum.loads : sum.evaluation_loads) +=
        stretch.begins_a_load ? 1 : 0;
    if (stretch.model != 0 && stretch.made_nodes &&
        (stretch.is_evaluation || !trains)) {
      ++sum.unused_graphs;
    }
    if (phase != Phase::Forward || stretch.model == 0) {
      continue;
    }
    sum.models |= stretch.model;
    sum.input_elements += stretch.input.elements;
    sum.first_model = sum.first_model != 0 ? sum.first_model : stretch.identity;
    if (stretch.identity == sum.first_model) {
      sum.samples += stretch.input.samples;
      sum.tokens += stretch.input.tokens;
      sum.repeated_tokens += stretch.input.repeated_tokens;
    }
  }
}

void PhaseLog::forget(StretchId end, bool trains, DeviceMarks& marks) {
  const size_t count = end - first_;
  if (marks.ends.empty() || !start_event_) {
    marks.start = start_event_;
  }
  uint64_t host_ns = 0;
  for (Stretch& stretch : std::span(stretches_).first(count)) {
    host_ns += stretch.ns;
    if (!stretch.wants_event) {
      continue;
    }
    start_event_ = stretch.event;
    if (marks.start) {
      marks.add(
          {std::move(stretch.event),
           stretch.shownPhase(trains),
           std::exchange(host_ns, 0)});
    }
  }
  stretches_.erase(
      stretches_.begin(), stretches_.begin() + static_cast<ptrdiff_t>(count));
  first_ += count;
}

} // namespace recscope::observers
