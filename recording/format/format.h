// The layout of a recording's image, which a process keeps in memory and a file
// holds a copy of. docs/format.md explains it for readers.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace recscope::recording {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<char, 8> kMagic = {'r', 'e', 'c', 's', 'c', 'o', 'p', 'e'};
constexpr uint32_t kVersion = 4;
constexpr std::string_view kSuffix = ".recscope";

constexpr size_t kMaxNameBytes = 512;
constexpr size_t kMaxArgsBytes = 256;
constexpr uint32_t kMaxPaths = 32768;
constexpr uint32_t kTextBytes = 2U << 20U;
constexpr uint32_t kMaxCells = 2 * kMaxPaths;
constexpr uint32_t kMaxOctaves = 49152;
constexpr uint32_t kMaxOpenScopes = 4096;
constexpr uint32_t kNumBlocks = 1024;
constexpr uint32_t kBlockBytes = 8192;
constexpr uint32_t kNumKept = 5;
constexpr uint32_t kKeptBytes = 2U << 20U;
constexpr uint32_t kBucketsPerOctave = 32;
constexpr uint32_t kOctavesPerPath = 48;
constexpr uint32_t kMaxSections = 64;

/// An index into the path table. A parent's id is lower than its children's.
using PathId = uint16_t;
/// The parent of outermost scopes. Backward time charged to it is unattributed.
constexpr PathId kRootPath = 0;

enum class PathKind : uint8_t {
  Scope,
  Operator,
  Family, // Stands for all scopes whose names differ from it only in numbers.
  // GPU work that its parent launched, or that its parent's backward pass did.
  Kernel,
  BackwardKernel,
};

/// Readers leave out a path whose kind a later release added, and show its
/// children in its place.
constexpr bool isKnown(PathKind kind) {
  return kind <= PathKind::BackwardKernel;
}

constexpr bool isKernel(PathKind kind) {
  return kind == PathKind::Kernel || kind == PathKind::BackwardKernel;
}

/// The kinds of data that a recording can lose. The header counts each.
enum class Loss : uint8_t {
  EventsOverwritten,
  EventsDropped,
  NamesCut,
  ArgsCut,
  NamesFolded,
  PathsOverflowed,
  PercentilesDropped,
  OpenScopesHidden,
  OpenScopesAbandoned,
  KeptScopesIncomplete,
  ForwardScopesForgotten,
  GpuRecordsDropped,
  GpuRecordsUnmatched,
  GpuRecordsUntimed,
  GpuTimeCutShort,
  GpuTimeMissing,
  ModuleLabelsDropped,
  StepsDropped,
  SamplesCut,
  DeviceTimesMissing,
  CollectivesDropped,
  AllocationsDropped,
  MemoryHoldersMerged,
  StepNumbersDropped,
  SamplesTorn,
  SamplingOff,
  WorkersStartedEarlier,
  NotesDropped,
};

constexpr auto kLossNames = std::to_array<std::string_view>({
    "events overwritten",
    "events dropped",
    "names cut",
    "args cut",
    "numbered names folded",
    "scopes past the path limit",
    "durations missing from percentiles",
    "open scopes not shown",
    "open scopes of dead workers dropped",
    "slowest scopes kept in part",
    "backward nodes too old to attribute",
    "GPU records dropped",
    "GPU records with no launch",
    "GPU records with no valid time",
    "processes whose GPU time ends early",
    "processes without GPU time",
    "module labels dropped",
    "steps dropped",
    "stack samples cut",
    "steps without device time",
    "collectives past the group limit",
    "allocations not tracked",
    "allocations without their line or scope",
    "trainings without their step numbers",
    "stack samples torn",
    "processes without stack samples",
    "workers that started before the recording",
    "notes dropped",
});

/// What a process does in its job.
// NOLINTNEXTLINE(performance-enum-size): the format gives it four bytes
enum class Role : uint32_t {
  Main, // The process began the recording, and is not a rank.
  Rank,
  LoaderWorker,
  Child, // Any other process that the job started.
};

constexpr auto kRoleNames =
    std::to_array<std::string_view>({"main", "rank", "loader worker", "child"});

