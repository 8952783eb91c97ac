#include "recording/publish/run_files.h"

#include <map>
#include <mutex>
#include <ranges>
#include <tuple>

#include "recording/format/clock.h"
#include "recording/format/names.h"
#include "recording/live/background.h"
#include "recording/live/origin.h"
#include "recording/read/listing.h"

namespace recscope::recording {
namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;

constexpr uint64_t kSecondNs = 1'000'000'000;
// A process that has had the directory open for longer than this is assumed not
// to be removing it.
constexpr uint64_t kLongestRemovalNs = 60 * kSecondNs;
// A segment that cannot be published is kept this long after its last
// heartbeat.
constexpr uint64_t kLongestLeftoverNs = uint64_t{24} * 3600 * kSecondNs;
// This shorter limit applies if the process was killed and the run's files have
// been removed.
constexpr uint64_t kLongestOrphanNs = 3600 * kSecondNs;
// One update in this many reads the files back, to find damage.
constexpr uint64_t kUpdatesBetweenChecks = 8;
// Until the job ends, the file of a DataLoader's worker has only this many
// bytes of its latest events, since a file that is being updated takes up to
// twice the space of its contents.
constexpr size_t kWorkerEventBytes = 768U << 10U;

using Segments = std::vector<Segment::Ptr>;

std::error_code errorOf(int number) {
  return {number, std::generic_category()};
}

// Opens the regular file at `path`. It never follows a link, or writes into a
// pipe or a device of that name. With `may_create`, it replaces such an entry
// with a new file.
Descriptor openCopy(const fs::path& path, bool may_create) {
  const int flags = O_RDWR | O_NOFOLLOW | O_NONBLOCK;
  Descriptor file = openFile(path, flags | (may_create ? O_CREAT : 0));
  if (file && S_ISREG(file.status().st_mode)) {
    return file;
  }
  if (!file && errno != ELOOP && errno != EACCES) {
    throwFileError("cannot write a recording", path);
  }
  const int error = file ? EEXIST : errno;
  if (!may_create || unlink(path.c_str()) != 0) {
    throwFileError("cannot write a recording", path, error);
  }
  file = openFile(path, flags | O_CREAT | O_EXCL);
  if (!file) {
    throwFileError("cannot write a recording", path);
  }
  return file;
}

// Polls for up to a second until `condition`, which depends on another process,
// is true. Returns false if the time runs out.
template <typename Condition>
bool await(Condition condition) {
  const uint64_t end_ns = monotonicNs() + kSecondNs;
  while (!condition()) {
    if (monotonicNs() > end_ns) {
      return false;
    }
    std::this_thread::sleep_for(milliseconds(10));
  }
  return true;
}

size_t countFilesOf(uint64_t run, const fs::path& directory) {
  const std::string prefix = prefixOf(run);
  return std::ranges::count_if(filesIn(directory), [&](const fs::path& file) {
    return file.filename().native().starts_with(prefix);
  });
}

// Returns the segments of each run that has no process left recording on this
// host, grouped by run.
std::vector<Segments> leftoversAmong(const Segments& all, uint64_t ending_run) {
  std::map<uint64_t, Segments> by_run;
  for (const Segment::Ptr& segment : all) {
    by_run[segment->identity().run].push_back(segment);
  }
  std::vector<Segments> ended;
  for (auto& [run, segments] : by_run) {
    const Destination destination = segments[0]->destination();
    // Under `recscope run`, a main process that is still alive may be about to
    // start its next child.
    const bool may_go_on = destination.is_restored && run != ending_run &&
        segments[0]->file().header.origin.machine == thisMachine() &&
        isAlive(destination.main_pid);
    if (!may_go_on && std::ranges::all_of(segments, &Segment::hasEnded)) {
      ended.push_back(std::move(segments));
    }
  }
  return ended;
}

bool isSilentFor(uint64_t ns, const Segment::Ptr& segment) {
  const uint64_t last_ns = std::max(
      {segment->identity().start_ns,
       segment->file().header.stop_ns,
       segment->file().pulse.heartbeat_ns});
  return monotonicNs() > last_ns + ns;
}

// Writes the files of a run that has ended, and frees its segments. `is_wanted`
// says that someone has asked for this run. If nobody has and the run's files
// are gone, it stays in memory until it expires, since either the job or the
// user may have removed them.
void publishEnded(const Segments& segments, bool is_wanted) {
  uint64_t longest_ns = kLongestLeftoverNs;
  if (segments[0]->isOfThisSite()) {
    Destination destination = segments[0]->destination();
    destination.is_restored = is_wanted;
    if (is_wanted ||
        countFilesOf(destination.run, destination.directory) != 0) {
      // What cannot be written stays in memory.
      std::ignore = RunFiles(destination).finish(segments, /*is_over=*/true);
    } else if (segments[0]->head().is_exiting == 0) {
      longest_ns = kLongestOrphanNs;
    }
  }
  if (std::ranges::all_of(
          segments, std::bind_front(&isSilentFor, longest_ns))) {
    std::ranges::for_each(segments, &Segment::remove);
  }
}

} // namespace

