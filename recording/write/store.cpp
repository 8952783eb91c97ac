#include "recording/write/store.h"

#include <sys/file.h>
#include <sys/resource.h>

#include "recording/format/checksum.h"
#include "recording/read/step_reader.h"

namespace recscope::recording {
namespace {

// The next of `items`, unless `used` has reached `limit`.
template <typename Items>
auto* take(Items& items, uint32_t& used, uint32_t limit) {
  const std::atomic_ref counter(used);
  uint32_t index = counter.load(std::memory_order_relaxed);
  while (index < limit && !counter.compare_exchange_weak(index, index + 1)) {
  }
  return index < limit ? &items[index] : nullptr;
}

// Returns an errno, or 0.
int reserve(const Descriptor& file, size_t bytes) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes) {
    return EFBIG; // Trying would raise SIGXFSZ.
  }
  int error = EINTR;
  while (error == EINTR) {
    error = posix_fallocate(file.get(), 0, static_cast<off_t>(bytes));
  }
  return error;
}

} // namespace

Store::Store(const std::filesystem::path& directory, const Identity& identity) {
  const auto path =
      directory / (hiddenPrefix(identity.run) + std::to_string(identity.pid));
  descriptor_ = openFile(path, O_RDWR | O_CREAT | O_TRUNC);
  if (!descriptor_) {
    throwFileError("cannot create a recording", directory);
  }
  // Out of the way, so that the job's own files get the numbers that they
  // would.
  constexpr int kHighNumber = 256;
  if (Descriptor high{fcntl(descriptor_.get(), F_DUPFD_CLOEXEC, kHighNumber)}) {
    descriptor_ = std::move(high);
  }
  // Where there are no locks, no process can take the file over either.
  flock(descriptor_.get(), LOCK_EX | LOCK_NB);
  const size_t bytes = fileBytes(identity.num_kept);
  int error = reserve(descriptor_, bytes);
  if (error == 0) {
    file_ = mapShared<File>(descriptor_, bytes);
    error = file_ ? 0 : errno;
  }
  if (error != 0) {
    unlink(path.c_str());
    throwFileError("cannot reserve space for a recording", directory, error);
  }
  path_ = path;
  file_id_ = descriptor_.fileId();
  Header& header = file_->header;
  header.identity = identity;
  header.identity_checksum = checksumOf(identity);
  header.num_paths = 1;
  header.first_ns = identity.start_ns;
  header.sections = sectionsOfFile(identity.num_kept);
  header.sections_checksum = checksumOf(header.sections);
}

Store::~Store() {
  if (!is_revealed_) {
    unlink(path_.c_str());
  }
  abandon();
}

void Store::reveal(const std::filesystem::path& path) {
  std::filesystem::rename(path_, path);
  path_ = path;
  is_revealed_ = true;
}

Descriptor Store::reopen() const {
  Descriptor file = openToRead(path_);
  if (file.fileId() != file_id_) {
    throw FormatError("has been replaced");
  }
  return file;
}

void Store::finish(uint64_t now_ns) noexcept {
  try {
    readBack([&](const Source& source) {
      const Header header = readHeader(source);
      SectionReader sections(source, header);
      const FileCopy copy(source, header, sections, [](const Chunk&) {});
      readSteps(sections, header);
      sections.writeSums(file_->header);
    });
  } catch (const std::exception&) {
    return; // Something else has damaged the file, as a reader will say.
  }
  publish(file_->header.stop_ns, now_ns);
}

void Store::noteStart(uint64_t start_ns) {
  const std::atomic_ref first_ns(file_->header.first_ns);
  uint64_t known = first_ns.load(std::memory_order_relaxed);
  while (start_ns < known && !first_ns.compare_exchange_weak(known, start_ns)) {
  }
}

void Store::restoreIfDeleted() {
  if (!hasDescriptor() || descriptor_.status().st_nlink != 0) {
    return;
  }
  const auto directory = path_.parent_path();
  std::filesystem::create_directories(directory);
  const Identity& identity = file_->header.identity;
  Store copy(directory, identity);
  std::memcpy(copy.file_.get(), file_.get(), fileBytes(identity.num_kept));
  copy.reveal(path_);
}

void Store::abandon() noexcept {
  file_.reset();
  if (!hasDescriptor()) {
    descriptor_.release();
  }
  descriptor_ = Descriptor();
}

Cell* Store::takeCell(PathId path, bool is_last_resort) {
  Cell* cell = take(
      file_->cells,
      file_->header.num_cells,
      is_last_resort ? kMaxCells : kMaxCells - kMaxPaths);
  if (cell != nullptr) {
    cell->min_ns = std::numeric_limits<uint64_t>::max();
    retract(cell->path, path);
  }
  return cell;
}

Octave* Store::takeOctave(PathId path, uint32_t number, bool is_last_resort) {
  Octave* octave = take(
      file_->octaves,
      file_->header.num_octaves,
      is_last_resort ? kMaxOctaves : kMaxOctaves / 2);
  if (octave != nullptr) {
    octave->number = number;
    publish(octave->path, path);
  }
  return octave;
}

void Store::releaseOpenSlot(OpenSlot* slot) {
  const std::scoped_lock lock(released_slots_mutex_);
  released_slots_.push_back(slot);
}

OpenSlot* Store::takeOpenSlot() {
  const std::scoped_lock lock(released_slots_mutex_);
  if (!released_slots_.empty()) {
    OpenSlot* slot = released_slots_.back();
    released_slots_.pop_back();
    return slot;
  }
  return take(file_->open_slots, file_->header.num_open_slots, kMaxOpenScopes);
}

BlockHeader* Store::takeBlock(uint32_t pid) {
  for (uint32_t tries = 0; tries < kNumBlocks; ++tries) {
    const uint64_t serial =
        next_serial_.fetch_add(1, std::memory_order_relaxed);
    if (is_held_[serial % kNumBlocks].exchange(
            true, std::memory_order_acquire)) {
      continue;
    }
    BlockHeader& block = file_->block_headers[serial % kNumBlocks];
    const uint64_t lost = block.state.count;
    retract(block.state, {.bytes = 0, .count = 0, .serial = serial + 1});
    if (lost != 0) {
      count(Loss::EventsOverwritten, lost);
      uint64_t known = overwrittenUntil();
      while (known < block.last_end_ns &&
             !overwritten_until_ns_.compare_exchange_weak(
                 known, block.last_end_ns)) {
      }
    }
    block.pid = pid;
    block.last_end_ns = 0;
    return &block;
  }
  return nullptr;
}

void Store::releaseBlock(const BlockHeader* block) {
  if (block != nullptr) {
    is_held_[indexOf(block)].store(false, std::memory_order_release);
  }
}

char* Store::bytesOf(const BlockHeader* block) {
  return file_->blocks[indexOf(block)].data();
}

} // namespace recscope::recording
