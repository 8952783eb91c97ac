#include "recording/publish/snapshot.h"

#include "recording/format/clock.h"
#include "recording/publish/extent_writer.h"
#include "recording/read/step_reader.h"

namespace recscope::recording {
namespace {

constexpr size_t kHeadersInAnExtent = kMaxExtentBytes / sizeof(BlockHeader);
static_assert(kNumBlocks % kHeadersInAnExtent == 0);

// Keeps the newest blocks that fit into `max_bytes`, and returns how many
// events the others had.
uint64_t keepLatest(std::vector<EventIndex::Block>& blocks, size_t max_bytes) {
  using Block = EventIndex::Block;
  std::ranges::sort(blocks, std::greater{}, [](const Block& block) {
    return block.state.serial;
  });
  uint64_t bytes = 0;
  uint64_t dropped = 0;
  std::vector<Block> kept;
  for (const Block& block : blocks) {
    bytes += block.state.bytes;
    if (bytes <= max_bytes) {
      kept.push_back(block);
    } else {
      dropped += block.state.count;
    }
  }
  std::ranges::sort(kept, {}, &Block::number);
  blocks = std::move(kept);
  return dropped;
}

// Reads each section of a live image as any other reader does, and gives the
// ExtentWriter the entries that were read intact.
class ImageCopier {
 public:
  ImageCopier(const Source& live, ExtentWriter& out)
      : live_(live),
        out_(out),
        header_(readRawHeader(live)),
        sections_(live, header_) {}

  void put(ProcessState state, size_t max_event_bytes) {
    const uint64_t now_ns = monotonicNs();
    FileCopy copy(live_, header_, sections_, nullptr);
    putVitals(copy);
    putScopes(copy);
    const uint64_t dropped = keepLatest(copy.index.blocks, max_event_bytes);
    putEvents(copy.index);
    putSteps();
    putSamples();
    putCloseUps();
    putNotes();

    Header header = header_;
    header.losses = readRawHeader(live_).losses;
    header.losses[static_cast<size_t>(Loss::EventsOverwritten)] += dropped;
    header.num_paths = copy.paths.size();
    header.text_bytes = copy.text.size();
    header.num_cells = copy.cells.size();
    header.num_octaves = copy.octaves.size();
    header.num_open_slots = copy.open.size();
    header.copied_ns = state == ProcessState::Running ? now_ns : 0;
    if (state == ProcessState::StoppedByMain) {
      header.stop_ns = now_ns;
    }
    out_.putItems(0, std::span<const Header>(&header, 1));
  }

 private:
  template <typename T>
  void putAll(SectionKind kind, const std::vector<T>& items, size_t at = 0) {
    const Section* section = findSection(header_, kind);
    requireIntact(section != nullptr, "sections");
    out_.putItems(section->offset + at, std::span(items));
  }

  template <typename T>
  void putOne(SectionKind kind, const T& item, size_t at = 0) {
    putAll(kind, std::vector{item}, at);
  }

  void putVitals(const Vitals& vitals) {
    using enum SectionKind;
    putOne(Pulse, vitals.pulse);
    putOne(Life, vitals.life);
    putOne(Pressure, vitals.pressure);
    putOne(Numbering, uint64_t{vitals.renumberings.size()});
    putAll(
        Numbering,
        vitals.renumberings,
        offsetof(recording::Numbering, entries));
    putOne(MemoryByPath, vitals.memory);
    putAll(
        MemoryByPath,
        vitals.path_memory,
        offsetof(recording::MemoryByPath, paths));
    putOne(Collectives, vitals.waiting);
    putAll(
        Collectives, vitals.groups, offsetof(recording::Collectives, groups));
    putAll(
        Collectives,
        readLaunches(live_),
        offsetof(recording::Collectives, launches));
  }

  void putScopes(const FileCopy& copy) {
    using enum SectionKind;
    putAll(OpenScopes, copy.open);
    putAll(Cells, copy.cells);
    putAll(Octaves, copy.octaves);
    putAll(Paths, copy.paths);
    putAll(ModuleClasses, copy.module_classes);
    putAll(Text, copy.text);
  }

  // Puts the blocks whose headers share the extent that begins with the header
  // of the block `first`. A block changes only together with its header, so the
  // blocks are not read if the file has these headers already.
  void putBlocks(size_t first, std::span<const EventIndex::Block> blocks) {
    std::vector<BlockHeader> headers(kHeadersInAnExtent);
    for (const EventIndex::Block& block : blocks) {
      BlockHeader& header = headers[block.number - first];
      header.state = block.state;
      header.last_end_ns = block.last_end_ns;
      header.pid = block.pid;
    }
    const size_t headers_at = first * sizeof(BlockHeader);
    if (!out_.hasStored(
            findSection(header_, SectionKind::BlockHeaders)->offset +
                headers_at,
            writableBytesOf(std::span(headers))) ||
        !out_.keep(
            findSection(header_, SectionKind::Blocks)->offset +
                (first * kBlockBytes),
            kHeadersInAnExtent * kBlockBytes)) {
      for (const EventIndex::Block& block : blocks) {
        if (const auto chunk = copyBlock(sections_, block)) {
          putAll(SectionKind::Blocks, chunk->bytes, block.number * kBlockBytes);
        } else {
          headers[block.number - first] = {};
        }
      }
    }
    putAll(SectionKind::BlockHeaders, headers, headers_at);
  }

