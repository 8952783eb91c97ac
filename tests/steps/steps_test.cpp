// Plays jobs to Steps on a fake clock, and reads what it wrote.

#include "observers/steps/steps.h"

#include <gtest/gtest.h>

#include <fstream>
#include <future>
#include <random>
#include <set>
#include <thread>

#include "observers/steps/gauges.h"
#include "tests/steps/simulated_device.h"

namespace recscope::observers {
namespace {

namespace fs = std::filesystem;
using enum recording::Phase;
using recording::Activity;
using recording::Loss;
using recording::StepContents;
using recording::StepRecord;
using recording::Stratum;

constexpr uint64_t kMs = 1'000'000;

// Milliseconds by the name of the phase, so that a failure is easy to read.
using Times = std::map<std::string_view, uint64_t>;

Times inMs(const recording::PhaseTimes& phases) {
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
  }

  void TearDown() override {
    fs::remove_all(plan.directory);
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

  uint64_t begin(const Beginning& what) {
    return steps.beginPhase(tally, thread, what, now());
  }

  void end(uint64_t token, uint64_t optimizer = 0) {
    steps.endPhase(tally, token, now(), optimizer);
  }

  void run(const Beginning& what, uint64_t ms, uint64_t device_ms = 0) {
    const uint64_t token = begin(what);
    device.launch(device_ms * kMs);
    pass(ms);
    end(token);
  }

  uint64_t beginOptimizer() {
    return begin({.phase = Optimizer, .is_optimizer_step = true});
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

  void batch() {
    run({Data}, 3);
    run({Forward}, 10);
    compute(1);
    run({Backward}, 20);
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

  void sample(uint32_t line, uint64_t ms, uint64_t gc_ms = 0) {
    const auto stack = std::to_array<recording::SampledFrame>(
        {{"train.py", "main", line}, {"/site-packages/a.py", "call", 1}});
    steps.addSample(
        steps.targets().at(0), stack, Activity::Python, ms * kMs, gc_ms * kMs);
  }

  StepContents read() {
    return writer.store().readBack([](const recording::Source& source) {
      return recording::readSteps(source);
    });
  }

  StepContents finish() {
    steps.finish();
    return read();
  }

  Times lastStep() {
    const auto recent = read().recent;
    return recent.empty() ? Times() : inMs(recent.back().phases);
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

TEST_F(Job, APlainLoopHasAStepForEachTurnAndLeavesOutTheSetUp) {
  pass(5000);
  const uint64_t start_ns = device.host_ns;
  train(5);
  const auto recent = read().recent;
  ASSERT_EQ(recent.size(), 5);
  for (size_t i = 0; i < recent.size(); ++i) {
    EXPECT_EQ(recent[i].start_ns, start_ns + (i * 39 * kMs));
    EXPECT_EQ(inMs(recent[i].phases), plainStep());
    EXPECT_EQ(recent[i].has_device_phases, 0);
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
        inMs(step.phases),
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
  EXPECT_EQ(steps.collectedNs(device.host_ns), 400 * kMs);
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
  EXPECT_EQ(inMs(recent[0].phases), plainStep({{"other", 2}}));
  EXPECT_EQ(recent[2].duration_ns, 80 * kMs);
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
  EXPECT_EQ(contents.samples[0].key.stratum, Stratum::NoStep);
  EXPECT_EQ(contents.samples[0].ns[0], 10 * kMs);
}

TEST_F(Job, ASampleGetsThePhaseThatItsTimeTurnedOutToBe) {
  train(4);
  const uint64_t token = begin({Data});
  pass(200);
  sample(7, 200, /*gc_ms=*/30);
  end(token);
  run({Forward, CallKind::Evaluation}, 1);
  train(1);

  const StepContents contents = finish();
  recording::PhaseTimes sampled{};
  for (const recording::SampleCell& cell : contents.samples) {
    sampled[cell.key.phase] += cell.ns[0];
    EXPECT_TRUE(cell.ns[0] == 0 || cell.key.stratum == Stratum::Slow);
  }
  EXPECT_EQ(inMs(sampled), (Times{{"evaluation data", 170}, {"gc", 30}}));
  const recording::LineTime& line = contents.windows.at(4).slow.lines[0];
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
  EXPECT_EQ(steps.beat({}, device.host_ns), thread.tid);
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
  steps.useDevice({SimulatedDevice::kType, 0}, /*is_timed=*/true);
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
      open.push_back(begin({phase, kind, phase == Optimizer}));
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
    ASSERT_EQ(step.phases.sum(), step.duration_ns);
    ASSERT_LE(std::ranges::max(step.phases.ns), step.duration_ns);
    end_ns += step.duration_ns;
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
      ns += window.busy_ns;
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
      inMs(contents.recent[0].phases), (Times{{"forward", 10}, {"gc", 7}}));
  EXPECT_EQ(
      inMs(contents.recent[1].phases), (Times{{"optimizer", 4}, {"gc", 7}}));
  EXPECT_STREQ(contents.windows[1].usual.slowest_args.data(), "second");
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

class DeviceJob : public Job {
 protected:
  void use(c10::DeviceIndex index = 0) {
    steps.useDevice({SimulatedDevice::kType, index}, /*is_timed=*/true);
  }

  // What the job itself does to read its loss.
  void synchronize() {
    device.host_ns = std::max(device.host_ns, device.idle_ns);
  }

  // The host only launches, which takes it 1 ms for each phase.
  void launch(uint64_t forward_ms = 10, uint64_t backward_ms = 20) {
    run({Forward}, 1, forward_ms);
    run({Backward}, 1, backward_ms);
    const uint64_t token = beginOptimizer();
    device.launch(5 * kMs);
    pass(1);
    end(token, 1);
  }

  void launchAndWait(int count) {
    for (int i = 0; i < count; ++i) {
      launch();
      synchronize();
    }
  }

  static Times onDevice() {
    return {{"forward", 10}, {"backward", 20}, {"optimizer", 5}};
  }

  void beginCapture() {
    std::thread(beginGraphCapture).join();
    device.is_capturing = true;
  }

  void endCapture() {
    device.is_capturing = false;
    endGraphCapture();
  }
};

TEST_F(DeviceJob, TheSlowPhaseIsBlamedThoughTheHostWaitsElsewhere) {
  use();
  launchAndWait(5);
  launch(10, 500);
  synchronize();
  launchAndWait(2);

  const StepContents contents = finish();
  ASSERT_EQ(contents.recent.size(), 8);
  // The host sees nothing until it waits, in the step after and in no phase.
  EXPECT_EQ(inMs(contents.recent[5].phases)["backward"], 1);
  EXPECT_EQ(inMs(contents.recent[6].phases)["other"], 512);
  for (size_t i = 0; i < 8; ++i) {
    Times expected = onDevice();
    expected["backward"] = i == 5 ? 500 : 20;
    EXPECT_EQ(inMs(contents.recent[i].device_phases), expected) << i;
    EXPECT_EQ(contents.windows[i].slow.steps, i == 5 ? 1 : 0) << i;
  }
  EXPECT_EQ(lost(Loss::DeviceTimesMissing), 0);
}

TEST_F(DeviceJob, TheTotalsHaveTheDevicesTimeOfTheStepsThatItHasFinished) {
  use();
  launchAndWait(3);
  const StepTotals before = steps.totals(0);
  launchAndWait(4);
  const StepTotals after = steps.totals(0);
  EXPECT_EQ(after.device_steps - before.device_steps, 4);
  EXPECT_EQ(
      after.device_phases[Backward] - before.device_phases[Backward], 80 * kMs);
}

// As under NCCL, whose collectives the host only launches.
TEST_F(DeviceJob, AWaitForOtherRanksIsCommunicationOnTheDevice) {
  use();
  const recording::Group group{.id = 1, .size = 2};
  for (int i = 0; i < 4; ++i) {
    uint64_t token = begin({Forward});
    device.launch(10 * kMs);
    run({Communication}, 0, 7); // One that is not asynchronous.
    end(token);

    token = begin({Backward});
    for (int bucket = 0; bucket < 2; ++bucket) {
      device.launch(10 * kMs);
      const uint64_t launch = steps.beginPhase(
          nullptr,
          threadNumbered(2),
          {.phase = Communication, .is_in_backward = true},
          now());
      steps.noteLaunch(group, "allreduce_", device.host_ns);
      steps.endPhase(nullptr, launch, now(), 0);
      steps.noteNodeEnd(device.host_ns);
    }
    // The last step's pass goes on after its launches, and waits for nothing.
    for (int node = 0; node < (i == 3 ? 5 : 0); ++node) {
      steps.noteNodeEnd(device.host_ns);
    }
    device.launch(80 * kMs);
    end(token);
    optimize(0);
    synchronize();
  }
  const auto recent = finish().recent;
  EXPECT_EQ(
      inMs(recent.at(2).device_phases),
      (Times{{"forward", 10}, {"backward", 20}, {"communication", 87}}));
  EXPECT_EQ(
      inMs(recent.at(3).device_phases),
      (Times{{"forward", 10}, {"backward", 100}, {"communication", 7}}));
  EXPECT_EQ(writer.store().file().collectives.groups[0].collectives, 8);
}

TEST_F(DeviceJob, ALoaderCostsOnlyTheTimeForWhichTheDeviceIsIdle) {
  use();
  for (const uint64_t ms : {30, 30, 30, 100}) {
    run({Data}, ms);
    launch();
  }
  synchronize();
  const auto recent = finish().recent;
  EXPECT_EQ(inMs(recent.at(2).device_phases), onDevice());
  EXPECT_EQ(inMs(recent.at(3).device_phases)["data"], 64);
}

TEST_F(DeviceJob, TwoOptimizersAndCollectionsKeepTheDevicesTimeWhole) {
  use();
  for (int i = 0; i < 3; ++i) {
    launch();
    collect(1);
    run({Backward}, 1, 7);
    optimize(1, 2);
    synchronize();
  }
  Times expected = onDevice();
  expected["backward"] += 7;
  const auto recent = finish().recent;
  ASSERT_EQ(recent.size(), 3);
  for (const StepRecord& step : recent) {
    EXPECT_EQ(inMs(step.device_phases), expected);
  }
}

TEST_F(DeviceJob, AHostThatRunsFarAheadGivesUpOnStepsAndNeverWaits) {
  use();
  for (int i = 0; i < 2000; ++i) {
    launch();
  }
  const StepContents contents = finish();
  uint64_t count = 0;
  uint64_t timed = 0;
  for (const recording::Window& window : contents.windows) {
    count += window.usual.steps + window.slow.steps;
    timed += window.usual.device_steps + window.slow.device_steps;
  }
  EXPECT_EQ(count, 2000);
  EXPECT_EQ(timed + lost(Loss::DeviceTimesMissing), 2000);
  EXPECT_LT(device.events_created, 300);
}

TEST_F(DeviceJob, EventsAreReusedOnTheirOwnDevice) {
  use(1);
  launchAndWait(1000);
  EXPECT_LT(device.events_created, 30);
}

TEST_F(DeviceJob, EventsAreReusedOnADeviceThatIsNamedWithoutAnIndex) {
  use(-1);
  launchAndWait(100);
  EXPECT_LT(device.events_created, 30);
}

TEST_F(DeviceJob, TheSwitchLeavesTheDeviceAlone) {
  steps.useDevice({SimulatedDevice::kType, 0}, /*is_timed=*/false);
  launchAndWait(5);
  EXPECT_EQ(finish().recent.size(), 5);
  EXPECT_EQ(device.touches, 0);
  EXPECT_EQ(writer.store().file().pulse.uses_device, 1);
}

TEST_F(DeviceJob, NoEventIsTouchedWhileAnotherThreadCaptures) {
  use();
  launchAndWait(3);
  beginCapture();
  launchAndWait(50);
  collect(1, /*is_full=*/true);
  steps.beat({}, device.host_ns);
  endCapture();
  launchAndWait(3);

  const auto recent = finish().recent;
  ASSERT_EQ(recent.size(), 56);
  EXPECT_EQ(recent[20].has_device_phases, 0);
  EXPECT_EQ(inMs(recent.back().device_phases), onDevice());
}

TEST_F(DeviceJob, ACaptureInsideOnePhaseCostsNoStepItsDeviceTime) {
  use();
  launchAndWait(3);
  const uint64_t token = begin({Compile});
  beginCapture();
  collect(1);
  endCapture();
  end(token);
  launchAndWait(2);
  steps.finish();
  EXPECT_EQ(lost(Loss::DeviceTimesMissing), 0);
}

TEST_F(DeviceJob, ARecordingCanEndDuringACapture) {
  std::optional<Steps> ending(std::in_place, writer, thread, device.host_ns);
  ending->useDevice({SimulatedDevice::kType, 0}, /*is_timed=*/true);
  for (int i = 0; i < 3; ++i) {
    device.launch(100 * kMs);
    ending->endStepByHand(thread, now());
  }
  EXPECT_GT(device.touches, 0);
  beginCapture();
  ending->finish();
  ending.reset();
  endCapture();
}

TEST_F(DeviceJob, ACaptureThatOnlyTheStreamKnowsOfIsLeftAlone) {
  const auto can_tell = [](const auto& guard) {
    return requires(c10::Stream stream) { guard.isStreamCapturing(stream); };
  };
  if (!can_tell(*c10::impl::getDeviceGuardImpl(SimulatedDevice::kType))) {
    GTEST_SKIP() << "this LibTorch cannot tell whether a stream is capturing";
  }
  use();
  launchAndWait(3);
  device.is_stream_capturing = true;
  const uint64_t touches = device.touches;
  launchAndWait(3);
  EXPECT_EQ(device.touches, touches);
}

TEST_F(DeviceJob, ACaptureWaitsForATouchThatHasBegun) {
  use();
  std::future<void> capture;
  device.on_touch = [&] {
    if (!capture.valid()) {
      capture = std::async(std::launch::async, [&] {
        beginGraphCapture();
        device.is_capturing = true;
      });
      EXPECT_EQ(
          capture.wait_for(std::chrono::milliseconds(50)),
          std::future_status::timeout);
    }
  };
  launchAndWait(3);
  capture.get();
  launchAndWait(3);
  endCapture();
}

TEST_F(DeviceJob, CapturesMayComeAndGoAtAnyMoment) {
  use();
  device.on_touch = [] { std::this_thread::yield(); };
  std::atomic<bool> is_over = false;
  std::thread capturer([&] {
    while (!is_over) {
      beginGraphCapture();
      device.is_capturing = true;
      std::this_thread::sleep_for(std::chrono::microseconds(50));
      endCapture();
      std::this_thread::sleep_for(std::chrono::microseconds(300));
    }
  });
  launchAndWait(500);
  is_over = true;
  capturer.join();
  // A step has all of its time on the device, or none.
  for (const StepRecord& step : finish().recent) {
    if (step.has_device_phases != 0) {
      ASSERT_EQ(inMs(step.device_phases), onDevice());
    }
  }
}

TEST_F(DeviceJob, ADeviceThatFailsIsGivenUpAndTheStepsGoOn) {
  use();
  launchAndWait(3);
  device.on_touch = [] { throw std::runtime_error("the device is lost"); };
  const uint64_t touches = device.touches;
  launchAndWait(3);
  EXPECT_EQ(device.touches, touches + 1);
  // No step is held back to wait for a device that will never answer.
  EXPECT_EQ(read().windows.size(), 6);
}

class SystemFiles : public ::testing::Test {
 protected:
  void TearDown() override {
    fs::remove_all(root);
  }

  void put(const fs::path& file, std::string_view text) {
    fs::create_directories((root / file).parent_path());
    std::ofstream(root / file) << text;
  }

  // How much throttling is seen when `file` changes from one text to another.
  uint64_t
  throttledNs(const fs::path& file, const char* before, const char* after) {
    put(file, before);
    GaugeReader reader(root);
    put(file, after);
    reader.read(0, gauges);
    reader.read(0, gauges);
    return gauges.usage.throttled_ns;
  }

  fs::path root = ::testing::TempDir() + "root";
  Gauges gauges;
};

TEST_F(SystemFiles, ThrottlingIsReadFromACgroupOfVersion2) {
  put("proc/self/cgroup", "0::/jobs/7\n");
  put("sys/fs/cgroup/cpu.stat", "throttled_usec 1\n");
  EXPECT_EQ(
      throttledNs(
          "sys/fs/cgroup/jobs/7/cpu.stat",
          "usage_usec 5\nthrottled_usec 100\n",
          "usage_usec 9\nthrottled_usec 350\n"),
      250'000);
}

TEST_F(SystemFiles, ThrottlingIsReadFromACgroupOfVersion1) {
  put("proc/self/cgroup",
      "5:cpuset:/a\n4:cpu,cpuacct:/job\n3:memory:/b\n0::/c\n");
  EXPECT_EQ(
      throttledNs(
          "sys/fs/cgroup/cpu/job/cpu.stat",
          "nr_throttled 1\nthrottled_time 100\n",
          "nr_throttled 2\nthrottled_time 350\n"),
      250);
}

TEST_F(SystemFiles, AContainerMayHaveItsCgroupAtTheRoot) {
  put("proc/self/cgroup", "0::/seen/only/by/the/host\n");
  EXPECT_EQ(
      throttledNs(
          "sys/fs/cgroup/cpu.stat", "throttled_usec 1", "throttled_usec 3"),
      2000);
}

TEST_F(SystemFiles, WaitsForACpuFollowTheThreadThatSteps) {
  GaugeReader reader(root);
  put("proc/self/statm", "900 50 20 1 0 1 0\n");
  for (const auto& [tid, text] :
       std::to_array<std::pair<uint32_t, const char*>>(
           {{7, "1 1000 1"},
            {7, "2 1300 2"},
            {8, "1 90000 1"},
            {8, "2 90005 2"}})) {
    put("proc/self/task/" + std::to_string(tid) + "/schedstat", text);
    reader.read(tid, gauges);
  }
  EXPECT_EQ(gauges.usage.queued_ns, 305);
  EXPECT_EQ(gauges.pressure.rss_bytes, 30 * getpagesize());
}

using Figures = std::array<uint64_t, 3>;

Figures figuresOf(const recording::Limit& limit) {
  return {limit.bytes, limit.used_bytes, limit.rise_bytes};
}

TEST_F(SystemFiles, TheHostsMemoryIncludesItsSwap) {
  put("proc/meminfo",
      "MemTotal: 100 kB\nMemFree: 1 kB\nMemAvailable: 30 kB\nHugePages: 0\n"
      "SwapTotal: 20 kB\nSwapFree: 10 kB\n");
  GaugeReader(root).read(0, gauges);
  EXPECT_EQ(figuresOf(gauges.pressure.host), Figures({120 << 10, 80 << 10, 0}));
  EXPECT_EQ(gauges.pressure.cgroup.bytes, 0);
}

TEST_F(SystemFiles, TheTightestCgroupOfVersion2CountsWithoutItsCachedFiles) {
  const fs::path job = "sys/fs/cgroup/job";
  put("proc/self/cgroup", "0::/job/step/task\n");
  put(job / "step/task/memory.max", "max\n");
  put(job / "step/task/memory.events", "oom 9\noom_kill 2\n");
  put(job / "step/memory.max", "900\n");
  put(job / "step/memory.current", "100\n");
  put(job / "memory.max", "1000\n");
  put(job / "memory.current", "990\n");
  put(job / "memory.stat", "anon 1\ninactive_file 300\nactive_file 90\n");
  GaugeReader reader(root);
  reader.read(0, gauges);
  EXPECT_EQ(figuresOf(gauges.pressure.cgroup), Figures({1000, 600, 0}));

  put(job / "memory.stat", "anon 1\ninactive_file 30\nactive_file 0\n");
  put(job / "step/task/memory.events", "oom 9\noom_kill 3\n");
  reader.read(0, gauges);
  EXPECT_EQ(figuresOf(gauges.pressure.cgroup), Figures({1000, 960, 360}));
  EXPECT_EQ(gauges.pressure.kills, 1);

  put(job / "memory.current", "900\n");
  reader.read(0, gauges);
  EXPECT_EQ(figuresOf(gauges.pressure.cgroup), Figures({1000, 870, 0}));
}

TEST_F(SystemFiles, TheLimitOfAContainerIsReadFromACgroupOfVersion1) {
  const fs::path mount = "sys/fs/cgroup/memory";
  put("proc/self/cgroup", "4:memory:/docker/7\n0::/\n");
  put(mount / "memory.limit_in_bytes", "1000\n");
  put(mount / "memory.usage_in_bytes", "500\n");
  put(mount / "memory.stat", "inactive_file 1\ntotal_inactive_file 200\n");
  GaugeReader(root).read(0, gauges);
  EXPECT_EQ(figuresOf(gauges.pressure.cgroup), Figures({1000, 300, 0}));

  put(mount / "memory.limit_in_bytes", "9223372036854771712\n");
  GaugeReader(root).read(0, gauges);
  EXPECT_EQ(gauges.pressure.cgroup.bytes, 0);
}

TEST_F(SystemFiles, WhatIsMissingOrGarbledStaysZero) {
  GaugeReader(root).read(7, gauges);
  put("proc/self/cgroup", "\nnonsense\n1:\n");
  put("proc/self/statm", "many pages");
  GaugeReader(root).read(7, gauges);
  EXPECT_EQ(gauges.pressure.rss_bytes, 0);
  EXPECT_EQ(gauges.usage.queued_ns, 0);
  EXPECT_EQ(gauges.usage.throttled_ns, 0);
  EXPECT_GT(gauges.usage.cpu_ns, 0);
}

} // namespace
} // namespace recscope::observers
