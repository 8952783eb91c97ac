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
  bool is_shared; // It is the shared lane's, and needs that lane's lock.
  bool keeps_slowest;
  Mark mark;
  bool has_no_one_class = false;
  bool is_of_backward = false; // It is opened in a node, and is no rerun.
  Cell* cell;
  // A job repeats itself, and its work evicts all of this from the cache
  // meanwhile. These two say what to fetch ahead of time.
  uint64_t* last_bucket = nullptr;
  Site* successor = nullptr; // What its lane began after it, the last time.
  std::string_view module_class; // What the file has for its path.
  // Index in the file, plus one.
  std::array<uint16_t, kOctavesPerPath> octaves{};
};

/// A scope between Lane::open and Lane::close.
struct Opened {
  Site* site = nullptr;
  OpenSlot* slot = nullptr;
  Record record{};
  std::string text; // What follows `record`.
};

/// One thread's way into the file. Once it has met a path, it takes no lock and
/// shares no cache line with other lanes. For one thread at a time. To call
/// prepare, noteClass, open, close or append, include lane_inline.h.
class alignas(64) Lane {
 public:
  explicit Lane(Writer& writer, bool is_shared = false);
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  /// Finds the scope's path and fills in `scope`, but for its times, thread and
  /// task.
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

  /// Adds it to the events and the statistics, which leave out `idle_ns` of its
  /// duration. Returns whether to offer its record to the writer's Slowest,
  /// which is left to the caller since it is slow.
  bool
  close(Opened& scope, uint64_t end_ns, uint64_t self_ns, uint64_t idle_ns = 0);

  /// Charges `nodes`, a record of backward time, to its path. `forward` is a
  /// moment of the scope that made them.
  void addBackward(const Record& nodes, const Link& forward, bool is_rerun);

  /// Backward time that no scope caused.
  void addUnattributed(uint64_t ns);

  /// Charges GPU work to `scope`. It fills in the record's path and sizes.
  void addKernel(
      PathId scope,
      std::string_view name,
      PathKind kind,
      Record work,
      const Link& launch);

  /// These carry over what another process recorded.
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

  /// Gives it one, which is_of_backward.
  void noteScopeOfBackward(PathId parent, std::string_view name);

  /// As PathTable::findScope, but with no lock for a path that it has met.
  std::optional<PathId> findScope(PathId parent, std::string_view name);

  /// Gives back its blocks and spare slots. It takes others if it writes again.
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
  BlockState after_backward_{}; // Of block_, if a backward record is its last.
  // In place: a small buffer on the heap could share a line with another
  // lane's.
  size_t num_spare_slots_ = 0;
  std::array<OpenSlot*, kMaxSpareSlots> spare_slots_{};

  const Site* root_site_ = nullptr;
  Site* last_site_ = nullptr; // Of this lane's own.
  std::vector<Site*> by_name_; // Open addressing. Its size is a power of two.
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
