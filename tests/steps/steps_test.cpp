// The steps, phases and samples that a job has on its host.

#include <random>
#include <set>

#include "tests/steps/job.h"

namespace recscope::observers {
namespace {

using recording::Stage;
using recording::StepRecord;

TEST_F(Job, APlainLoopHasAStepForEachTurnAndLeavesOutTheSetUp) {
  pass(5000);
  const uint64_t start_ns = device.host_ns;
  train(5);
  const auto recent = read().recent;
  ASSERT_EQ(recent.size(), 5);
  for (size_t i = 0; i < recent.size(); ++i) {
    EXPECT_EQ(recent[i].start_ns, start_ns + (i * 39 * kMs));
    EXPECT_EQ(inMs(recent[i].figures.phases), plainStep());
    EXPECT_EQ(recent[i].figures[recording::Series::DeviceSteps], 0);
  }
}

TEST_F(Job, CodeThatAddsNothingToTheGraphIsOther) {
  train(2);
  pass(7);
  run({Forward}, 10);
  pass(2);
  run({Backward}, 20);
  run({Optimizer}, 1); // This is zero_grad, which ends no step.
  optimize(5);
  EXPECT_EQ(
      lastStep(),
      (Times{
          {"other", 9}, {"forward", 10}, {"backward", 20}, {"optimizer", 6}}));
}

TEST_F(Job, AccumulatedBatchesAreOneStep) {
  for (int i = 1; i <= 12; ++i) {
    batch();
    if (i % 4 == 0) {
      optimize(5);
    }
  }
  EXPECT_EQ(read().recent.size(), 3);
  EXPECT_EQ(
      lastStep(),
      (Times{
          {"data", 12}, {"forward", 44}, {"backward", 80}, {"optimizer", 5}}));
}

TEST_F(Job, ARoundOfTwoOptimizersIsOneStep) {
  for (int i = 0; i < 4; ++i) {
    batch();
    optimize(5, 1);
    run({Forward}, 2);
    run({Backward}, 4);
    optimize(1, 2);
  }
  const auto recent = read().recent;
  ASSERT_EQ(recent.size(), 4);
  for (const StepRecord& step : recent) {
    EXPECT_EQ(
        inMs(step.figures.phases),
        plainStep({{"forward", 13}, {"backward", 24}, {"optimizer", 6}}));
  }
}

TEST_F(Job, AnOptimizerThatWrapsAnotherStepsOnce) {
  for (int i = 0; i < 3; ++i) {
    batch();
    const uint64_t outer = beginOptimizer();
    optimize(4, 2);
    pass(1);
    end(outer, 1);
  }
  EXPECT_EQ(read().recent.size(), 3);
  EXPECT_EQ(lastStep(), plainStep());
}

// Lightning runs each pass in this way.
TEST_F(Job, TheCodeOfAClosureIsNotTheOptimizers) {
  for (int i = 0; i < 3; ++i) {
    run({Data}, 3);
    const uint64_t token = beginOptimizer();
    pass(7);
    run({Forward}, 10);
    compute(1);
    run({Optimizer}, 1);
    run({Backward}, 20);
    pass(4);
    end(token, 1);
  }
  EXPECT_EQ(read().recent.size(), 3);
  EXPECT_EQ(lastStep(), plainStep({{"other", 7}}));
}

// As with LBFGS.
TEST_F(Job, TheTimeBetweenTwoCallsOfAClosureIsTheOptimizers) {
  for (int i = 0; i < 3; ++i) {
    const uint64_t token = beginOptimizer();
    for (int call = 0; call < 4; ++call) {
      run({Forward}, 10);
      compute(1);
      run({Backward}, 20);
      pass(6);
    }
    end(token, 1);
  }
  EXPECT_EQ(read().recent.size(), 3);
  EXPECT_EQ(
      lastStep(),
      (Times{{"forward", 44}, {"backward", 80}, {"optimizer", 24}}));
}

TEST_F(Job, EvaluationAndItsLoaderAreNotChargedToTraining) {
  train(2);
  for (const CallKind kind : {CallKind::Evaluation, CallKind::Inference}) {
    for (int i = 0; i < 3; ++i) {
      run({Data}, 50);
      run({Forward, kind}, 8);
      pass(i < 2 ? 1 : 0);
    }
    train(1);
    EXPECT_EQ(
        lastStep(), plainStep({{"evaluation", 26}, {"evaluation data", 150}}));
  }
}

TEST_F(Job, AnEvaluationOfManyBatchesIsStillEvaluation) {
  train(2);
  for (int i = 0; i < 5000; ++i) {
    run({Data}, 2);
    run({Forward, CallKind::Evaluation}, 1);
  }
  train(1);
  EXPECT_EQ(
      lastStep(),
      plainStep({{"evaluation", 5000}, {"evaluation data", 10000}}));
}

TEST_F(Job, AFrozenTeacherIsPartOfTheForwardPass) {
  train(2);
  run({Data}, 3);
  run({Forward, CallKind::Inference}, 6);
  run({Forward}, 5);
  run({Backward}, 20);
  optimize(5);
  EXPECT_EQ(lastStep(), plainStep());
}

TEST_F(Job, LabellingABatchInEvalModeIsTraining) {
  train(2);
  const auto step = [&] {
    run({Data}, 3);
    run({Forward, CallKind::Evaluation}, 6);
    run({Forward}, 5);
    run({Backward}, 20);
    optimize(5);
    return lastStep();
  };
  // Once could be an evaluation at the top of the loop, with no loader.
  EXPECT_EQ(step(), plainStep({{"evaluation", 6}, {"forward", 5}}));
  EXPECT_EQ(step(), plainStep());
}

TEST_F(Job, AModuleInsideALoaderOrABackwardPassIsNoForwardPass) {
  train(2);
  for (const Phase phase : {Data, Backward}) {
    const uint64_t token = begin({phase});
    run({Forward}, 4);
    end(token);
  }
  optimize(5);
  EXPECT_EQ(
      lastStep(), (Times{{"data", 4}, {"backward", 4}, {"optimizer", 5}}));
}

TEST_F(Job, ACollectionIsTakenOutOfThePhaseThatItInterrupts) {
  train(2);
  for (const Phase phase : {Data, Forward, Backward, Checkpoint}) {
    const uint64_t token = begin({phase});
    pass(1);
    collect(100);
    pass(1);
    end(token);
  }
  optimize(5);
  EXPECT_EQ(
      lastStep(),
      (Times{
          {"data", 2},
          {"forward", 2},
          {"backward", 2},
          {"checkpoint", 2},
          {"gc", 400},
          {"optimizer", 5}}));
}

TEST_F(Job, AWaitForOtherRanksIsCommunication) {
  train(2);
  const uint64_t token = begin({Backward});
  steps.beginCollective(device.host_ns);
  pass(20);
  steps.noteNodeEnd(device.host_ns);
  pass(30);
  steps.endCollective(device.host_ns);
  end(token);
  steps.beginCollective(device.host_ns);
  pass(4);
  steps.endCollective(device.host_ns);
  pass(2);
  optimize(5);
  EXPECT_EQ(
      lastStep(),
      (Times{
          {"backward", 20},
          {"communication", 34},
          {"other", 2},
          {"optimizer", 5}}));
}

// Its thread reads the clock, and may then have to wait for the lock.
TEST_F(Job, ACollectiveWhoseEndIsToldLateDoesNotClaimTheTimeAfterIt) {
  train(2);
  steps.beginCollective(device.host_ns);
  run({Backward}, 20);
  steps.endCollective(device.host_ns - 1);
  pass(50);
  optimize(5);
  EXPECT_EQ(lastStep()["other"], 50);
}

TEST_F(Job, AStepEndedByHandOverrulesTheOptimizer) {
  for (int i = 0; i < 3; ++i) {
    train(i == 0 ? 1 : 2);
    pass(2);
    steps.endStepByHand(thread, now());
  }
  const auto recent = read().recent;
  ASSERT_EQ(recent.size(), 3);
  EXPECT_EQ(inMs(recent[0].figures.phases), plainStep({{"other", 2}}));
  EXPECT_EQ(recent[2].figures.phases.sum(), 80 * kMs);
}

TEST_F(Job, ATrainerEndsAndNumbersTheStepsUntilItHasEnded) {
  train(1);
  steps.beginTraining(500);
  train(3);
  steps.endStepByHand(thread, now());
  steps.endTraining();
  train(2);
  EXPECT_EQ(finish().recent.size(), 1 + 1 + 2);
  const auto& [count, entries] = writer.store().file().numbering;
  EXPECT_EQ(count, 1);
  EXPECT_EQ(entries[0].index, 1);
  EXPECT_EQ(entries[0].number, 500);
}

TEST_F(Job, TrainingsPastTheLimitAreCounted) {
  for (uint64_t i = 0; i < recording::kMaxRenumberings + 2; ++i) {
    steps.beginTraining(i);
  }
  EXPECT_EQ(lost(Loss::StepNumbersDropped), 2);
}

TEST_F(Job, TheTotalsHaveEveryStepFromTheFirstOn) {
  EXPECT_EQ(steps.totals(0).steps, 0);
  train(1);
  EXPECT_EQ(inMs(steps.totals(0).phases), plainStep());
  pass(100);
  train(2 * recording::kMaxRecentSteps);
  const StepTotals all = steps.totals(1);
  EXPECT_EQ(all.steps, 1 + (2 * recording::kMaxRecentSteps));
  EXPECT_EQ(all.phases.sum(), ((39 * all.steps) + 100) * kMs);
  pass(7);
  train(2);
  EXPECT_EQ(steps.totals(all.steps).longest_ns, 46 * kMs);
  EXPECT_EQ(steps.totals(all.steps + 1).longest_ns, 39 * kMs);
}

TEST_F(Job, AThreadThatOnlyLoadsDataIsNotTheOneThatSteps) {
  train(2);
  EXPECT_EQ(steps.beginPhase(nullptr, threadNumbered(2), {Data}, now()), 0);
  train(1);
  EXPECT_EQ(lastStep(), plainStep());
}

TEST_F(Job, AJobWithNoStepsStillHasItsSamples) {
  sample(7, 10);
  const StepContents contents = finish();
  EXPECT_TRUE(contents.recent.empty());
  ASSERT_EQ(contents.samples.size(), 1);
  EXPECT_EQ(contents.samples[0].key.stage, Stage::Startup);
  EXPECT_EQ(contents.samples[0].ns[0], 10 * kMs);
}

TEST_F(Job, ASampleGetsThePhaseThatItsTimeTurnedOutToBe) {
  train(4);
  const uint64_t token = begin({Data});
  pass(170);
  sample(7, 170);
  steps.beginCollection(thread, /*is_full=*/false, now());
  pass(30);
  sample(7, 30);
  steps.endCollection(thread, now());
  end(token);
  run({Forward, CallKind::Evaluation}, 1);
  train(1);

  const StepContents contents = finish();
  recording::PhaseTimes sampled{};
  for (const recording::SampleCell& cell : contents.samples) {
    sampled[cell.key.phase] += cell.ns[0];
    EXPECT_TRUE(cell.ns[0] == 0 || cell.key.stage == Stage::Steps);
  }
  EXPECT_EQ(inMs(sampled), (Times{{"evaluation data", 170}, {"gc", 30}}));
  const recording::LineTime& line = contents.windows.at(4).places[0].lines[0];
  EXPECT_EQ(contents.frames[line.frame].line, 7);
  EXPECT_EQ(line.ns, 170 * kMs);
}

TEST_F(Job, ThePulseTellsSinceWhenAndWhereAStepIsStuck) {
  train(2);
  const uint64_t since_ns = device.host_ns;
  begin({Data});
  for (const uint32_t line : {7, 9, 7, 7, 9}) {
    pass(10);
    collect(1);
    sample(line, 10);
  }
  EXPECT_EQ(steps.beat({}, device.host_ns).tid, thread.tid);
  const recording::Pulse& pulse = writer.store().file().pulse;
  EXPECT_EQ(pulse.heartbeat_ns, device.host_ns);
  EXPECT_EQ(pulse.progress_ns, since_ns);
  EXPECT_EQ(pulse.phase, static_cast<uint64_t>(Data));
  const auto frames = read().frames;
  EXPECT_EQ(frames[frames.at(pulse.stuck_frame).parent].line, 7);
}

// Phases begin and end in any order here, as they may after an exception.
TEST_F(Job, PhasesAddUpToTheStepAndStepsToTheRunWhateverHappens) {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): to repeat
  steps.useDevice({.device = {SimulatedDevice::kType, 0}, .is_timed = true});
  const uint64_t start_ns = device.host_ns;
  train(1);
  std::set<uint64_t> moments;
  std::vector<uint64_t> open;
  for (int i = 0; i < 60'000; ++i) {
    device.host_ns += random() % 1000;
    device.launch(random() % 900);
    next_node += random() % 2;
    moments.insert(device.host_ns);
    const auto choice = random() % 16;
    if (choice < 6) {
      const auto phase = static_cast<Phase>(random() % 8);
      const auto kind = static_cast<CallKind>(random() % 3);
      open.push_back(begin(
          {phase,
           kind,
           phase == Optimizer ? StepSource::Optimizer : StepSource::None}));
    } else if (choice < 13 && !open.empty()) {
      std::swap(
          open.back(),
          open[choice == 6 ? random() % open.size() : open.size() - 1]);
      end(open.back(), random() % 3);
      open.pop_back();
    } else if (choice == 13) {
      collect(1, random() % 2 == 0);
    } else if (choice == 14) {
      steps.beginCollective(device.host_ns);
    } else {
      steps.endCollective(device.host_ns);
    }
  }
  steps.endStepByHand(thread, now());

