// The phases that a job has on a simulated device.

#include <future>
#include <thread>

#include "tests/steps/job.h"

namespace recscope::observers {
namespace {

using recording::StepRecord;

class DeviceJob : public Job {
 protected:
  void use(c10::DeviceIndex index = 0) {
    steps.useDevice(
        {.device = {SimulatedDevice::kType, index}, .is_timed = true});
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
  EXPECT_EQ(inMs(contents.recent[5].figures.phases)["backward"], 1);
  EXPECT_EQ(inMs(contents.recent[6].figures.phases)["other"], 512);
  for (size_t i = 0; i < 8; ++i) {
    Times expected = onDevice();
    expected["backward"] = i == 5 ? 500 : 20;
    EXPECT_EQ(inMs(contents.recent[i].figures.device_phases), expected) << i;
    EXPECT_EQ(inMs(contents.windows[i].figures().device_phases), expected) << i;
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
      inMs(recent.at(2).figures.device_phases),
      (Times{{"forward", 10}, {"backward", 20}, {"communication", 87}}));
  EXPECT_EQ(
      inMs(recent.at(3).figures.device_phases),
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
  EXPECT_EQ(inMs(recent.at(2).figures.device_phases), onDevice());
  EXPECT_EQ(inMs(recent.at(3).figures.device_phases)["data"], 64);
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
    EXPECT_EQ(inMs(step.figures.device_phases), expected);
  }
}

TEST_F(DeviceJob, AHostThatRunsFarAheadKeepsItsStepsOnTheDevicesClock) {
  use();
  const uint64_t start_ns = device.host_ns;
  for (int i = 0; i < 900; ++i) {
    launch();
  }
  synchronize();
  const StepContents contents = finish();
  EXPECT_EQ(lost(Loss::DeviceTimesMissing), 0);
  const recording::Window& last = contents.windows.back();
  EXPECT_EQ(last.groups()[0].slowest_ns, 35 * kMs);
  EXPECT_NEAR(last.end_ns - start_ns, kMs * 900 * 35, 2 * kMs);
}

TEST_F(DeviceJob, StepsThatTheDeviceNeverFinishesAreGivenUpWithNoWait) {
  use();
  device.launch(3'600'000 * kMs);
  for (int i = 0; i < 2000; ++i) {
    launch();
  }
  uint64_t count = 0;
  for (const recording::Window& window : finish().windows) {
    count += window.steps();
  }
  EXPECT_EQ(count, 2000);
  EXPECT_EQ(lost(Loss::DeviceTimesMissing), 2000 - recording::kWarmUpSteps);
  EXPECT_LT(device.events_created, 8000);
}

TEST_F(DeviceJob, AStepWithALongEvaluationIsTimed) {
  use();
  launchAndWait(3);
  for (int i = 0; i < 20'000; ++i) {
    run({Forward, CallKind::Evaluation, StepSource::None}, 1, 2);
    load(0);
  }
  launchAndWait(2);
  Times times = inMs(finish().recent.at(3).figures.device_phases);
  EXPECT_NEAR(times["evaluation"], 40'000, 2);
  EXPECT_EQ(times["backward"], 20);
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

TEST_F(DeviceJob, NoOtherDeviceGetsAContext) {
  device.current = 0;
  use(1);
  launchAndWait(5);
  EXPECT_EQ(device.contexts, std::set<c10::DeviceIndex>{1});
  EXPECT_EQ(device.current, 0);
}

TEST_F(DeviceJob, TheSwitchLeavesTheDeviceAlone) {
  steps.useDevice({.device = {SimulatedDevice::kType, 0}, .is_timed = false});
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
  EXPECT_EQ(recent[20].figures[recording::Series::DeviceSteps], 0);
  EXPECT_EQ(inMs(recent.back().figures.device_phases), onDevice());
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
  steps.finish(device.host_ns);
  EXPECT_EQ(lost(Loss::DeviceTimesMissing), 0);
}

TEST_F(DeviceJob, ARecordingCanEndDuringACapture) {
  std::optional<Steps> ending(std::in_place, writer, thread, device.host_ns);
  ending->useDevice({.device = {SimulatedDevice::kType, 0}, .is_timed = true});
  for (int i = 0; i < 3; ++i) {
    device.launch(100 * kMs);
    ending->endStepByHand(thread, now());
  }
  EXPECT_GT(device.touches, 0);
  beginCapture();
  ending->finish(device.host_ns);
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
    if (step.figures[recording::Series::DeviceSteps] != 0) {
      ASSERT_EQ(inMs(step.figures.device_phases), onDevice());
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

TEST(DeviceUse, CoversTheTimeFromAfterTheWarmUpToTheLatestStep) {
  constexpr uint64_t kSecond = 1'000'000'000;
  DeviceUse use;
  use.addDevice("cuda:0");
  use.addDevice("cuda:1");
  const std::vector<uint64_t> idle = {0, 0};
  const std::vector<uint64_t> busy = {10, 90};
  EXPECT_FALSE(use.add(idle, 1, 5 * kSecond));
  EXPECT_FALSE(use.add(idle, 2, 6 * kSecond)); // It is of the warm-up.
  EXPECT_FALSE(use.add(busy, 2, 7 * kSecond));
  EXPECT_EQ(
      use.add(busy, 3, 8 * kSecond),
      R"({"devices":[["cuda:0",2000000000,200000000],)"
      R"(["cuda:1",2000000000,1800000000]]})");
  EXPECT_FALSE(use.add(idle, 3, 9 * kSecond));
}

} // namespace
} // namespace recscope::observers
