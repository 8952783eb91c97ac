#include "recording/publish/directory.h"

#include "recording/format/names.h"
#include "recording/format/posix.h"
#include "recording/live/background.h"

namespace recscope::recording {
namespace {

namespace fs = std::filesystem;
using std::chrono::seconds;

// As RUNS in python/recscope/_common/launchers.py.
constexpr std::string_view kRuns = "recscope-runs";

void append(const Descriptor& file, std::string_view text) {
  if (file) {
    [[maybe_unused]] const auto written =
        write(file.get(), text.data(), text.size());
  }
}

// Calls `visit` for each entry until it returns true. An error counts as the
// end of the directory.
template <typename Visit>
bool anyEntry(const fs::path& directory, Visit visit) {
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end;
       !error && entry != end;
       entry.increment(error)) {
    if (visit(entry->path())) {
      return true;
    }
  }
  return false;
}

} // namespace

bool isDefaultPlace(const fs::path& directory) {
  return directory.parent_path().filename() == kRuns;
}

void makeDirectory(const fs::path& directory) {
  std::error_code error;
  fs::create_directories(directory, error);
  if (std::error_code ignored; !fs::is_directory(directory, ignored)) {
    const bool is_file = !error || error == std::errc::file_exists;
    throwFileError(
        "cannot create a recording",
        directory,
        is_file ? ENOTDIR : error.value());
  }
  hideFromGit(directory);
}

void hideFromGit(const fs::path& directory) {
  fs::path above;
  for (const fs::path& name : directory) {
    if (above /= name; name == kRuns) {
      append(
          openFile(above / ".gitignore", O_WRONLY | O_CREAT | O_EXCL), "*\n");
    }
  }
}

fs::path prepareDirectory(const fs::path& directory) {
  const fs::path given = fs::absolute(directory);
  const auto resolved = std::make_shared<fs::path>();
  const bool has_answered = callWithTimeout(seconds(2), [=] {
    try {
      makeDirectory(given);
    } catch (const fs::filesystem_error& error) {
      // There may be room later, and the job must not fail for it now.
      if (error.code().value() != ENOSPC && error.code().value() != EDQUOT) {
        throw;
      }
    }
    // This tests whether the directory is writable. An O_TMPFILE file has no
    // name, so the job never sees it. Not every file system supports such
    // files, but each checks the permission first.
    if (!openFile(given, O_TMPFILE | O_WRONLY) &&
        (errno == EACCES || errno == EPERM || errno == EROFS)) {
      throwFileError("cannot create a recording", given);
    }
    *resolved = fs::weakly_canonical(given);
  });
  const fs::path path = has_answered ? *resolved : given.lexically_normal();
  return path.has_filename() ? path : path.parent_path();
}

std::optional<DirectoryId> identify(const fs::path& directory) {
  struct statx status{};
  constexpr unsigned kWanted = STATX_TYPE | STATX_INO | STATX_BTIME;
  if (statx(AT_FDCWD, directory.c_str(), 0, kWanted, &status) != 0) {
    // Some sandboxes refuse that call.
    std::error_code ignored;
    return fs::is_directory(directory, ignored) ? std::optional(DirectoryId{})
                                                : std::nullopt;
  }
  if (!S_ISDIR(status.stx_mode)) {
    return std::nullopt;
  }
  // The time of creation is included, since a new directory often gets the
  // inode of the one that was just removed.
  return DirectoryId{
      status.stx_ino,
      static_cast<uint64_t>(status.stx_btime.tv_sec),
      status.stx_btime.tv_nsec};
}

// Reading the links touches only /proc, so a file system that hangs cannot
// block this.
bool isHeldOpen(const fs::path& directory) {
  return anyEntry("/proc", [&](const fs::path& process) {
    return std::isdigit(process.filename().native()[0]) != 0 &&
        anyEntry(process / "fd", [&](const fs::path& link) {
             std::error_code ignored;
             return fs::read_symlink(link, ignored) == directory;
           });
  });
}

std::optional<fs::path> findRenamed(
    const fs::path& directory,
    std::string_view file_name) {
  std::error_code ignored;
  fs::path gone = directory;
  while (gone.has_relative_path() && !fs::exists(gone.parent_path(), ignored)) {
    gone = gone.parent_path();
  }
  const fs::path below = directory.lexically_relative(gone);
  std::optional<fs::path> found;
  anyEntry(gone.parent_path(), [&](const fs::path& sibling) {
    if (fs::exists(sibling / below / file_name, ignored)) {
      found = sibling / below;
    }
    return found.has_value();
  });
  return found;
}

void countUnrecordedProcess(const fs::path& directory, uint64_t run) noexcept {
  try {
    callWithTimeout(seconds(1), [path = directory / unrecordedFileOf(run)] {
      constexpr int kFlags = O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK;
      append(openFile(path, kFlags | O_NOFOLLOW), "\n");
    });
  } catch (const std::exception&) {
    return; // There is no memory even to count the process.
  }
}

} // namespace recscope::recording