  const auto recent = finish().recent;
  ASSERT_GT(recent.size(), 100);
  uint64_t end_ns = start_ns;
  moments.insert({start_ns + (39 * kMs), device.host_ns});
  for (const StepRecord& step : recent) {
    ASSERT_EQ(step.start_ns, end_ns);
    ASSERT_EQ(step.figures.phases.sum(), step.figures.phases.sum());
    ASSERT_LE(
        std::ranges::max(step.figures.phases.ns), step.figures.phases.sum());
    end_ns += step.figures.phases.sum();
    ASSERT_TRUE(moments.contains(end_ns));
  }
  EXPECT_EQ(end_ns, device.host_ns);
}

class Server : public Job {
 protected:
  Server() : Job("request") {}

  uint64_t busyNs() {
    uint64_t ns = 0;
    for (const recording::Window& window : read().windows) {
      ns += window.figures()[recording::Series::BusyNs];
    }
    return ns;
  }
};

TEST_F(Server, OverlappingRequestsKeepTheirOwnPhasesAndShareACollection) {
  Tally* first = tally = steps.beginStep(thread, "first", now());
  run({Forward, CallKind::Inference}, 10);
  tally = steps.beginStep(threadNumbered(2), "second", now());
  EXPECT_EQ(steps.targets().size(), 2);
  collect(7);
  steps.endStep(*first, now());
  optimize(4);
  steps.endStep(*tally, now());

  const StepContents contents = read();
  ASSERT_EQ(contents.recent.size(), 2);
  EXPECT_EQ(
      inMs(contents.recent[0].figures.phases),
      (Times{{"forward", 10}, {"gc", 7}}));
  EXPECT_EQ(
      inMs(contents.recent[1].figures.phases),
      (Times{{"optimizer", 4}, {"gc", 7}}));
  EXPECT_STREQ(contents.windows[1].places[0].slowest_args.data(), "second");
  EXPECT_EQ(busyNs(), 21 * kMs);
}

TEST_F(Server, BusyTimeIsTheTimeDuringWhichAnyRequestWasOpen) {
  std::mt19937 random(2); // NOLINT(bugprone-random-generator-seed): to repeat
  std::vector<Tally*> open;
  uint64_t busy_ms = 0;
  for (int i = 0; i < 5000 || !open.empty(); ++i) {
    const uint64_t ms = random() % 10;
    pass(ms);
    busy_ms += open.empty() ? 0 : ms;
    if (i < 5000 && (open.empty() || random() % 5 < 2)) {
      open.push_back(steps.beginStep(thread, "", now()));
    } else {
      std::swap(open.back(), open[random() % open.size()]);
      steps.endStep(*open.back(), now());
      open.pop_back();
    }
  }
  EXPECT_EQ(busyNs(), busy_ms * kMs);
}

TEST_F(Server, ARequestWhoseStartIsToldLateCountsNoTimeTwice) {
  tally = steps.beginStep(thread, "", now());
  pass(2);
  const Moment earlier = now();
  pass(8);
  steps.endStep(*tally, now());
  tally = steps.beginStep(threadNumbered(2), "", earlier);
  pass(5);
  steps.endStep(*tally, now());
  EXPECT_EQ(busyNs(), 15 * kMs);
}

TEST_F(Server, RequestsPastTheLimitAreCountedAsDropped) {
  uint64_t refused = 0;
  for (int i = 0; i < 300; ++i) {
    refused += steps.beginStep(thread, "", now()) == nullptr ? 1 : 0;
  }
  EXPECT_GT(refused, 0);
  EXPECT_EQ(lost(Loss::StepsDropped), refused);
}

} // namespace
} // namespace recscope::observers
