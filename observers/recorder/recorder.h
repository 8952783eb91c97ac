// The recorder of this process. <recscope/recscope.h> has its public face.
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
  /// Whether the main process has stopped the recording. Its segment is gone by
  /// then, as it is after a mere exit. Only forked children share this.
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

/// Starts the recording that `config` describes, as its main process.
/// Like a child's part, it gives way to a later startRecorder.
void hostRecording(const RecordingConfig& config);

/// Throws if this build or this machine cannot measure GPU time. It does not
/// initialize CUDA.
void checkGpu();

/// A process that joins or hosts a recording with `gpu` calls this once it has
/// initialized CUDA. Trouble is counted, and is a warning.
void attachGpu();

/// Hands CUPTI over, if the recording has it.
void yieldGpuToProfiler();

/// What this process gave torch.distributed.
void setRank(int32_t rank, uint32_t world_size);

/// Its place among the tasks of Slurm or Open MPI, which is its rank and that
/// of its children where nothing else says.
void setTask(int32_t rank, uint32_t world_size);

/// The role of this process alone.
void setRole(recording::Role role);

/// Gives a child its file now, and not at its first scope.
void openFile();

/// A process has a sampler and a heartbeat once it has been given this. Null
/// ends both for good, and waits for them.
void setSampler(RecscopeSampler sampler);

/// Ends the recorder's threads, and waits for them, until the second.
void pauseThreads();
void resumeThreads();

/// Does nothing unless the process is recording.
void countLoss(recording::Loss loss);

/// Stops this process's part in `run`, or in whichever run if that is 0.
void stopRecorder(uint64_t run);

/// For a process that is about to leave by _exit. It stops if it has steps or
/// GPU time to finish, or no shared memory from which another could write its
/// file. Any other leaves that to its parent.
void stopBeforeExit();

} // namespace recscope::observers
