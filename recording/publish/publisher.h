#pragma once

#include <memory>
#include <string>

#include "recording/live/segment.h"
#include "recording/publish/captures.h"

namespace recscope::recording {

/// The thread that writes a process's recording to the output directory, so
/// that no thread of the job's ever waits for that for long.
///
/// Of a run's processes on one host, the oldest writes the files of all. So a
/// DataLoader's worker never touches the directory, and what it leaves when it
/// exits without a word is published all the same. Each process that steps
/// looks for its own request of a capture.
///
/// Any thread may call it.
class Publisher {
 public:
  Publisher(Segment::Ptr own, std::shared_ptr<Captures> captures);
  Publisher(const Publisher&) = delete;
  Publisher& operator=(const Publisher&) = delete;
  ~Publisher();

  /// In the process that began the run, waits up to two seconds for its file.
  void awaitFirstCopy();

  /// Ends the thread until as many calls of resume have followed, unless the
  /// file system keeps it.
  void pause();
  void resume();

  /// Writes the last copies, and waits for that as long as it advances. Returns
  /// what to tell the user, or nothing if all is well or it was called before.
  std::string finish();

 private:
  class Worker;

  // The thread shares it, since it may outlive this.
  std::shared_ptr<Worker> worker_;
};

} // namespace recscope::recording
