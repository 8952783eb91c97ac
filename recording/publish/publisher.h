#pragma once

#include <memory>
#include <string>

#include "recording/live/segment.h"
#include "recording/publish/captures.h"

namespace recscope::recording {

/// Owns the thread that writes a process's recording to the output directory,
/// so that the job's own threads never wait long for the file system.
///
/// Of a run's processes on one host, the oldest writes the files of all. So a
/// DataLoader's worker never touches the directory, and its recording is
/// published even if it exits without stopping it. Each process that has steps
/// looks for its own requests from `recscope capture`.
///
/// Any thread may call its methods.
class Publisher {
 public:
  Publisher(Segment::Ptr own, std::shared_ptr<Captures> captures);
  Publisher(const Publisher&) = delete;
  Publisher& operator=(const Publisher&) = delete;
  ~Publisher();

  /// In the process that began the run, waits up to two seconds for its file.
  void awaitFirstCopy();

  /// Ends the thread, which starts again once each pause has had its resume.
  /// This waits for 100 ms at most, so a thread that is blocked on the file
  /// system may still be there afterward.
  void pause();
  void resume();

  /// Writes the files for the last time, and waits for that while it makes
  /// progress, up to ten seconds. Returns a message for the user, which is
  /// empty if all went well or this was called before.
  std::string finish();

 private:
  class Worker;

  // The thread shares ownership of the worker, since it may outlive the
  // Publisher.
  std::shared_ptr<Worker> worker_;
};

} // namespace recscope::recording
