// The recorder of this process. <recscope/recscope.h> has its public face.
#pragma once

#include <recscope/recscope.h>

#include <cstdint>

#include "recording/format/format.h"

namespace recscope::observers {

/// All that a child which was not forked needs to join a recording.
struct Invitation {
  std::string directory;
  RecordingOptions options;
  uint64_t run = 0;
  int64_t epoch_ns = 0;
  /// The job does not know of the recording, and may clear its directory. The
  /// directory is then made again, and a deleted file is put back on stopping.
  bool is_restored = false;
};

/// Starts a new recording. Throws if this process has begun one that still
/// runs.
Invitation startRecorder(
    const std::filesystem::path& directory,
    const RecordingOptions& options);

/// Records this process as a child, from its first scope on, unless it is
/// recording already. A forked child does this by itself.
void joinRecording(const Invitation& invitation);

/// Starts the recording that `invitation` describes, as its main process.
/// Like a child's part, it gives way to a later startRecorder. If the directory
/// is gone, the job may be about to make it, so the file waits for a scope.
void hostRecording(const Invitation& invitation);

/// Throws if this build or this machine cannot measure GPU time. It does not
/// initialize CUDA.
void checkGpu();

/// A process that joins or hosts a recording with `gpu` calls this once it has
/// initialized CUDA. Trouble is counted, and is a warning.
void attachGpu();

/// Hands CUPTI over, if the recording has it.
void yieldGpuToProfiler();

/// The rank of this process and of those it forks, where RANK does not say.
void setRank(int32_t rank, uint32_t world_size);

/// The role of this process alone.
void setRole(recording::Role role);

/// Gives a child its file now, and not at its first scope.
void openFile();

/// Ends the threads that watch the job, and waits for them, until the second.
void pauseThreads();
void resumeThreads();

/// Does nothing unless the process is recording.
void countLoss(recording::Loss loss);

/// Stops this process's part in `run`, or in whichever run if that is 0.
void stopRecorder(uint64_t run);

} // namespace recscope::observers
