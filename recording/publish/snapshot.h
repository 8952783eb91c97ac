#pragma once

#include "recording/read/source.h"

namespace recscope::recording {

/// The state of the process at the moment of a snapshot.
enum class ProcessState : uint8_t {
  Running,
  Ended,
  // The process is alive, but the main process has stopped the recording.
  StoppedByMain,
};

struct SnapshotOptions {
  bool checks_stored = false; // See ExtentWriter::Options.
  /// Only the latest events that fit into this many bytes are written. The
  /// older ones count as overwritten.
  size_t max_event_bytes = SIZE_MAX;
};

/// Writes the used parts of a live image into `file`, without the entries that
/// were changing as they were read. `path` is only for messages. Throws
/// FormatError and std::filesystem::filesystem_error.
void writeSnapshot(
    const Source& live,
    ProcessState state,
    const Descriptor& file,
    const std::filesystem::path& path,
    const SnapshotOptions& options = {});

} // namespace recscope::recording
