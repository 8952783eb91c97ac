#include "recording/live/segment.h"

#include <map>
#include <ranges>

#include "recording/format/checksum.h"
#include "recording/format/posix.h"
#include "recording/live/origin.h"

namespace recscope::recording {
namespace {

constexpr int kMode = 0600;
constexpr size_t kPageBytes = 4096;
// Each of our segments ends this many bytes into a page. Its size thus tells it
// from those of other programs, which need not be attached.
constexpr size_t kOddBytes = 0x5c0;
// Raise this with every change to Segment::Head or to File.
constexpr uint32_t kLayoutVersion = 1;

uint64_t thisSite() {
  decltype(Identity::host) host{};
  gethostname(host.data(), host.size() - 1);
  struct stat root{};
  stat("/", &root);
  return Checksum().add(host.data()).mix(root.st_dev).mix(root.st_ino).value();
}

// Attaches the segment `id`, or maps anonymous memory if `id` is negative.
// Returns an empty span on failure.
std::span<char> map(int id, size_t bytes) {
  void* address = id >= 0 ? shmat(id, nullptr, 0)
                          : mmap(
                                nullptr,
                                bytes,
                                PROT_READ | PROT_WRITE,
                                MAP_SHARED | MAP_ANONYMOUS,
                                -1,
                                0);
  return address == MAP_FAILED ? std::span<char>()
                               : std::span(static_cast<char*>(address), bytes);
}

} // namespace

size_t Segment::bytesFor(uint32_t num_kept) {
  const size_t pages = (fileBytes(num_kept) + kPageBytes - 1) / kPageBytes;
  return kHeadBytes + (pages * kPageBytes) + kOddBytes;
}

Segment::Ptr Segment::create(
    const Destination& destination,
    uint32_t num_kept) {
  const std::string& directory = destination.directory.native();
  if (directory.size() >= sizeof(Head::directory)) {
    throwFileError("cannot create a recording", directory, ENAMETOOLONG);
  }
  const size_t bytes = bytesFor(num_kept);
  const int id = shmget(IPC_PRIVATE, bytes, kMode);
  const auto memory = map(id, bytes);
  if (memory.empty()) {
    const int error = errno;
    shmctl(id, IPC_RMID, nullptr);
    throwFileError("cannot get memory for a recording", directory, error);
  }
  auto segment = std::make_shared<Segment>(id, memory, /*had_users=*/true);
  Head& head = segment->head();
  head.version = kLayoutVersion;
  head.magic = kMagic;
  head.site = thisSite();
  head.main_pid = destination.main_pid;
  head.is_restored = destination.is_restored ? 1 : 0;
  directory.copy(head.directory.data(), directory.size());
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&head.mutex, &attributes);
  return segment;
}

// Returns null unless it is a ready segment of ours.
Segment::Ptr Segment::attach(int id, const shmid_ds& status) {
  const size_t bytes = status.shm_segsz;
  if (status.shm_perm.cuid != geteuid() ||
      (status.shm_perm.mode & 0777U) != kMode ||
      (bytes != bytesFor(0) && bytes != bytesFor(kNumKept))) {
    return nullptr;
  }
  const auto memory = map(id, bytes);
  if (memory.empty()) {
    return nullptr;
  }
  auto segment = std::make_shared<Segment>(id, memory, status.shm_nattch != 0);
  const Head& head = segment->head();
  const bool is_ours = head.magic == kMagic && head.version == kLayoutVersion;
  if (is_ours && __atomic_load_n(&head.is_ready, __ATOMIC_ACQUIRE) != 0) {
    return segment;
  }
  // Remove a segment whose creator died before it was ready. A creator in
  // another namespace has the id 0 here, and may still be alive.
  const bool is_untouched = status.shm_atime == 0 || head.magic[0] == 0;
  if ((is_ours || is_untouched) && status.shm_nattch == 0 &&
      status.shm_cpid != 0 && !isAlive(status.shm_cpid)) {
    shmctl(id, IPC_RMID, nullptr);
  }
  return nullptr;
}

std::vector<Segment::Ptr> Segment::list(uint64_t run) {
  Known nothing;
  return list(run, nothing);
}