// NOLINTNEXTLINE(performance-enum-size): the format gives it eight bytes
enum class SectionKind : uint64_t {
  Header, // The header's own counters. It has no entry in the table.
  Paths,
  Text,
  Cells,
  Octaves,
  OpenScopes,
  BlockHeaders,
  Blocks,
  Kept,
  ModuleClasses,
  Pulse,
  StepsOfVersion3,
  HistoryOfVersion3,
  Samples,
  Collectives,
  Pressure,
  MemoryByPath,
  Memory,
  Numbering,
  Steps,
  History,
  Life,
  CloseUps,
  Notes,
  Unknown, // This one and all that follow belong to later releases.
};

/// Where one part of the file lies. Readers skip the kinds that they do not
/// know, so a release can add one without a new version of the format.
struct Section {
  SectionKind kind;
  uint64_t offset;
  uint64_t bytes;
};

/// The part of the header that never changes once other processes can find the
/// image.
struct Identity {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t num_kept; // 0 or kNumKept.
  // Shared by the process that started recording and its children.
  uint64_t run;
  int64_t epoch_ns; // Added to a time in the file, it gives Unix time.
  uint64_t start_ns;
  uint32_t pid;
  int32_t rank; // As the environment has it, or -1.
  uint32_t world_size;
  uint32_t is_child;
  std::array<char, 72> host;
};

/// The rank that a process gave torch.distributed. It overrides Identity::rank.
struct alignas(8) Membership {
  int32_t rank;
  uint32_t world_size; // 0 if the process has given no rank.
};

/// Who started a process. From this, a reader tells the attempts of a job apart
/// and finds a worker's rank.
struct Origin {
  uint64_t machine; // Process ids are comparable where this is the same.
  uint64_t start_ticks; // When the process started, as /proc has it, or 0.
  std::array<uint32_t, 4> ancestors; // Process ids, the parent's first.
  uint64_t launch; // A hash of torchrun's id for the job, or 0.
  uint32_t requeues; // How often Slurm has requeued the job.
  uint32_t reserved;
};

struct Header {
  Identity identity;
  uint64_t identity_checksum;
  uint64_t stop_ns; // 0 until the recording is stopped. Written last.
  uint64_t contents_checksum; // Set on stopping, before version 4 only.
  // How many entries of each section have been handed out. A path or a name is
  // complete before it is counted here.
  uint32_t num_paths;
  uint32_t text_bytes;
  uint32_t num_cells;
  uint32_t num_octaves;
  uint32_t num_open_slots;
  uint32_t reserved;
  std::array<uint64_t, 32> losses;
  Membership membership; // Since version 2.

  // The rest is there since version 3.
  Role role;
  uint32_t attempt; // How many restarts torchrun and Slurm had counted.
  uint64_t first_ns; // No event in the file began earlier.
  uint64_t processes_without_file; // Only in version 3.
  uint64_t sections_checksum; // Of `sections`, which never changes.
  std::array<Section, kMaxSections> sections; // Unused entries are zero.
  // Each section's checksum. Set on stopping, in version 3 only.
  std::array<uint64_t, kMaxSections> checksums;

  // The rest is there since version 4.
  Origin origin;
  uint64_t num_steps; // A step is counted before its record is written.
  uint64_t copied_ns; // When this copy was made, unless the process had ended.
};

struct PathEntry {
  uint32_t name_offset;
  uint16_t name_bytes;
  PathId parent;
  PathKind kind;
  std::array<uint8_t, 3> reserved;
  uint32_t checksum; // Of the name, `parent` and `kind`.
};

/// Where the text section has the class name of the modules that a path stands
/// for. It is one word, so that it changes atomically.
struct alignas(8) ModuleClass {
  /// For `name_offset`: modules of different classes have had this path.
  static constexpr uint32_t kMixed = UINT32_MAX;

  uint32_t name_offset;
  uint32_t name_bytes; // 0 if the path is not a module's.
};

/// One thread's share of one path's statistics.
struct alignas(64) Cell {
  uint64_t path;
  uint64_t count;
  uint64_t total_ns;
  uint64_t self_ns;
  uint64_t min_ns;
  uint64_t max_ns;
  uint64_t backward_ns; // Without that of the path's children.
  uint64_t rerun_ns; // The part of backward_ns in reruns. Since version 3.
};

