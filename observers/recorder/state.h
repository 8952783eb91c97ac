// What recorder.cpp, which starts and stops a recording, shares with
// routing.cpp, which brings each scope to it.
#pragma once

#include "observers/recorder/recorder.h"
#include "observers/recorder/thread_recorder.h"
#include "observers/recorder/torch_callbacks.h"
#include "observers/steps/monitor.h"
#include "recording/publish/publisher.h"

namespace recscope::observers {

class GpuCollector;

/// The recorder's state that all threads share. A forked child makes a new
/// Recorder, since other threads may have held the locks in its parent's.
struct Recorder {
  // Guards the other fields. Never take it under a ThreadRecorder's lock.
  std::mutex mutex;
  std::optional<RecordingConfig> config; // Set from start or join until stop.
  // This program did not begin the recording, so startRecorder may replace it.
  bool gives_way = false;
  recording::Place place;
  // The process is a child that has no file yet.
  std::atomic<bool> must_open{false};
  TorchCallbacks callbacks;
  std::unique_ptr<Session> owned_session;
  std::atomic<Session*> session{nullptr};
  std::shared_ptr<GpuCollector> gpu; // The session's GPU collector, if any.
  std::shared_ptr<recording::Publisher> publisher; // Writes the session's file.
  std::vector<ThreadRecorder*> threads;
  std::vector<ThreadRecorder*> idle_threads;
  Monitor monitor; // It has a lock of its own.
};

extern Recorder* recorder;

/// Null until prepareThread has been called on this thread.
extern constinit thread_local ThreadRecorder* this_thread;

/// Gives the calling thread its ThreadRecorder. With `may_open`, a process that
/// has no file yet gets one.
ThreadRecorder* prepareThread(bool may_open = true);

// These two need the recorder's mutex.

/// Gives a child process its file. That is put off until the child's first
/// scope, so that a child with no scopes costs nothing.
void openLateSession(const RecordingConfig& config);

/// Asks LibTorch for the scopes, nodes and operators that `options` call for.
void addCallbacks(const RecordingOptions& options);

} // namespace recscope::observers
