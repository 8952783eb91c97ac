// What recorder.cpp, which starts and stops a recording, shares with
// routing.cpp, which brings each scope to it.
#pragma once

#include "observers/recorder/recorder.h"
#include "observers/recorder/thread_recorder.h"
#include "observers/recorder/torch_callbacks.h"
#include "observers/steps/watch.h"
#include "recording/publish/publisher.h"

namespace recscope::observers {

class GpuCollector;

/// All that is shared between threads. A forked child starts a new one, since
/// other threads may have held the locks of its parent's.
struct Recorder {
  // Guards the rest, and is never taken under a thread's lock.
  std::mutex mutex;
  std::optional<RecordingConfig> config; // Set from start or join until stop.
  bool gives_way = false; // The recording was not begun by this program.
  recording::Place place;
  std::atomic<bool> must_open{false}; // It has no file yet.
  TorchCallbacks callbacks;
  std::unique_ptr<Session> owned_session;
  std::atomic<Session*> session{nullptr};
  std::shared_ptr<GpuCollector> gpu; // Of that session.
  std::shared_ptr<recording::Publisher> publisher; // Likewise.
  std::vector<ThreadRecorder*> threads;
  std::vector<ThreadRecorder*> idle_threads;
  Watch watch; // It has a lock of its own.
};

extern Recorder* recorder;

/// Null until prepareThread has been called on this thread.
extern constinit thread_local ThreadRecorder* this_thread;

/// Gives the calling thread its ThreadRecorder. With `may_open`, a process that
/// has no file yet gets one.
ThreadRecorder* prepareThread(bool may_open = true);

// These two need the recorder's mutex.

/// Gives a child its file. That is left until its first scope, so that one
/// which has none costs nothing.
void openLateSession(const RecordingConfig& config);

/// Asks LibTorch for the scopes, nodes and operators that `options` call for.
void addCallbacks(const RecordingOptions& options);

} // namespace recscope::observers
