#include "observers/steps/tally.h"

#include <pthread.h>

#include "classes/torch_private.h"
#include "recording/format/checksum.h"
#include "recording/format/posix.h"

namespace recscope::observers {

Thread Thread::current() {
  return {
      .handle = pthread_self(),
      .tid = recording::threadId(),
      .probe = torch_private::operatorProbe()};
}

Tally::Tally(const recording::PathTable& paths)
    : paths_(paths),
      scopes_(
          static_cast<ScopeTimes*>(
              std::calloc(kMaxPaths, sizeof(ScopeTimes)))) {
  if (!scopes_) {
    throw std::bad_alloc();
  }
}

void Tally::restart(const Moment& now, DeviceClock* device) {
  log.restart(now, device);
  takeScopes();
  scopes_aside_.clear();
  samples_.clear();
  settled_ = {};
  settled_samples_.clear();
  settled_marks_ = {};
  num_settled_probes_ = 0;
  endings.clear();
  in_round.reset();
  start_ns_.store(now.ns, std::memory_order_relaxed);
}

void Tally::reset() {
  tid.store(0, std::memory_order_relaxed);
  log.forgetOpenPhases();
  thread = {};
  last_sample.reset();
  idle_at_ns = moved_ns = num_samples = sampled_ns = close_up_ns = 0;
  takes_part = false;
  cpu_ns.reset();
  rounds = waiting_rounds = {};
  next_batch = StepSource::None;
}

void Tally::addSample(
    recording::SampleKey key,
    bool is_in_file,
    uint64_t ns,
    PhaseLog::StretchId stretch,
    std::optional<Phase> phase) {
  const auto activity = last_sample.value_or(LastSample()).activity;
  Sample* last = samples_.empty() ? nullptr : &samples_.back();
  if (last != nullptr && last->stretch == stretch &&
      std::bit_cast<uint64_t>(last->key) == std::bit_cast<uint64_t>(key) &&
      last->is_in_file == is_in_file && last->activity == activity &&
      last->probe == Probe::None) {
    last->ns += ns;
  } else {
    if (samples_.size() >= kMaxSamples) {
      settleSamplesBefore(UINT64_MAX, /*trains=*/true);
    }
    samples_.push_back({key, is_in_file, activity, phase, stretch, ns});
  }

  // The Boyer-Moore majority vote, which finds the frame that has most of the
  // samples' time, if there is one.
  const uint64_t since_ns = progressNs(/*may_idle=*/true);
  if (vote_.since_ns != since_ns ||
      (key.frame != vote_.frame && ns >= vote_.lead_ns)) {
    vote_ = {since_ns, key.frame, ns};
  } else {
    vote_.lead_ns += key.frame == vote_.frame ? ns : -ns;
  }
}

void Tally::addProbe(Probe probe, uint64_t ns) {
  if (!samples_.empty()) {
    Sample sample = samples_.back();
    sample.ns = ns;
    sample.probe = probe;
    samples_.push_back(sample);
  }
}

SampleId Tally::idOf(const Sample& sample, bool trains) const {
  return {
      std::bit_cast<uint64_t>(sample.key),
      sample.is_in_file,
      sample.activity,
      sample.phase.value_or(log.phaseOf(sample.stretch, trains)),
      sample.probe};
}

void Tally::settleSamplesBefore(PhaseLog::StretchId end, bool trains) {
  std::erase_if(samples_, [&](const Sample& sample) {
    if (sample.stretch < end) {
      settled_samples_[idOf(sample, trains)] += sample.ns;
      num_settled_probes_ += sample.probe != Probe::None ? 1 : 0;
    }
    return sample.stretch < end;
  });
}

void Tally::settle(PhaseLog::StretchId end, bool trains) {
  settleSamplesBefore(end, trains);
  log.addUp(end, trains, settled_);
  log.forget(end, trains, settled_marks_);
  while (!endings.empty() && endings.front().stretch <= end) {
    endings.pop_front();
  }
}

void Tally::trim(bool trains) {
  settle(log.current() - (log.numFinished() / 2), trains);
  settled_marks_.thinOut();
}

Samples Tally::takeFirstSamples(uint64_t ns) {
  Samples first;
  for (Sample& sample : samples_) {
    if (const uint64_t part_ns = std::min(ns, sample.ns);
        part_ns != 0 && sample.probe == Probe::None) {
      first[idOf(sample, /*trains=*/true)] += part_ns;
      sample.ns -= part_ns;
      ns -= part_ns;
    }
  }
  return first;
}

Samples Tally::takeSamples() {
  settleSamplesBefore(UINT64_MAX, /*trains=*/true);
  return std::exchange(settled_samples_, {});
}

recording::PhaseTimes Tally::phasesUntil(const StepEnding& ending) const {
  PhaseLog::Sum sum = settled_;
  log.addUp(ending.stretch, /*trains=*/true, sum);
  return sum.phases;
}

// Removes and returns the scopes' times. A scope that is still open has added
// no time yet, so it gets the sum of its children's.
std::vector<recording::ScopeTime> Tally::takeScopes() {
  const auto takeWord = [](uint64_t& word) {
    const uint64_t ns = std::atomic_ref(word).load(std::memory_order_relaxed);
    std::atomic_ref(word).store(0, std::memory_order_relaxed);
    return ns;
  };
  std::vector<recording::ScopeTime> times;
  for (size_t word = touched_.size(); word-- != 0;) {
    while (const uint64_t bits =
               touched_[word].load(std::memory_order_relaxed)) {
      const unsigned bit = 63 - std::countl_zero(bits);
      touched_[word].fetch_and(~(1ULL << bit), std::memory_order_relaxed);
      const auto path = static_cast<recording::PathId>((64 * word) + bit);
      ScopeTimes& own = scopes_[path];
      const uint64_t forward_ns =
          std::max(takeWord(own.forward_ns), std::exchange(own.children_ns, 0));
      const uint64_t backward_ns = takeWord(own.backward_ns);
      if (path == recording::kRootPath) {
        continue;
      }
      const recording::PathId parent = paths_.entry(path).parent;
      if (forward_ns != 0) {
        times.push_back({path, 0, forward_ns});
      }
      if (backward_ns != 0) {
        times.push_back({path, 1, backward_ns});
      }
      if (parent != recording::kRootPath) {
        scopes_[parent].children_ns += forward_ns;
        add(parent, scopes_[parent].backward_ns, backward_ns);
        touch(parent);
      }
    }
  }
  return times;
}

void Tally::setScopesAside(const StepEnding& ending) {
  // Beyond this limit, times are not set aside and go to a later step.
  constexpr size_t kMostTimes = 1U << 17U;
  if (scopes_aside_.size() < kMostTimes) {
    for (const recording::ScopeTime& time : takeScopes()) {
      scopes_aside_.emplace_back(ending.stretch, time);
    }
    start_ns_.store(ending.ns, std::memory_order_relaxed);
  }
}

// Returns for how long the thread waited for work during a step. Its CPU clock
// says for how long it did not run, which samples are too coarse to measure.
// The samples say what share of that time was a wait for work.
uint64_t Tally::idleNsIn(const EndedStep& ended, const StepEnding& ending) {
  // A wait of up to this length may lie between two samples, even late ones.
  const uint64_t unsampled_ns =
      3 * ended.step.figures[recording::Series::SamplePauseNs];
  uint64_t waiting_ns = 0;
  uint64_t operator_ns = 0;
  uint64_t idle_ns = 0;
  for (const auto& [id, ns] : ended.samples) {
    if (id.probe != Probe::None) {
      continue;
    }
    waiting_ns += id.activity == recording::Activity::Waiting ? ns : 0;
    operator_ns += id.activity == recording::Activity::Operator ? ns : 0;
    idle_ns += std::bit_cast<recording::SampleKey>(id.key).is_idle ? ns : 0;
  }
  // A thread that waits for a device or for a CPU does not run either, so the
  // CPU clock is not trusted for a thread that samples have never found idle.
  constexpr uint64_t kLeastSamples = 4;
  if (last_sample && idle_at_ns == 0 &&
      (ended.marks.start || num_samples >= kLeastSamples)) {
    return 0;
  }
  if (waiting_ns != 0) {
    idle_share_ =
        static_cast<double>(idle_ns) / static_cast<double>(waiting_ns);
  }
  const recording::PhaseTimes& phases = ended.step.figures.phases;
  if (cpu_ns && ending.cpu_ns) {
    const uint64_t ran_ns = std::min(
        std::max(*ending.cpu_ns - *cpu_ns, ended.marks.start ? operator_ns : 0),
        phases.sum());
    const auto exact_ns = static_cast<uint64_t>(
        static_cast<double>(phases.sum() - ran_ns) * idle_share_);
    idle_ns =
        last_sample ? std::min(exact_ns, idle_ns + unsampled_ns) : exact_ns;
  }
  return std::min(idle_ns, phases[Phase::Other]);
}

EndedStep Tally::take(const StepEnding& ending, uint64_t sample_pause_ns) {
  using enum recording::Series;
  const bool trains = ending.source == StepSource::Scope
      ? log.hasFinished(Phase::Backward) ||
          settled_.phases[Phase::Backward] != 0
      : isTraining(ending.source);
  EndedStep ended{
      .may_idle = !isTraining(ending.source), .usage = ending.usage};
  settle(ending.stretch, trains);
  ended.marks = std::exchange(settled_marks_, {});
  ended.num_probes = std::exchange(num_settled_probes_, 0);
  ended.samples = std::exchange(settled_samples_, {});
  const PhaseLog::Sum sum = std::exchange(settled_, {});
  recording::Step& step = ended.step;
  recording::Figures& figures = step.figures;
  figures.phases = sum.phases;
  figures[RssBytes] = ending.rss_bytes;
  figures[SamplePauseNs] = sample_pause_ns;
  figures[Calls] = sum.calls;
  figures[UnusedGraphs] = sum.unused_graphs;
  figures[Loads] = sum.loads;
  figures[EvaluationLoads] = sum.evaluation_loads;
  figures[InputElements] = sum.input_elements;
  figures[InputSamples] = sum.samples;
  figures[InputTokens] = sum.tokens;
  figures[RepeatedTokens] = sum.repeated_tokens;
  figures[CloseUpNs] = std::exchange(close_up_ns, 0);
  figures[Compilations] = sum.phases[Phase::Compile] != 0 ? 1 : 0;
  figures[Saves] = sum.phases[Phase::Checkpoint] != 0 ? 1 : 0;
  if (ended.may_idle) {
    ended.marks.idle_ns = idleNsIn(ended, ending);
    figures.phases[Phase::Other] -= ended.marks.idle_ns;
  }
  step.kind = recording::Checksum()
                  .mix(sum.models)
                  .mix(static_cast<uint64_t>(ending.source))
                  .mix(trains ? 1 : 0)
                  .value();
  step.start_ns = ending.ns - figures.phases.sum();
  step.args = std::exchange(args, {});
  const bool has_later =
      !scopes_aside_.empty() && scopes_aside_.back().first >= ending.stretch;
  if (!has_later) {
    step.scopes = takeScopes();
    start_ns_.store(ending.ns, std::memory_order_relaxed);
  }
  for (;
       !scopes_aside_.empty() && scopes_aside_.front().first <= ending.stretch;
       scopes_aside_.pop_front()) {
    step.scopes.push_back(scopes_aside_.front().second);
  }
  cpu_ns = ending.cpu_ns;
  return ended;
}

} // namespace recscope::observers