/// One thread's histogram of one path's durations, for one power of two.
struct Octave {
  uint32_t path;
  uint32_t number;
  std::array<uint64_t, kBucketsPerOctave> counts;
};

// NOLINTNEXTLINE(performance-enum-size): the format gives it two bytes
enum class RecordType : uint16_t {
  Scope,
  // Since version 2. These have a Link in place of args.
  Backward, // Autograd nodes that were made in the scope `path`.
  Kernel, // `tid` is its stream and `task` its device.
  Copy,
  Memset,
};

/// Where on the CPU some work was caused.
struct Link {
  uint64_t ns; // 0 if unknown.
  uint32_t tid;
  // For GPU work: CUPTI's id of the call that launched it, and its length.
  uint32_t correlation;
  uint32_t duration_ns;
  float bytes; // Of a copy or a memset. Since version 3.

  bool operator==(const Link&) const = default;
};

/// An event. It is followed by its name if that differs from its path's, then
/// its args, then its idle time if it has any, then padding to a multiple of
/// eight bytes.
struct Record {
  static constexpr uint16_t kNoArgs = 0xffff;

  uint64_t start_ns;
  uint64_t end_ns;
  uint32_t tid;
  uint32_t task; // Tells a thread's asyncio tasks apart. 0 outside any.
  PathId path;
  uint16_t name_bytes : 15;
  // Since version 3: some of its duration is not in its path's total.
  uint16_t has_idle_time : 1;
  uint16_t args_bytes;
  RecordType type; // Readers skip those they do not know.

  uint32_t textBytes() const {
    return name_bytes + (args_bytes == kNoArgs ? 0U : args_bytes) +
        (has_idle_time * sizeof(uint64_t));
  }

  uint32_t size() const {
    return sizeof(Record) + ((textBytes() + 7U) & ~7U);
  }
};

/// Shows a scope that is open. The record's start_ns is written last, and is 0
/// while the slot is empty.
struct OpenSlot {
  Record record;
  std::array<char, kMaxNameBytes + kMaxArgsBytes + 16> text;
  // Since version 3: the total time of a generator's earlier suspensions, and
  // when its present one began, or 0 while it runs.
  uint64_t idle_ns;
  uint64_t suspended_since_ns;
};

/// Which records a block holds, in one word so that they change together.
struct alignas(8) BlockState {
  uint64_t bytes : 14;
  uint64_t count : 10;
  uint64_t serial : 40; // New each time the block is taken.
};

struct alignas(64) BlockHeader {
  BlockState state;
  uint64_t last_end_ns;
  uint32_t pid;
};

/// The records of one of the slowest scopes and of all that ran meanwhile.
struct Kept {
  struct Head {
    uint64_t serial; // 0 while empty or being replaced.
    uint32_t bytes;
    uint32_t pid;
  };

  Head head;
  std::array<char, kKeptBytes> records;
};

// A change to any of these is a new version of the format.
static_assert(sizeof(Identity) == 128 && sizeof(Header) == 2584);
static_assert(sizeof(Link) == 24);
static_assert(sizeof(PathEntry) == 16 && sizeof(Cell) == 64);
static_assert(sizeof(Octave) == 264 && sizeof(Record) == 32);
static_assert(sizeof(OpenSlot) == 832 && sizeof(BlockHeader) == 64);
static_assert(sizeof(Kept) == 2'097'168);

/// Stores a word so that a reader who sees it also sees all earlier writes. Use
/// it to mark an entry as complete.
template <typename T>
void publish(T& word, std::type_identity_t<T> value) {
  std::atomic_ref<T>(word).store(value, std::memory_order_release);
}

/// Stores a word so that a reader who sees any later write also sees the word.
/// Use it to mark an entry as invalid before changing it.
template <typename T>
void retract(T& word, std::type_identity_t<T> value) {
  std::atomic_ref<T>(word).store(value, std::memory_order_relaxed);
// ThreadSanitizer supports no fences, and cannot see the readers in other
// processes anyway.
#ifndef __SANITIZE_THREAD__
  std::atomic_thread_fence(std::memory_order_release);
#endif
}

} // namespace recscope::recording
