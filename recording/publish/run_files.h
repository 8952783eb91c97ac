// Copies the shared memory segments of this host to the files of a directory,
// and frees the segments that nobody needs any more.
#pragma once

#include "recording/live/segment.h"
#include "recording/publish/directory.h"
#include "recording/publish/snapshot.h"

namespace recscope::recording {

/// Whether a process that has ended keeps its file, instead of leaving it for a
/// later child to take over. It does if it is the main process or a rank, or
/// has steps, which a later child could not carry over. It also does if its
/// parent is dead, since no later child will then come.
bool deservesOwnFile(const Segment& segment);

/// Writes the files of one run. Only one thread at a time may use it. Its calls
/// may block forever on the file system, and throw nothing.
class RunFiles {
 public:
  /// Once a run has more files than this, later children
  /// share files even if deservesOwnFile is true.
  static constexpr size_t kMaxOwnFiles = 1024;

  /// `on_progress` is called after each file.
  explicit RunFiles(
      Destination destination,
      std::function<void()> on_progress = [] {})
      : destination_(std::move(destination)),
        on_progress_(std::move(on_progress)) {}

  /// Writes the first file of the run, while the job waits.
  std::error_code writeFirst(Segment& main);

  /// Writes what has changed, while the job goes on. Returns false if some file
  /// has to wait for the next update.
  bool update(const std::vector<Segment::Ptr>& segments);

  /// Writes the segments' files, for the last time in this process. `is_over`
  /// says that the process which began the run has finished recording. Returns
  /// the last error.
  std::error_code finish(
      const std::vector<Segment::Ptr>& segments,
      bool is_over);

 private:
  bool isFound();
  bool mayCreateFiles();
  bool keepsOwnFile(const Segment& segment, std::optional<bool>& has_room)
      const;
  std::error_code write(Segment& segment, ProcessState state, bool may_create);

  Destination destination_;
  std::function<void()> on_progress_;
  // The directory's identity when it was last checked.
  std::optional<DirectoryId> seen_;
  // Whether the directory has ever been found. A full disk may have kept it
  // from being made.
  bool was_found_ = false;
  bool is_over_ = false;
  uint64_t held_since_ns_ = 0;
  uint64_t updates_ = 0;
};

/// Writes the files of the runs in `path` that have ended, and frees the
/// segments that they left in memory. `path` is one that Run accepts. This may
/// block forever on the file system.
void publishLeftoversIn(const std::filesystem::path& path);

/// Like publishLeftoversIn, for every directory. With `ending_run` it handles
/// only that run, which the calling process began and is about to leave. It
/// waits for a second at most.
void publishLeftovers(uint64_t ending_run = 0) noexcept;

} // namespace recscope::recording
