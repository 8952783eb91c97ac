// Finds the images of a recording. They are in files, and also in shared memory
// segments on the host of a job that is running or was killed.
#pragma once

#include <filesystem>
#include <vector>

#include "recording/read/source.h"

namespace recscope::recording {

/// `path` is one file, a directory of files, or a directory of those. If it
/// cannot be read, the result is empty and `error` says why.
std::vector<std::filesystem::path> filesIn(
    const std::filesystem::path& path,
    std::error_code* error = nullptr);

/// Returns this host's segments whose files belong in `path`, even if those
/// files have been removed or not yet written.
std::vector<Segment::Ptr> segmentsIn(const std::filesystem::path& path);

/// One process's image.
struct Entry {
  std::filesystem::path file;
  Segment::Ptr segment; // If set, it is newer than the file, which may be gone.
};

/// Throws std::filesystem::filesystem_error if there is nothing to list.
std::vector<Entry> entriesIn(const std::filesystem::path& path);

} // namespace recscope::recording
