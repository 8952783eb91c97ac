// Where a process keeps its recording while it runs: in a System V shared
// memory segment that is private to the user.
//
// A segment is in no file system, so nothing can truncate it, no disk can be
// too full or too slow for it, and the size of /dev/shm does not bound it. Its
// pages take memory only once they are touched. It outlives a process that is
// killed, until whoever finds it has published it.
#pragma once

#include <pthread.h>
#include <sys/shm.h>

#include <filesystem>
#include <memory>
#include <set>
#include <span>
#include <tuple>
#include <vector>

#include "recording/format/layout.h"

namespace recscope::recording {

/// Where the files of a run go, and whether that directory may be made again.
struct Destination {
  std::filesystem::path directory; // Absolute, and without links.
  uint64_t run = 0;
  /// The process that began the run, or 0 if that is on another host. That
  /// process need not record anything itself.
  uint32_t main_pid = 0;
  /// Whether the directory is made again once the job has ended. That is for a
  /// job which does not know of the recording, and so may remove the directory.
  bool is_restored = false;
};

class Segment {
 public:
  /// What a segment holds before its image. It is not copied to the file.
  struct Head {
    std::array<char, 8> magic;
    uint32_t version;
    // Written last. Until then, only the creator uses the segment.
    uint32_t is_ready;
    uint64_t site; // See isOfThisSite.
    uint32_t main_pid;
    uint32_t is_restored;
    uint32_t generation; // How many earlier processes have had the same file.
    // The process is exiting without having stopped its recording.
    uint32_t is_exiting;
    std::array<char, 96> file_name;
    std::array<char, 4096> directory;

    // Any process of the user's may change the remaining fields, under this
    // lock.
    pthread_mutex_t mutex;
    uint32_t is_published; // The segment's final state is in its file.
    uint32_t is_removed;
  };

  using Ptr = std::shared_ptr<Segment>;

  /// Makes a segment whose image is all zeros. If the system refuses a segment,
  /// this uses plain memory, which other processes cannot find. Throws
  /// std::system_error.
  static Ptr create(const Destination& destination, uint32_t num_kept);

  /// Returns the user's segments that are ready, oldest first: those of `run`,
  /// or all if that is 0. It also removes segments that a killed process left
  /// half made.
  static std::vector<Ptr> list(uint64_t run = 0);

  /// What one listing of a run leaves for the next. Mapping and unmapping a
  /// segment interrupts every thread of the job, so a process that lists again
  /// and again maps as few as it can.
  struct Known {
    /// A segment's id, creator and time of creation. The id alone may be
    /// reused.
    using Key = std::tuple<int, int64_t, int64_t>;

    Ptr own; // This process's, which it has mapped already.
    std::set<Key> of_other_runs;
  };

  static std::vector<Ptr> list(uint64_t run, Known& known);

  /// Whether a segment with this id exists and belongs to another user.
  static bool isAnotherUsers(int id);

  Segment(int id, std::span<char> memory, bool had_users)
      : id_(id), memory_(memory), had_users_(had_users) {}
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  /// Lets other processes find the segment, as the source of `file_name`.
  void reveal(std::string_view file_name, uint32_t generation = 0) const;

  /// Marks the segment as removed. Its memory is freed once no process has it
  /// mapped.
  void remove() const;

  /// Unmaps the segment. Nothing may use it after this.
  void detach() noexcept;

  /// The System V id, which is negative if other processes cannot find the
  /// segment.
  int id() const {
    return id_;
  }

  Head& head() const {
    return *reinterpret_cast<Head*>(memory_.data());
  }

  File& file() const {
    return *reinterpret_cast<File*>(memory_.data() + kHeadBytes);
  }

  std::span<const char> image() const {
    return memory_.subspan(kHeadBytes);
  }

  const Identity& identity() const {
    return file().header.identity;
  }

  std::string_view fileName() const {
    return head().file_name.data();
  }

  Destination destination() const;

  /// Whether the path of the segment's directory means the same here as it did
  /// to the process that recorded. Containers may share segments and yet have
  /// separate file systems.
  bool isOfThisSite() const;

  bool isStopped() const {
    return __atomic_load_n(&file().header.stop_ns, __ATOMIC_RELAXED) != 0;
  }

  /// Whether its process has stopped recording, is exiting or is dead.
  bool hasEnded() const;

  // These two let std::unique_lock hold the head's mutex. The lock becomes free
  // if its holder dies.
  bool try_lock() const; // NOLINT(readability-identifier-naming)
  void unlock() const;

 private:
  static constexpr size_t kHeadBytes = 8192;
  static_assert(sizeof(Head) <= kHeadBytes);

  static size_t bytesFor(uint32_t num_kept);
  static Ptr attach(int id, const shmid_ds& status);

  int id_;
  std::span<char> memory_;
  // Some process had the segment mapped when this object was made.
  bool had_users_;
};

/// Copies memory that other threads or processes are writing. Each aligned word
/// is read atomically, and before whatever the caller reads next.
void copyLive(const char* from, std::span<char> to);

} // namespace recscope::recording
