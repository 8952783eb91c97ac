// The recorder of this process. Its public API is in <recscope/recscope.h>.
#pragma once

#include <recscope/recscope.h>

#include <cstdint>

#include "interface/interface.h"
#include "recording/live/segment.h"

namespace recscope::observers {

/// All that a child which was not forked needs to join a recording.
struct RecordingConfig {
  recording::Destination destination;
  RecordingOptions options;
  /// The id of the main process's segment, if its children stop when it does.
  int main_segment = -1;
  /// Whether the main process has stopped the recording. A child cannot tell
  /// that from the main process's segment, which is gone both after a stop and
  /// after a plain exit. Only forked children share this flag.
  std::shared_ptr<std::atomic<bool>> is_stopped;
};

/// Starts a new recording. Throws if this process has begun one that still
/// runs.
RecordingConfig startRecorder(
    const std::filesystem::path& directory,
    const RecordingOptions& options);

/// Records this process as a child, from its first scope on, unless it is
/// recording already. A forked child does this by itself.
void joinRecording(const RecordingConfig& config);

/// Starts the recording that `config` describes, as its main process. A later
/// startRecorder replaces this recording, as it does one that a child has
/// joined.
void hostRecording(const RecordingConfig& config);

/// Throws if this build or this machine cannot measure GPU time. It does not
/// initialize CUDA.
void checkGpu();

/// A process that joins or hosts a recording with `gpu` calls this once it has
/// initialized CUDA. A failure does not throw: it is counted as a loss, with a
/// warning.
void attachGpu();

/// Releases CUPTI for torch.profiler, if the recording holds it.
void yieldGpuToProfiler();

/// Sets the rank and the world size that this process gave torch.distributed.
void setRank(int32_t rank, uint32_t world_size);

/// Sets this process's place among the tasks of Slurm or Open MPI. That is the
/// rank of the process and of its children, unless they have another.
void setTask(int32_t rank, uint32_t world_size);

/// Sets the role of this process. Its children do not inherit the role.
void setRole(recording::Role role);

/// Gives a child its file now, and not at its first scope.
void openFile();

/// Sets the function that reads Python stacks. A process runs its sampler and
/// heartbeat threads only once it has one. Null ends both threads for good, and
/// waits for them.
void setSampler(RecscopeSampler sampler);

/// Ends the recorder's background threads and waits for them, as before a fork.
/// resumeThreads starts them again.
void pauseThreads();
void resumeThreads();

/// Does nothing unless the process is recording.
void countLoss(recording::Loss loss);

/// Stops this process's part in `run`, or in whichever run if that is 0.
void stopRecorder(uint64_t run);

/// Call it before the process leaves by _exit. It stops recording if there are
/// steps or GPU time to finish, or if there is no shared memory from which
/// another process could write the file. Otherwise the parent writes the file.
void stopBeforeExit();

} // namespace recscope::observers
