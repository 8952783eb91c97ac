#pragma once

#include <cstring>
#include <unordered_map>
#include <vector>

#include "recording/format/histogram.h"
#include "recording/format/marks.h"
#include "recording/read/contents.h"
#include "recording/write/path_table.h"

namespace recscope::recording {

class Writer;

/// Where one lane keeps one path's statistics.
struct alignas(64) Site {
  std::string_view name;
  PathId path;
  PathId parent;
  PathKind kind;
  // The site belongs to the shared lane, and needs that lane's lock.
  bool is_shared;
  bool keeps_slowest;
  Mark mark;
  // The path has modules of several classes, or their name found no room.
  bool has_no_one_class = false;
  // The scope is opened in an autograd node, and is not a checkpoint's rerun.
  bool is_of_backward = false;
  Cell* cell;
  // A job repeats itself, but its own work evicts the site from the CPU's cache
  // in between. These two pointers say what to prefetch.
  uint64_t* last_bucket = nullptr;
  // The site that the lane began next, the last time.
  Site* successor = nullptr;
  std::string_view module_class; // The class that the image has for the path.
  // For each power of two, the index of its Octave in the image plus one, or 0.
  std::array<uint16_t, kOctavesPerPath> octaves{};
};

/// A scope between Lane::open and Lane::close.
struct Opened {
  Site* site = nullptr;
  OpenSlot* slot = nullptr;
  Record record{};
  std::string text; // The name and the args that follow `record`.
};

/// Writes one thread's events and statistics into the image. Once a lane has
/// met a path, it takes no lock and shares no cache line with other lanes. Not
/// thread-safe. To call prepare, noteClass, open, close or append, include
/// lane_inline.h.
class alignas(64) Lane {
 public:
  explicit Lane(Writer& writer, bool is_shared = false);
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  /// Finds the scope's path and fills in `scope`, except for its times, thread
  /// and task.
  void prepare(
      Opened& scope,
      PathId parent,
      std::string_view name,
      PathKind kind,
      const std::string_view* args);

  /// Notes that the scope is a call of a module of the class `name`.
  void noteClass(Opened& scope, std::string_view name);

  /// Shows the scope as open.
  void open(Opened& scope, uint64_t start_ns);

  /// Adds the scope to the events and the statistics. The statistics leave out
  /// `idle_ns` of its duration. Returns whether the caller should offer the
  /// record to the writer's Slowest, which is too slow to do here.
  bool
  close(Opened& scope, uint64_t end_ns, uint64_t self_ns, uint64_t idle_ns = 0);

  /// Charges `nodes`, a record of backward time, to its path. `forward` is a
  /// moment within the scope that made those nodes.
  void addBackward(const Record& nodes, const Link& forward, bool is_rerun);

  /// Adds backward time that no scope caused.
  void addUnattributed(uint64_t ns);

  /// Charges GPU work to `scope`, and fills in the path and sizes of its
  /// record.
  void addKernel(
      PathId scope,
      std::string_view name,
      PathKind kind,
      Record work,
      const Link& launch);

  /// These two also carry over what another process recorded.
  void addTotals(PathId path, const Totals& totals);
  void append(
      const Record& record,
      uint64_t end_ns,
      std::string_view text,
      uint32_t pid);

  /// The path of `site`'s name under another parent.
  PathId pathUnder(PathId parent, const Site& site);

  /// The site of the scope `name` under `parent`, if this lane has one.
  const Site* knownScope(PathId parent, std::string_view name);

  /// Marks the site of the scope `name` as is_of_backward, and makes that site
  /// if need be.
  void noteScopeOfBackward(PathId parent, std::string_view name);

  /// Like PathTable::findScope, but takes no lock for a path that this lane has
  /// met.
  std::optional<PathId> findScope(PathId parent, std::string_view name);

  /// Gives back the lane's blocks and spare slots. The lane takes new ones if
  /// it writes again.
  void trim();

 private:
  Site** probe(PathId parent, std::string_view name, PathKind kind);
  Site* predict(PathId parent, std::string_view name, PathKind kind);
  void prepareSlowly(
      Opened& scope,
      PathId parent,
      std::string_view name,
      PathKind kind,
      const std::string_view* args);
  static void noteIdleTime(Opened& scope, uint64_t idle_ns);
  bool addSlowly(const Opened& scope, uint64_t ns, uint64_t self_ns);
  void noteClassSlowly(Site& site, std::string_view name);
  Site* resolve(PathId parent, std::string_view name, PathKind kind);
  Site* siteOf(PathId path);
  void index(Site* site);
  void addDuration(Site& site, uint64_t ns, uint64_t self_ns);
  void addToSharedBucket(const Site& site, uint32_t bucket, uint64_t number);
  void addToBucket(Site& site, uint32_t bucket, uint64_t number);
  std::unique_lock<std::mutex> lockIfShared(const Site& site);
  bool extendBackward(const Record& nodes, const Link& forward);
  bool nextBlock(uint32_t pid);

  static constexpr size_t kMaxSpareSlots = 32;

  Writer& writer_;
  Store& store_;
  Octave* octaves_;
  uint32_t pid_;
  bool is_shared_;

  // Holding the previous block too keeps a quiet thread's last events.
  BlockHeader* block_ = nullptr;
  BlockHeader* previous_block_ = nullptr;
  char* block_bytes_ = nullptr;
  // The state of block_ just after the latest backward record was appended.
  BlockState after_backward_{};
  // The spare slots are stored inline, because a small buffer on the heap could
  // share a cache line with another lane's.
  size_t num_spare_slots_ = 0;
  std::array<OpenSlot*, kMaxSpareSlots> spare_slots_{};

  const Site* root_site_ = nullptr;
  Site* last_site_ = nullptr; // Never a site of the shared lane.
  // A hash table with open addressing, whose size is a power of two.
  std::vector<Site*> by_name_;
  std::unordered_map<PathId, Site> by_path_;
};

/// The record of an event, and the text that follows it.
std::pair<Record, std::string> encode(const Event& event);

template <typename Plain>
std::string_view bytesOf(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

/// Writes a record and its text to `out`, which has room for record.size().
inline void
writeRecord(char* out, const Record& record, std::string_view text) {
  std::memcpy(out, &record, sizeof(record));
  if (!text.empty()) {
    text.copy(out + sizeof(record), text.size());
  }
}

} // namespace recscope::recording