  void putEvents(const EventIndex& index) {
    for (auto from = index.blocks.begin(); from != index.blocks.end();) {
      const size_t first = from->number - (from->number % kHeadersInAnExtent);
      const auto to = std::ranges::lower_bound(
          index.blocks,
          first + kHeadersInAnExtent,
          {},
          &EventIndex::Block::number);
      putBlocks(first, {std::exchange(from, to), to});
    }
    for (size_t number = 0; number < index.kept.size(); ++number) {
      if (const auto chunk = copyKept(sections_, index, number)) {
        const size_t at = number * sizeof(Kept);
        putOne(SectionKind::Kept, index.kept[number], at);
        putAll(SectionKind::Kept, chunk->bytes, at + offsetof(Kept, records));
      }
    }
  }

  void putSteps() {
    // The open window is stored with the closed ones, whose array always has
    // room for one more.
    const size_t start = findSection(header_, SectionKind::History)->offset +
        offsetof(History, halves);
    const size_t count =
        visitWindows(sections_, [&](size_t index, const Window& window) {
          if (index == 0) {
            out_.takeBack(start, sizeof(History::halves));
          }
          out_.put(
              start + (index * sizeof(Window)),
              {reinterpret_cast<const char*>(&window),
               offsetof(Window, places) + window.groups().size_bytes()});
        });
    putOne(SectionKind::History, HistoryState{.num_closed = count});

    header_.num_steps = readRawHeader(live_).num_steps;
    const size_t ring = findSection(header_, SectionKind::Steps)->offset;
    visitRecent(
        sections_,
        std::min<uint64_t>(header_.num_steps, kMaxRecentSteps),
        [&](size_t first, std::span<const StepRecord> records) {
          out_.putItems(ring + (first * sizeof(StepRecord)), records);
        });
  }

  // The samples are read after the memory's holders, because a holder refers to
  // its line by one of the samples' frames.
  void putSamples() {
    MemoryContents memory = readMemory(sections_, header_);
    memory.head.num_devices = memory.devices.size();
    putOne(SectionKind::Memory, memory.head);
    putAll(SectionKind::Memory, memory.devices, offsetof(Memory, devices));
    putAll(SectionKind::Memory, memory.holders, offsetof(Memory, holders));

    const auto [cells, frames, text] = copySamples(sections_);
    putOne(
        SectionKind::Samples,
        Samples::Counts{
            .num_frames = static_cast<uint32_t>(frames.size()),
            .text_bytes = static_cast<uint32_t>(text.size()),
            .num_cells = static_cast<uint32_t>(cells.size())});
    putAll(SectionKind::Samples, frames, offsetof(Samples, frames));
    putAll(SectionKind::Samples, text, offsetof(Samples, text));
    putAll(SectionKind::Samples, cells, offsetof(Samples, cells));
  }

  void putCloseUps() {
    constexpr auto kKind = SectionKind::CloseUps;
    for (size_t at = 0; const CloseUp& each : readCloseUps(sections_)) {
      putOne(kKind, each.head, at);
      putAll(kKind, each.lines, at + offsetof(CloseUpPlace, lines));
      putAll(kKind, each.layers, at + offsetof(CloseUpPlace, layers));
      putAll(kKind, each.operators, at + offsetof(CloseUpPlace, operators));
      putAll(kKind, each.text, at + offsetof(CloseUpPlace, text));
      at += sizeof(CloseUpPlace);
    }
  }

  void putNotes() {
    const std::vector<Note> notes = readNotes(sections_);
    putOne(SectionKind::Notes, uint64_t{notes.size()});
    putAll(SectionKind::Notes, notes, offsetof(Notes, notes));
  }

  const Source& live_;
  ExtentWriter& out_;
  Header header_;
  SectionReader sections_;
};

uint64_t bytesNeededFor(const ExtentTable& table) {
  uint64_t bytes = sizeof(Preamble);
  for (const Extent& extent : table.extents) {
    bytes += sizeof(Extent) + extent.bytes;
  }
  return bytes;
}

} // namespace

void writeSnapshot(
    const Source& live,
    ProcessState state,
    const Descriptor& file,
    const std::filesystem::path& path,
    const SnapshotOptions& options) {
  const bool is_last = state != ProcessState::Running;
  const auto write = [&](const ExtentWriter::Options& how) {
    ExtentWriter out(file, path, how);
    ImageCopier(live, out).put(state, options.max_event_bytes);
    const ExtentTable& table = out.commit(live.size(), is_last);
    return std::pair(bytesNeededFor(table), table.storedEnd());
  };
  auto [needed, taken] = write({.checks_stored = options.checks_stored});
  // The last snapshot compacts the file by writing it again. Each commit frees
  // the space of the one before, so the extents that the first move has no room
  // for fit in the second.
  constexpr uint64_t kNotWorthMovingBytes = 32U << 10U;
  const uint64_t enough = needed + (needed / 8) + kNotWorthMovingBytes;
  for (int moves = 0; is_last && moves < 2 && taken > enough; ++moves) {
    taken = write({.moves_from = needed}).second;
  }
}

} // namespace recscope::recording
