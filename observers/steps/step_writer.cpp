#include "observers/steps/step_writer.h"

namespace recscope::observers {

using recording::Activity;
using recording::SampleKey;
using recording::Series;

namespace {

bool waitsForWork(const EndedStep& ended, const SampleId& id) {
  return ended.may_idle && std::bit_cast<SampleKey>(id.key).is_idle;
}

} // namespace

// Adds a step's period, and returns how much of it no other step has covered.
uint64_t StepWriter::addBusyPeriod(uint64_t start_ns, uint64_t end_ns) {
  auto last = busy_.end();
  while (last != busy_.begin() && std::prev(last)->first > end_ns) {
    --last;
  }
  auto first = last;
  uint64_t covered_ns = 0;
  while (first != busy_.begin() && std::prev(first)->second >= start_ns) {
    --first;
    covered_ns += first->second - first->first;
    start_ns = std::min(start_ns, first->first);
    end_ns = std::max(end_ns, first->second);
  }
  busy_.insert(busy_.erase(first, last), {start_ns, end_ns});
  if (busy_.size() > kMaxBusyPeriods) {
    busy_.pop_front();
  }
  return end_ns - start_ns - covered_ns;
}

void StepWriter::add(EndedStep ended, bool may_ask_device) {
  recording::Figures& figures = ended.step.figures;
  end_ns_ = std::max(end_ns_, ended.step.start_ns + figures.phases.sum());
  idle_estimator.noteStep(figures.phases.sum());
  if (figures[Series::RssBytes] == 0) {
    figures[Series::RssBytes] = gauges_.pressure.rss_bytes;
  }
  const Usage usage = ended.usage.value_or(gauges_.usage);
  for (const auto& [series, field] :
       {std::pair(Series::CpuNs, &Usage::cpu_ns),
        std::pair(Series::QueuedNs, &Usage::queued_ns),
        std::pair(Series::ThrottledNs, &Usage::throttled_ns),
        std::pair(Series::DeviceThrottledNs, &Usage::device_throttled_ns)}) {
    figures[series] = usage.*field - std::min(usage.*field, counted_.*field);
    counted_.*field += figures[series];
  }
  figures[Series::DeviceUsePercent] = gauges_.device.use_percent;
  figures[Series::DeviceMemoryBytes] = gauges_.device.memory_bytes;
  figures[Series::DeviceClockMhz] = gauges_.device.clock_mhz;
  figures[Series::DeviceThrottleReasons] = gauges_.device.throttle_reasons;
  if (is_heartbeat_slow && totals_.steps != 0) {
    constexpr uint64_t kLeastExcessNs = 50'000'000;
    const uint64_t explained_ns =
        (totals_.phases.sum() / totals_.steps) + figures[Series::QueuedNs];
    if (figures.phases.sum() >
        explained_ns + std::max(explained_ns / 2, kLeastExcessNs)) {
      ended.unexplained_ns = figures.phases.sum() - explained_ns;
    }
  }
  history_.addRecent(ended.step);
  ++totals_.steps;
  totals_.phases.add(figures.phases);
  awaited_.push_back(std::move(ended));
  writeAwaited(kMaxAwaited, may_ask_device);
}

void StepWriter::setGauges(const Gauges& latest) {
  gauges_ = latest;
  bool has_freed = false;
  for (EndedStep& ended : awaited_) {
    if (const uint64_t most_ns = std::exchange(ended.unexplained_ns, 0)) {
      const uint64_t queued_ns = latest.usage.queued_ns;
      const uint64_t ns = std::min(
          most_ns, queued_ns - std::min(queued_ns, counted_.queued_ns));
      ended.step.figures[Series::QueuedNs] += ns;
      counted_.queued_ns += ns;
      has_freed = true;
    }
  }
  if (has_freed) {
    writeAwaited(kMaxAwaited, /*may_ask_device=*/false);
  }
}

// Writes the steps that the device has finished, and gives up on the oldest of
// the others until `most_left` are left.
void StepWriter::writeAwaited(size_t most_left, bool may_ask_device) {
  for (; !awaited_.empty(); awaited_.pop_front()) {
    EndedStep& ended = awaited_.front();
    if (ended.unexplained_ns != 0 && awaited_.size() <= most_left) {
      return;
    }
    const auto times = ended.marks.isWhole() && may_ask_device
        ? device_.times(ended.marks)
        : std::nullopt;
    if (times) {
      moveToDevice(ended, *times);
    } else if (device_.isOn()) {
      if (ended.marks.isWhole() && awaited_.size() <= most_left) {
        return;
      }
      // The device is only discovered during the first steps, so their missing
      // times are not a loss.
      if (history_.numSteps() - awaited_.size() >= recording::kWarmUpSteps) {
        writer_.store().count(recording::Loss::DeviceTimesMissing);
      }
    }
    write(ended);
  }
}

// Gives the step its times on the device, and moves it onto the device's clock.
void StepWriter::moveToDevice(EndedStep& ended, const DeviceTimes& times) {
  recording::Step& step = ended.step;
  recording::Figures& figures = step.figures;
  figures.device_phases = times.phases;
  figures[Series::DeviceSteps] = 1;
  ++totals_.device_steps;
  totals_.device_phases.add(times.phases);
  lag_ns_ = times.lag_ns;
  const uint64_t end_ns = step.start_ns + figures.phases.sum() + lag_ns_;
  step.start_ns = end_ns - std::min(times.phases.sum(), end_ns);
  // A step on the device's clock must never be compared with one on the host's.
  step.kind = ~step.kind;
  step.scopes.clear();
  if (!idle_estimator.isKnown() || device_.streams().empty()) {
    return;
  }
  Probes probes{.count = ended.num_probes};
  for (const auto& [id, ns] : ended.samples) {
    if (id.probe != Probe::None && !waitsForWork(ended, id)) {
      probes.all[id.phase] += ns;
      probes.idle[id.phase] += id.probe == Probe::Idle ? ns : 0;
    }
  }
  figures.idle_phases = idle_estimator.estimate(
      figures.phases,
      times,
      probes,
      history_.numSteps() - awaited_.size() < recording::kWarmUpSteps);
  figures[Series::ProbedSteps] = 1;
  ++totals_.probed_steps;
  totals_.device_idle_ns += figures.idle_phases.sum();
}

// Charges `ns`, for which the device idled, to the sample's scope and its
// ancestors. A sample in a backward pass is skipped, since it does not tell
// whose gradient is being computed.
void StepWriter::addIdleScopes(
    const SampleId& id,
    uint64_t ns,
    recording::Step& step) {
  for (recording::PathId path = std::bit_cast<SampleKey>(id.key).path;
       path != recording::kRootPath && id.phase != Phase::Backward;
       path = writer_.paths().entry(path).parent) {
    step.scopes.push_back({path, 0, ns});
  }
}

void StepWriter::write(EndedStep& ended) {
  recording::Step& step = ended.step;
  step.figures[Series::BusyNs] =
      addBusyPeriod(step.start_ns, step.start_ns + step.figures.durationNs());
  // In a step that was timed on a device, the host's time costs something only
  // while the device idles.
  const bool is_on_device = step.figures[Series::DeviceSteps] != 0;
  const Probe costly = is_on_device ? Probe::Idle : Probe::None;
  for (const auto& [id, ns] : ended.samples) {
    const bool is_native =
        id.activity == Activity::Operator || id.activity == Activity::Native;
    if (id.probe != costly || waitsForWork(ended, id)) {
      continue;
    }
    step.lines.push_back(
        {.frame =
             writer_.samples().lineOf(std::bit_cast<SampleKey>(id.key).frame),
         .phase = static_cast<uint32_t>(id.phase),
         .ns = ns,
         .native_ns = is_native ? ns : 0});
    if (is_on_device) {
      addIdleScopes(id, ns, step);
    }
  }
  using enum recording::Stage;
  const auto stage =
      history_.addToWindows(step) < recording::kWarmUpSteps ? WarmUp : Steps;
  for (const auto& [id, ns] : ended.samples) {
    const bool is_idle = waitsForWork(ended, id);
    if (id.probe == Probe::None) {
      file(id, ns, is_idle ? BetweenSteps : stage, is_idle);
    } else if (id.probe == Probe::Idle && stage == Steps && !is_idle) {
      file(id, ns, DeviceIdle, /*is_idle=*/false);
    }
  }
}

void StepWriter::file(
    const SampleId& id,
    uint64_t ns,
    recording::Stage stage,
    bool is_idle) {
  const auto from = std::bit_cast<SampleKey>(id.key);
  const SampleKey to{from.frame, from.path, id.phase, stage, is_idle};
  if (id.is_in_file && id.probe == Probe::None) {
    writer_.samples().move(from, to, id.activity, ns);
  } else {
    writer_.samples().add(to, id.activity, ns);
  }
}

void StepWriter::file(const Samples& samples, recording::Stage stage) {
  for (const auto& [id, ns] : samples) {
    const auto key = std::bit_cast<SampleKey>(id.key);
    // A thread that waits between steps, in no phase, counts as idle whatever
    // it waits for.
    const bool stands_by = stage == recording::Stage::BetweenSteps &&
        id.activity == Activity::Waiting && id.phase == Phase::Other;
    if (key.stage != recording::Stage::Startup && id.probe == Probe::None) {
      file(id, ns, stage, key.is_idle || stands_by);
    }
  }
}

void StepWriter::renumber(uint64_t number) {
  if (!history_.renumber(number)) {
    writer_.store().count(recording::Loss::StepNumbersDropped);
  }
}

StepTotals StepWriter::totals(uint64_t first) const {
  StepTotals totals = totals_;
  totals.longest_ns = history_.longestSince(first);
  totals.rss_bytes = gauges_.pressure.rss_bytes;
  return totals;
}

} // namespace recscope::observers
