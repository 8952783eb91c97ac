// Operations on the output directory, which the job may also use, move or
// remove. Any of these may block forever on the file system, so the job's
// threads call only those whose comment allows it.
#pragma once

#include <filesystem>
#include <optional>

namespace recscope::recording {

/// Whether `directory` lies directly in recscope-runs/, where no job makes a
/// directory itself.
bool isDefaultPlace(const std::filesystem::path& directory);

/// Makes `directory` and its parents, and then calls hideFromGit. Throws
/// std::filesystem::filesystem_error.
void makeDirectory(const std::filesystem::path& directory);

/// Writes a .gitignore that ignores everything into each recscope-runs/ on the
/// path of `directory`, unless it has one.
void hideFromGit(const std::filesystem::path& directory);

/// Makes the directory for a new run, and returns its path without links. It
/// waits for two seconds at most, so any thread may call it. Throws
/// std::filesystem::filesystem_error if nothing can ever be written there.
std::filesystem::path prepareDirectory(const std::filesystem::path& directory);

/// Tells a directory from another that is later made at the same path.
/// `identify` returns nullopt if there is no directory at the path.
using DirectoryId = std::array<uint64_t, 3>;
std::optional<DirectoryId> identify(const std::filesystem::path& directory);

/// Whether some process of this host has the directory open, as a process does
/// while it removes the directory.
bool isHeldOpen(const std::filesystem::path& directory);

/// Returns the new path of `directory` if it or one of its parents has been
/// renamed. The directory is recognized by the file `file_name` in it.
std::optional<std::filesystem::path> findRenamed(
    const std::filesystem::path& directory,
    std::string_view file_name);

/// Adds a byte to the run's list of processes that could not be recorded. It
/// waits for a second at most, so any thread may call it.
void countUnrecordedProcess(
    const std::filesystem::path& directory,
    uint64_t run) noexcept;

} // namespace recscope::recording
