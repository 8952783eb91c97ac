// Marks the phases and the other work that has no scope, on the calling thread.
// Each of these does nothing unless the process is recording.
#pragma once

#include "observers/recorder/frame.h"
#include "observers/steps/steps.h"

namespace recscope::observers {

/// Returns what to pass to endPhase, or 0 if there is no need to.
uint64_t beginPhase(const PhaseStart& what);
void endPhase(uint64_t token, bool has_thrown);

/// The phase Communication, as the calling thread would begin it.
PhaseStart communication();

/// These two forward to the methods of Steps that have the same names.
void joinGroup(const recording::Group& group);
void noteLaunch(const recording::Group& group, std::string_view name);

/// Call it inside an optimizer's step, to tell that optimizer from others.
void noteOptimizer(uint64_t identity);

void endStepByHand();
void beginTraining(uint64_t number);
void endTraining();
void expectOptimizer();
void noteThread(bool is_daemon);
void note(std::string_view key, std::string_view json);
void noteBirth(uint64_t birth_ns);
void addEarlySample(
    std::span<const recording::SampledFrame> stack,
    uint64_t ns);
std::optional<StepTotals> stepTotals(uint64_t first);
void beginCollection(bool is_full);
void endCollection();
void useDevice(const Steps::Device& device);

/// Begins work that has no row, and returns what to pass to endHiddenFrame. For
/// a rerun, `origin` is what currentOrigin returned as the checkpoint first
/// ran.
Frame* beginHiddenFrame(FrameKind kind, uint64_t origin = 0);
void endHiddenFrame(Frame* frame);
uint64_t currentOrigin();

struct ThreadInRecording {
  ThreadRecorder* thread; // Null if the process is not recording.
  const std::atomic<Session*>& session;
};

/// Returns the calling thread's ThreadRecorder and the session. With
/// `may_open`, a child process that has no file yet gets one. It is defined in
/// routing.cpp.
ThreadInRecording threadInRecording(bool may_open);

/// These two decide whether autograd nodes are observed, as torch_callbacks.h
/// explains. They are also defined in routing.cpp.
void observeNodes();
void prepareForBackwardPass();

} // namespace recscope::observers
