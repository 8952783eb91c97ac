// Plays jobs to Steps on a fake clock, and reads what it wrote.
#pragma once

#include <gtest/gtest.h>

#include "observers/steps/steps.h"
#include "recording/write/owners.h"
#include "tests/steps/simulated_device.h"

namespace recscope::observers {

using enum recording::Phase;
using recording::Activity;
using recording::Loss;
using recording::StepContents;

constexpr uint64_t kMs = 1'000'000;

// Milliseconds by the name of the phase, so that a failure is easy to read.
using Times = std::map<std::string_view, uint64_t>;

inline Times inMs(const recording::PhaseTimes& phases) {
  Times times;
  for (size_t i = 0; i < phases.ns.size(); ++i) {
    if (const uint64_t ms = (phases.ns[i] + (kMs / 2)) / kMs; ms != 0) {
      times[recording::kPhaseNames[i]] = ms;
    }
  }
  return times;
}

class Job : public ::testing::Test {
 protected:
  explicit Job(std::optional<std::string> step_scope = std::nullopt)
      : plan(
            recording::Plan::create(
                ::testing::TempDir() + "steps",
                std::nullopt,
                std::move(step_scope))) {
    SimulatedGuard::plugIn(&device);
    recording::setLibraryRoots({{"/site-packages/", 15}});
  }

  void TearDown() override {
    std::filesystem::remove_all(plan.destination.directory);
  }

  static Thread threadNumbered(uint32_t tid) {
    Thread numbered = Thread::current();
    numbered.tid = tid;
    return numbered;
  }

  Moment now() const {
    return {.ns = device.host_ns, .next_node = next_node};
  }

  void pass(uint64_t ms) {
    device.host_ns += ms * kMs;
  }

  // Time in which autograd's graph grows, as it does for a loss.
  void compute(uint64_t ms) {
    pass(ms);
    ++next_node;
  }

  uint64_t begin(const PhaseStart& what) {
    return steps.beginPhase(tally, thread, what, now());
  }

  void end(uint64_t token, uint64_t optimizer = 0) {
    steps.endPhase(tally, token, now(), optimizer);
  }

  void run(const PhaseStart& what, uint64_t ms, uint64_t device_ms = 0) {
    const uint64_t token = begin(what);
    device.launch(device_ms * kMs);
    pass(ms);
    end(token);
  }

  uint64_t beginOptimizer() {
    return begin({.phase = Optimizer, .source = StepSource::Optimizer});
  }

  void optimize(uint64_t ms, uint64_t optimizer = 1) {
    const uint64_t token = beginOptimizer();
    pass(ms);
    end(token, optimizer);
  }

  void collect(uint64_t ms, bool is_full = false) {
    steps.beginCollection(thread, is_full, now());
    pass(ms);
    steps.endCollection(thread, now());
  }

  void load(uint64_t ms) {
    run({.phase = Data, .source = StepSource::Batch}, ms);
  }

  void
  call(uint64_t ms, CallKind kind = CallKind::Inference, uint64_t model = 1) {
    run({Forward, kind, StepSource::Model, model, model}, ms);
  }

  // The thread waits for a request, and the sampler sees that.
  void idle(uint64_t ms) {
    pass(ms);
    const std::array stack = {recording::SampledFrame{"serve.py", "main", 1}};
    for (const Steps::Target& target : steps.targets()) {
      if (target.thread.tid == thread.tid) {
        steps.addSample(
            target,
            Steps::Sample{stack, Activity::Waiting, target.may_idle},
            ms * kMs,
            device.host_ns);
      }
    }
  }

  void batch() {
    load(3);
    call(10, CallKind::Training);
    compute(1);
    run({.phase = Backward, .source = StepSource::Backward}, 20);
  }

  void train(int count) {
    for (int i = 0; i < count; ++i) {
      batch();
      optimize(5);
    }
  }

  static Times plainStep(Times others = {}) {
    others.insert(
        {{"data", 3}, {"forward", 11}, {"backward", 20}, {"optimizer", 5}});
    return others;
  }

  void sample(uint32_t line, uint64_t ms) {
    const auto stack = std::to_array<recording::SampledFrame>(
        {{"train.py", "main", line}, {"/site-packages/a.py", "call", 1}});
    steps.addSample(
        steps.targets().at(0),
        Steps::Sample{stack, Activity::Python},
        ms * kMs,
        device.host_ns);
  }

  StepContents read() {
    return recording::readSteps(writer.store().source());
  }

  StepContents finish() {
    steps.finish(device.host_ns);
    return read();
  }

  Times lastStep() {
    const auto recent = read().recent;
    return recent.empty() ? Times() : inMs(recent.back().figures.phases);
  }

  uint64_t lost(Loss loss) {
    return writer.store().file().header.losses[static_cast<size_t>(loss)];
  }

  SimulatedDevice device{.host_ns = 1000 * kMs};
  uint64_t next_node = 0;
  Thread thread = threadNumbered(1);
  Tally* tally = nullptr;
  recording::Plan plan;
  recording::Writer writer{plan};
  Steps steps{writer, thread, device.host_ns};
};

} // namespace recscope::observers
