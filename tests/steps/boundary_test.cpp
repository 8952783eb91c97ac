// Which events end the steps, in jobs that do not just step an optimizer.

#include "tests/steps/job.h"

namespace recscope::observers {
namespace {

using recording::Series;
using recording::StepRecord;

class Boundary : public Job {
 protected:
  void beat() {
    steps.beat({}, device.host_ns);
  }

  void backward(uint64_t ms, StepSource source = StepSource::Backward) {
    run({.phase = Backward, .source = source}, ms);
  }

  void startThread(uint32_t tid) {
    thread = threadNumbered(tid);
    steps.noteThread(thread, now());
  }

  const recording::File& file() {
    return writer.store().file();
  }

  uint64_t idleMs() {
    return (file().pulse.heartbeat_ns - file().pulse.progress_ns) / kMs;
  }
};

TEST_F(Boundary, EachCallOfAModelIsAStepWithTheWorkBeforeIt) {
  for (int i = 0; i < 5; ++i) {
    pass(2);
    call(10);
  }
  EXPECT_TRUE(read().recent.empty()); // Something better may yet come.
  const auto recent = finish().recent;
  ASSERT_EQ(recent.size(), 5);
  EXPECT_EQ(
      inMs(recent[4].figures.phases), (Times{{"forward", 10}, {"other", 2}}));
}

TEST_F(Boundary, TheStepsShowSoonInAJobThatGoesOn) {
  for (int i = 0; i < 300; ++i) {
    call(10);
    beat();
  }
  EXPECT_EQ(read().recent.size(), 300);
}

TEST_F(Boundary, ARoundOfModelsIsOneStep) {
  for (int i = 0; i < 5; ++i) {
    call(10, CallKind::Inference, 1);
    call(4, CallKind::Inference, 2);
  }
  const auto recent = finish().recent;
  ASSERT_EQ(recent.size(), 5);
  EXPECT_EQ(recent[0].figures[Series::Calls], 2);
}

TEST_F(Boundary, ABatchOutranksItsCallsHoweverLongTheyTake) {
  for (int i = 0; i < 4; ++i) {
    load(3);
    for (int token = 0; token < 100; ++token) {
      call(50);
      beat();
    }
  }
  load(0);
  const auto recent = finish().recent;
  ASSERT_EQ(recent.size(), 4);
  EXPECT_EQ(
      inMs(recent[1].figures.phases), (Times{{"data", 3}, {"forward", 5000}}));
}

TEST_F(Boundary, ABackwardPassEndsTheStepsOfALoopWithNoOptimizer) {
  for (int i = 0; i < 6; ++i) {
    load(3);
    call(10, CallKind::Training);
    backward(5, StepSource::Gradient);
    backward(20);
  }
  EXPECT_EQ(finish().recent.size(), 6);
}

TEST_F(Boundary, WhatComesBeforeAnExpectedOptimizerIsInItsFirstStep) {
  steps.expectOptimizer();
  for (int i = 0; i < 400; ++i) {
    call(100);
    beat();
  }
  for (int i = 0; i < 5000; ++i) {
    batch();
    beat();
  }
  train(3);
  EXPECT_EQ(finish().recent.size(), 3);
}

TEST_F(Boundary, TrainingCountsItsOwnStepsAfterAStageOfInference) {
  for (int i = 0; i < 500; ++i) {
    call(10);
  }
  steps.expectOptimizer();
  train(3);
  // The first call that trains has ended before anything tells it apart.
  EXPECT_EQ(finish().recent.size(), 501 + 3);
  EXPECT_EQ(file().numbering.entries[0].index, 501);
  EXPECT_EQ(file().numbering.entries[0].number, 0);
}

TEST_F(Boundary, ALastEvaluationIsNoStep) {
  train(200);
  for (int i = 0; i < 300; ++i) {
    load(1);
    call(10, CallKind::Evaluation);
  }
  EXPECT_EQ(finish().recent.size(), 200);
}

TEST_F(Boundary, ASourceThatHasStoppedGivesWayToTheNext) {
  train(20);
  for (int i = 0; i < 1000; ++i) {
    load(1);
    call(99, CallKind::Evaluation);
    beat();
  }
  // Such a step does not train, so it has the phases of its own work.
  EXPECT_EQ(lastStep(), (Times{{"data", 1}, {"forward", 99}}));
  EXPECT_EQ(read().recent.size(), 20 + 999);
  train(2);
  EXPECT_EQ(lastStep(), plainStep());
}

TEST_F(Boundary, ARankThatEvaluatesForLongKeepsCountingAsTheOthersDo) {
  steps.joinGroup({.id = 1, .size = 2});
  train(20);
  for (int i = 0; i < 1000; ++i) {
    call(100, CallKind::Evaluation);
    beat();
  }
  train(1);
  EXPECT_EQ(finish().recent.size(), 21);
}

TEST_F(Boundary, WaitingForARequestIsInNoStepAndIsProgress) {
  for (int i = 0; i < 4; ++i) {
    call(10);
    idle(60'000);
    beat();
    EXPECT_EQ(idleMs(), 0);
    pass(3);
  }
  EXPECT_EQ(read().recent.size(), 4);
  EXPECT_EQ(lastStep(), (Times{{"forward", 10}, {"other", 3}}));
  pass(7000);
  beat();
  EXPECT_EQ(idleMs(), 7003);
}

TEST_F(Boundary, AJobThatTrainsIsNeverIdle) {
  train(2);
  idle(500);
  train(1);
  EXPECT_EQ(lastStep(), plainStep({{"other", 500}}));
}

TEST_F(Boundary, AThreadThatServesOneRequestIsOneStep) {
  for (uint32_t tid = 2; tid < 600; ++tid) {
    pass(50);
    startThread(tid);
    pass(30);
    call(10, CallKind::Inference, tid);
    pass(5);
    steps.forgetThread(tid, device.host_ns);
  }
  EXPECT_EQ(read().recent.size(), 598);
  EXPECT_EQ(lastStep(), (Times{{"forward", 10}, {"other", 35}}));
}

TEST_F(Boundary, ThreadsThatServeAtOnceShareTheirWallTime) {
  for (int i = 0; i < 10; ++i) {
    std::vector<uint64_t> tokens;
    for (const uint32_t tid : {2, 3, 4}) {
      thread = threadNumbered(tid);
      tokens.push_back(
          begin({Forward, CallKind::Inference, StepSource::Model, 1, 1}));
    }
    pass(20);
    for (const uint64_t token : tokens) {
      end(token);
    }
  }
  recording::Figures sum;
  for (const StepRecord& step : finish().recent) {
    sum.merge(step.figures);
  }
  EXPECT_EQ(inMs(sum.phases), (Times{{"forward", 600}}));
  EXPECT_EQ(sum[Series::BusyNs], 200 * kMs);
}

TEST_F(Boundary, AThreadThatTakesOverTheTrainingGoesOnWithTheSteps) {
  for (const uint32_t tid : {2, 3}) {
    startThread(tid);
    train(3);
    steps.forgetThread(tid, device.host_ns);
  }
  EXPECT_EQ(finish().recent.size(), 6);
}

TEST_F(Boundary, ALoadersWorkerHasNoSteps) {
  writer.store().setRole(recording::Role::LoaderWorker);
  for (int i = 0; i < 1000; ++i) {
    call(10);
  }
  EXPECT_TRUE(finish().recent.empty());
}

class Suspension : public Job {
 protected:
  // The watching threads do not run for 2 s of a forward pass.
  Times stepAfter(uint64_t cpu_ms) {
    uint64_t cpu_ns = 0;
    Steps watched(
        writer, thread, device.host_ns, [&](uint32_t) { return cpu_ns; });
    const uint64_t token =
        watched.beginPhase(nullptr, thread, {Forward}, now());
    pass(10);
    watched.beat({}, device.host_ns);
    pass(2000);
    cpu_ns = cpu_ms * kMs;
    watched.endPhase(nullptr, token, now(), 0);
    watched.endStepByHand(thread, now());
    return lastStep();
  }
};

TEST_F(Suspension, IsInNoPhase) {
  EXPECT_EQ(stepAfter(/*cpu_ms=*/5), (Times{{"forward", 10}}));
  EXPECT_EQ(writer.store().file().life.suspended_ns, 2000 * kMs);
}

TEST_F(Suspension, IsNoneIfTheJobRanMeanwhile) {
  EXPECT_EQ(stepAfter(/*cpu_ms=*/1900), (Times{{"forward", 2010}}));
}

TEST_F(Suspension, IsNoneInTheLongPausesOfAnOldRun) {
  Steps watched(writer, thread, device.host_ns, [](uint32_t) { return 0; });
  pass(3'600'000);
  for (int i = 0; i < 10; ++i) {
    device.host_ns += watched.beat({}, device.host_ns).pause_ns + (50 * kMs);
  }
  EXPECT_EQ(writer.store().file().life.suspended_ns, 0);
}

TEST_F(Suspension, IsSeenInAnOldRunThatKeepsManyCoresBusy) {
  constexpr uint64_t kCores = 32;
  uint64_t cpu_ns = 0;
  Steps watched(
      writer, thread, device.host_ns, [&](uint32_t) { return cpu_ns; });
  const auto work = [&](uint64_t ms) {
    const uint64_t token =
        watched.beginPhase(nullptr, thread, {Forward}, now());
    pass(ms);
    cpu_ns += kCores * ms * kMs;
    watched.endPhase(nullptr, token, now(), 0);
  };
  work(60'000);
  watched.beat({.usage = {.cpu_ns = cpu_ns}}, device.host_ns);
  work(100);
  watched.wake(device.host_ns);
  EXPECT_EQ(watched.planSample(device.host_ns), 200 * kMs);
  work(150);
  pass(300);
  work(10);
  EXPECT_EQ(writer.store().file().life.suspended_ns, 300 * kMs);
}

using Rates = Job;

TEST_F(Rates, AWaitForARequestIsIdleThoughNoSampleOfAnOldRunHitsIt) {
  uint64_t cpu_ns = 0;
  Steps watched(
      writer, thread, device.host_ns, [&](uint32_t) { return cpu_ns; });
  const std::array stack = {recording::SampledFrame{"serve.py", "main", 1}};
  for (int i = 0; i < 1000; ++i) {
    pass(100);
    if (i < 10 || i % 3 == 0) {
      watched.addSample(
          watched.targets().at(0),
          {stack, Activity::Waiting, true},
          300 * kMs,
          device.host_ns);
    }
    const uint64_t token = watched.beginPhase(
        nullptr,
        thread,
        {Forward, CallKind::Inference, StepSource::Model, 1, 1},
        now());
    pass(2);
    cpu_ns += 2 * kMs;
    watched.endPhase(nullptr, token, now(), 0);
  }
  const auto recent = read().recent;
  ASSERT_GT(recent.size(), 900);
  for (const StepRecord& step : std::span(recent).last(300)) {
    ASSERT_EQ(inMs(step.figures.phases), (Times{{"forward", 2}}));
  }
}

TEST_F(Rates, AWaitForACpuGoesToTheSlowStepThoughTheHeartbeatComesLater) {
  train(2000);
  steps.beat({}, device.host_ns);
  pass(200);
  train(5);
  steps.beat({.usage = {.queued_ns = 200 * kMs}}, device.host_ns);
  train(5);
  const StepContents contents = finish();
  uint64_t queued_ns = 0;
  for (const auto& window : contents.windows) {
    for (const auto& group : window.groups()) {
      const bool is_slow = group.slowest_ns > 200 * kMs && group.steps == 1;
      queued_ns += is_slow ? group.figures[Series::QueuedNs] : 0;
    }
  }
  EXPECT_NEAR(queued_ns, 200 * kMs, kMs);
}

TEST_F(Rates, OneSampleOfAnOldRunDoesNotSetItsStepApart) {
  train(4000);
  for (uint32_t i = 0; i < 200; ++i) {
    if (i % 5 == 0) {
      sample(1 + (i % 7), 200);
    }
    train(1);
  }
  EXPECT_EQ(finish().windows.back().groups().size(), 1);
}

TEST_F(Rates, FallWithAgeAndBeginAnewAtTheFirstStep) {
  EXPECT_EQ(steps.planSample(device.host_ns), 9 * kMs);
  pass(60'000);
  EXPECT_EQ(steps.planSample(device.host_ns), 200 * kMs);
  EXPECT_EQ(steps.beat({}, device.host_ns).pause_ns, 500 * kMs);
  train(1);
  EXPECT_NEAR(steps.planSample(device.host_ns), 9 * kMs, kMs);
  EXPECT_EQ(steps.beat({}, device.host_ns).pause_ns, 50 * kMs);
}

TEST_F(Rates, OfTheHeartbeatRiseNearALimitOnMemory) {
  constexpr uint64_t kMb = 1'000'000;
  pass(60'000);
  Gauges gauges;
  gauges.pressure.cgroup = {.bytes = 8000 * kMb, .used_bytes = 7200 * kMb};
  EXPECT_EQ(steps.beat(gauges, device.host_ns).pause_ns, 200 * kMs);
  gauges.pressure.host = {.bytes = 9000 * kMb, .used_bytes = 8990 * kMb};
  EXPECT_EQ(steps.beat(gauges, device.host_ns).pause_ns, 50 * kMs);
}

class ScopeAsStep : public Job {
 protected:
  ScopeAsStep() : Job("step") {}
};

TEST_F(ScopeAsStep, AnEvaluationAtItsEndIsEvaluation) {
  tally = steps.beginStep(thread, "", now());
  train(1);
  call(40, CallKind::Evaluation);
  steps.endStep(*tally, now());
  EXPECT_EQ(lastStep(), plainStep({{"evaluation", 40}}));
}

TEST_F(ScopeAsStep, InsideAModelsCallItIsForward) {
  const uint64_t token = begin({Forward, CallKind::Inference});
  Tally* step = steps.beginStep(thread, "", now());
  pass(10);
  steps.endStep(*step, now());
  end(token);
  EXPECT_EQ(lastStep(), (Times{{"forward", 10}}));
}

} // namespace
} // namespace recscope::observers
