#include "observers/recorder/phases.h"

#include "observers/recorder/thread_recorder.h"

namespace recscope::observers {
namespace {

// The frame of the garbage collection that is running on this thread.
thread_local Frame* collection = nullptr;

template <typename Action>
void withSteps(bool may_open, Action action) {
  if (const auto [thread, session] = threadInRecording(may_open); thread) {
    thread->withSteps(session, action);
  }
}

} // namespace

Frame* beginHiddenFrame(FrameKind kind, uint64_t origin) {
  if (kind == FrameKind::BackwardPass) {
    prepareForBackwardPass();
  } else if (kind == FrameKind::Rerun) {
    // On a device, a rerun runs on autograd's worker thread. Only observed
    // nodes show that the thread which began the pass is merely waiting.
    observeNodes();
  }
  const auto [thread, session] = threadInRecording(false);
  return thread != nullptr ? thread->enterHiddenFrame(kind, origin, session)
                           : nullptr;
}

uint64_t currentOrigin() {
  const auto [thread, session] = threadInRecording(false);
  return thread != nullptr ? thread->origin(session) : 0;
}

uint64_t beginPhase(const PhaseStart& what) {
  uint64_t token = 0;
  withSteps(true, [&](Steps& steps, Tally* tally, auto& thread, Moment now) {
    token = steps.beginPhase(tally, thread, what, now);
  });
  return token;
}

void endPhase(uint64_t token, bool has_thrown) {
  if (const auto [thread, session] = threadInRecording(false); thread) {
    thread->withSteps(
        session,
        [&, &optimizer = thread->optimizer](
            Steps& steps, Tally* tally, auto& /*thread*/, Moment now) {
          steps.endPhase(
              tally,
              token,
              now,
              optimizer.load(std::memory_order_relaxed),
              has_thrown);
        });
  }
}

PhaseStart communication() {
  return {
      .phase = Phase::Communication,
      .is_in_backward = torch_private::currentBackwardPass() != -1};
}

void joinGroup(const recording::Group& group) {
  // The waits for collectives are timed from the end of the last node.
  observeNodes();
  withSteps(true, [&](Steps& steps, auto&&...) { steps.joinGroup(group); });
}

void noteLaunch(const recording::Group& group, std::string_view name) {
  withSteps(true, [&](Steps& steps, Tally*, auto& /*thread*/, Moment now) {
    steps.noteLaunch(group, name, now.ns);
  });
}

void noteOptimizer(uint64_t identity) {
  if (ThreadRecorder* thread = threadInRecording(false).thread) {
    thread->optimizer.store(identity, std::memory_order_relaxed);
  }
}

void endStepByHand() {
  withSteps(true, [](Steps& steps, Tally*, auto& thread, Moment now) {
    steps.endStepByHand(thread, now);
  });
}

void beginTraining(uint64_t number) {
  withSteps(
      true, [&](Steps& steps, auto&&...) { steps.beginTraining(number); });
}

void endTraining() {
  withSteps(false, [](Steps& steps, auto&&...) { steps.endTraining(); });
}

void expectOptimizer() {
  withSteps(false, [](Steps& steps, auto&&...) { steps.expectOptimizer(); });
}

void noteThread(bool is_daemon) {
  withSteps(false, [&](Steps& steps, Tally*, auto& thread, Moment now) {
    steps.noteThread(thread, now, is_daemon);
  });
}

void note(std::string_view key, std::string_view json) {
  withSteps(false, [&](Steps& steps, auto&&...) { steps.note(key, json); });
}

void noteBirth(uint64_t birth_ns) {
  withSteps(true, [&](Steps& steps, auto&&...) { steps.noteBirth(birth_ns); });
}

void addEarlySample(
    std::span<const recording::SampledFrame> stack,
    uint64_t ns) {
  withSteps(
      false, [&](Steps& steps, auto&&...) { steps.addEarlySample(stack, ns); });
}

std::optional<StepTotals> stepTotals(uint64_t first) {
  std::optional<StepTotals> totals;
  withSteps(
      true, [&](Steps& steps, auto&&...) { totals = steps.totals(first); });
  return totals;
}

void beginCollection(bool is_full) {
  withSteps(false, [&](Steps& steps, Tally*, auto& thread, Moment now) {
    steps.beginCollection(thread, is_full, now);
  });
  if (Frame* frame = beginHiddenFrame(FrameKind::Collection)) {
    endHiddenFrame(std::exchange(collection, frame));
  }
}

void endCollection() {
  endHiddenFrame(std::exchange(collection, nullptr));
  withSteps(false, [](Steps& steps, Tally*, auto& thread, Moment now) {
    steps.endCollection(thread, now);
  });
}

void useDevice(const Steps::Device& device) {
  if (device.is_timed) {
    startQueryThreads();
  }
  withSteps(false, [&](Steps& steps, auto&&...) { steps.useDevice(device); });
}

} // namespace recscope::observers