bool deservesOwnFile(const Segment& segment) {
  const Header& header = segment.file().header;
  return header.identity.is_child == 0 || header.num_steps != 0 ||
      header.role == Role::Rank || !isAlive(header.origin.ancestors[0]);
}

std::error_code
RunFiles::write(Segment& segment, ProcessState state, bool may_create) {
  const fs::path path = destination_.directory / segment.fileName();
  const bool is_last = state != ProcessState::Running;
  const bool is_brief = !is_over_ &&
      segment.file().header.role == Role::LoaderWorker &&
      !deservesOwnFile(segment);
  std::error_code error;
  try {
    writeSnapshot(
        Source(segment),
        state,
        openCopy(path, may_create),
        path,
        {.checks_stored = is_last || updates_ % kUpdatesBetweenChecks == 0,
         .max_event_bytes = is_brief ? kWorkerEventBytes : SIZE_MAX});
    segment.head().is_published = is_last ? 1 : 0;
  } catch (const std::system_error& failure) {
    error = failure.code();
  } catch (const std::bad_alloc&) {
    error = errorOf(ENOMEM);
  } catch (const FormatError&) {
    error = errorOf(EBADMSG);
  }
  on_progress_();
  return error;
}

std::error_code RunFiles::writeFirst(Segment& main) {
  isFound();
  seen_ = identify(destination_.directory);
  // If an earlier run's files are gone from this directory, it was cleared for
  // the new run. So the earlier run's segments are no longer wanted.
  for (const Segments& ended : leftoversAmong(Segment::list(), 0)) {
    const Destination other = ended[0]->destination();
    if (other.directory == destination_.directory && ended[0]->isOfThisSite() &&
        countFilesOf(other.run, other.directory) == 0) {
      std::ranges::for_each(ended, &Segment::remove);
    }
  }
  const std::unique_lock lock(main, std::try_to_lock);
  return lock ? write(main, ProcessState::Running, /*may_create=*/true)
              : std::error_code();
}

// Returns whether the directory exists. A missing one is made again only in
// recscope-runs/, and only while nobody has that open. A job may have removed a
// directory in order to make it again, or be removing its parent, and would
// fail if we made it in between.
bool RunFiles::isFound() {
  const fs::path& directory = destination_.directory;
  if (!identify(directory) && isDefaultPlace(directory) &&
      !isHeldOpen(directory.parent_path()) &&
      mkdir(directory.c_str(), 0777) == 0) {
    hideFromGit(directory);
  }
  const bool is_found = identify(directory).has_value();
  was_found_ = was_found_ || is_found;
  return is_found;
}

// No file is created while a process has the directory open, as one does to
// remove it. The removal would fail on a file that appeared after it listed the
// directory. update() also skips a directory that has just been replaced, since
// the job may be removing and making it in a loop.
bool RunFiles::mayCreateFiles() {
  if (!isHeldOpen(destination_.directory)) {
    held_since_ns_ = 0;
    return true;
  }
  held_since_ns_ = held_since_ns_ != 0 ? held_since_ns_ : monotonicNs();
  return monotonicNs() > held_since_ns_ + kLongestRemovalNs;
}

// `has_room` remembers what the directory showed, so that it is listed once.
bool RunFiles::keepsOwnFile(
    const Segment& segment,
    std::optional<bool>& has_room) const {
  if (segment.identity().is_child == 0 ||
      segment.file().header.role == Role::Rank) {
    return true;
  }
  if (!deservesOwnFile(segment)) {
    return false;
  }
  if (!has_room) {
    has_room =
        countFilesOf(destination_.run, destination_.directory) <= kMaxOwnFiles;
  }
  return *has_room;
}