std::vector<Segment::Ptr> Segment::list(uint64_t run, Known& known) {
  const auto to_skip = std::exchange(known.of_other_runs, {});
  shm_info summary{};
  const int last = shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&summary));
  std::map<std::string, Ptr, std::less<>> by_file;
  for (int index = 0; index <= last; ++index) {
    shmid_ds status{};
    const int id = shmctl(index, SHM_STAT, &status);
    if (id < 0) {
      continue;
    }
    const Known::Key key(id, status.shm_cpid, status.shm_ctime);
    if (to_skip.contains(key)) {
      known.of_other_runs.insert(key);
      continue;
    }
    Ptr segment =
        known.own && id == known.own->id() ? known.own : attach(id, status);
    if (!segment || segment->head().is_removed != 0) {
      continue;
    }
    if (run != 0 && segment->identity().run != run) {
      known.of_other_runs.insert(key);
      continue;
    }
    // A process may be killed after it has taken over a file, and before it has
    // removed the segment that had it.
    Ptr& newest = by_file[std::string(segment->fileName())];
    if (!newest || newest->head().generation < segment->head().generation) {
      std::swap(newest, segment);
    }
    if (segment) {
      segment->remove();
    }
  }
  const auto values = by_file | std::views::values;
  std::vector<Ptr> all(values.begin(), values.end());
  std::ranges::sort(
      all, {}, [](const Ptr& each) { return each->identity().start_ns; });
  return all;
}

bool Segment::isAnotherUsers(int id) {
  shmid_ds status{};
  return shmctl(id, IPC_STAT, &status) == 0 ? status.shm_perm.cuid != geteuid()
                                            : errno == EACCES;
}

Segment::~Segment() {
  detach();
}

void Segment::reveal(std::string_view file_name, uint32_t generation) const {
  auto& name = head().file_name;
  file_name.copy(name.data(), name.size() - 1);
  head().generation = generation;
  publish(head().is_ready, 1);
}

void Segment::remove() const {
  publish(head().is_removed, 1);
  shmctl(id_, IPC_RMID, nullptr);
}

void Segment::detach() noexcept {
  if (const auto memory = std::exchange(memory_, {}); !memory.empty()) {
    id_ >= 0 ? shmdt(memory.data()) : munmap(memory.data(), memory.size());
  }
}

Destination Segment::destination() const {
  return {
      .directory = head().directory.data(),
      .run = identity().run,
      .main_pid = head().main_pid,
      .is_restored = head().is_restored != 0};
}

bool Segment::isOfThisSite() const {
  return head().site == thisSite();
}

bool Segment::hasEnded() const {
  if (!had_users_ || isStopped() ||
      __atomic_load_n(&head().is_exiting, __ATOMIC_RELAXED) != 0) {
    return true;
  }
  // A reader may be the only process that has the segment mapped, so ask
  // whether the writer still lives.
  const Origin& origin = file().header.origin;
  return origin.machine == thisMachine() &&
      !isAlive(identity().pid, origin.start_ticks);
}

bool Segment::try_lock() const {
  const int result = pthread_mutex_trylock(&head().mutex);
  return result == 0 ||
      (result == EOWNERDEAD && pthread_mutex_consistent(&head().mutex) == 0);
}

void Segment::unlock() const {
  pthread_mutex_unlock(&head().mutex);
}

// The race is intended: the writer never waits for a reader, which checks what
// it has copied.
__attribute__((no_sanitize("thread"))) void copyLive(
    const char* from,
    std::span<char> to) {
  const auto copyOne =
      [&]<typename Word>(Word word) __attribute__((no_sanitize("thread"))) {
        word = *reinterpret_cast<const volatile Word*>(from);
        std::memcpy(to.data(), &word, sizeof(word));
        from += sizeof(word);
        to = to.subspan(sizeof(word));
      };
  while (!to.empty() &&
         reinterpret_cast<uintptr_t>(from) % sizeof(uint64_t) != 0) {
    copyOne(char{});
  }
  while (to.size() >= sizeof(uint64_t)) {
    copyOne(uint64_t{});
  }
  if (to.size() >= sizeof(uint32_t)) {
    copyOne(uint32_t{});
  }
  while (!to.empty()) {
    copyOne(char{});
  }
#ifndef __SANITIZE_THREAD__ // ThreadSanitizer supports no fences.
  std::atomic_thread_fence(std::memory_order_acquire);
#endif
}

} // namespace recscope::recording
