#include "recording/write/store.h"

#include "recording/format/checksum.h"

namespace recscope::recording {
namespace {

// Takes the next of `items`, or returns null if `used` has reached `limit`.
template <typename Items>
auto* take(Items& items, uint32_t& used, uint32_t limit) {
  const std::atomic_ref counter(used);
  uint32_t index = counter.load(std::memory_order_relaxed);
  while (index < limit && !counter.compare_exchange_weak(index, index + 1)) {
  }
  return index < limit ? &items[index] : nullptr;
}

} // namespace

Store::Store(const Destination& destination, const Identity& identity)
    : segment_(Segment::create(destination, identity.num_kept)),
      file_(&segment_->file()) {
  Header& header = file_->header;
  header.identity = identity;
  header.identity_checksum = checksumOf(identity);
  header.num_paths = 1;
  header.first_ns = identity.start_ns;
  header.sections = sectionsOfFile(identity.num_kept);
  header.sections_checksum = checksumOf(header.sections);
}

void Store::noteStart(uint64_t start_ns) {
  const std::atomic_ref first_ns(file_->header.first_ns);
  uint64_t known = first_ns.load(std::memory_order_relaxed);
  while (start_ns < known && !first_ns.compare_exchange_weak(known, start_ns)) {
  }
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