bool RunFiles::update(const Segments& segments) {
  ++updates_;
  const bool is_found = isFound();
  const auto before = std::exchange(seen_, identify(destination_.directory));
  const bool is_steady = !before || before == seen_;
  std::optional<bool> may_create;
  std::optional<bool> has_room;
  bool is_current = true;
  for (const Segment::Ptr& segment : segments) {
    const std::unique_lock lock(*segment, std::try_to_lock);
    const Segment::Head& head = segment->head();
    if (!lock || head.is_removed != 0) {
      is_current = is_current && lock;
      continue;
    }
    std::error_code ignored;
    const bool has_file = is_found &&
        fs::is_regular_file(fs::symlink_status(
            destination_.directory / segment->fileName(), ignored));
    if (is_found && !has_file && !may_create) {
      may_create = is_steady && mayCreateFiles();
    }
    if (!has_file && !may_create.value_or(false)) {
      is_current = false;
      continue;
    }
    const bool has_ended = segment->hasEnded();
    if ((!has_file || head.is_published == 0) &&
        write(
            *segment,
            has_ended ? ProcessState::Ended : ProcessState::Running,
            !has_file)) {
      is_current = false;
      continue;
    }
    if (has_ended && keepsOwnFile(*segment, has_room)) {
      segment->remove();
    }
  }
  return is_current;
}

std::error_code RunFiles::finish(const Segments& segments, bool is_over) {
  fs::path& directory = destination_.directory;
  is_over_ = is_over;
  // Under `recscope run`, children record for as long as they live.
  const bool stops_all =
      is_over && !destination_.is_restored &&
      std::ranges::any_of(segments, [](const Segment::Ptr& each) {
        return each->identity().is_child == 0 && each->isStopped();
      });
  if (!isFound()) {
    if (!is_over) { // The last process to end deals with the directory.
      return {};
    }
    std::error_code error;
    if (!fs::exists(directory, error) && error) {
      return error;
    }
    if (destination_.is_restored || !was_found_) {
      try {
        makeDirectory(directory);
      } catch (const fs::filesystem_error& failure) {
        return failure.code();
      }
    } else if (auto moved = findRenamed(directory, segments[0]->fileName())) {
      directory = *std::move(moved);
    } else { // The program has deleted its recording.
      std::ranges::for_each(segments, &Segment::remove);
      return {};
    }
  }
  if (!std::ranges::all_of(segments, [&](const Segment::Ptr& each) {
        std::error_code ignored;
        return fs::exists(directory / each->fileName(), ignored);
      })) {
    await([&] { return mayCreateFiles(); });
  }
  std::error_code last_error;
  std::optional<bool> has_room;
  for (const Segment::Ptr& segment : segments) {
    std::unique_lock lock(*segment, std::defer_lock);
    if (!await([&] { return lock.try_lock(); })) {
      last_error = errorOf(EBUSY);
      continue;
    }
    if (segment->head().is_removed != 0) {
      continue;
    }
    ProcessState state =
        stops_all ? ProcessState::StoppedByMain : ProcessState::Running;
    state = segment->hasEnded() ? ProcessState::Ended : state;
    if (const auto error = write(*segment, state, /*may_create=*/true)) {
      last_error = error;
    } else if (
        state != ProcessState::Running &&
        (is_over || keepsOwnFile(*segment, has_room))) {
      segment->remove();
    }
  }
  return last_error;
}

void publishLeftoversIn(const fs::path& path) {
  for (const Segments& ended : leftoversAmong(segmentsIn(path), 0)) {
    publishEnded(ended, /*is_wanted=*/true);
  }
}

void publishLeftovers(uint64_t ending_run) noexcept {
  try {
    auto all = leftoversAmong(Segment::list(ending_run), ending_run);
    if (!all.empty()) {
      callWithTimeout(milliseconds(1000), [=, all = std::move(all)] {
        for (const Segments& ended : all) {
          publishEnded(ended, /*is_wanted=*/ending_run != 0);
        }
      });
    }
  } catch (const std::exception&) {
    return; // The segments stay in memory for the next run or command.
  }
}

} // namespace recscope::recording
