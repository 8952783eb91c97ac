#include "recording/read/file_reader.h"

#include <map>
#include <ranges>

namespace recscope::recording {
namespace {

// A record that has been checked. `text` points into bytes that must outlive
// it.
struct RecordView {
  Record record;
  const char* text;
  uint32_t pid;

  Event toEvent() const {
    Event event{
        .start_ns = record.start_ns,
        .end_ns = record.end_ns,
        .pid = pid,
        .tid = record.tid,
        .task = record.task,
        .path = record.path,
        .type = record.type,
        .name = std::string(text, record.name_bytes)};
    if (record.type != RecordType::Scope) {
      std::memcpy(&event.link, text + record.name_bytes, sizeof(Link));
    } else if (record.args_bytes != Record::kNoArgs) {
      event.args.emplace(text + record.name_bytes, record.args_bytes);
    }
    if (record.has_idle_time != 0) {
      constexpr size_t kBytes = sizeof(event.idle_ns);
      std::memcpy(&event.idle_ns, text + record.textBytes() - kBytes, kBytes);
      event.idle_ns = std::min(event.idle_ns, record.end_ns - record.start_ns);
    }
    return event;
  }
};

// Removes the first record from `rest`.
RecordView takeRecord(std::span<const char>& rest, uint32_t pid) {
  Record record{};
  requireIntact(rest.size() >= sizeof(record), "events");
  std::memcpy(&record, rest.data(), sizeof(record));
  requireIntact(
      record.size() <= rest.size() && record.start_ns != 0 &&
          record.start_ns <= record.end_ns &&
          (record.type == RecordType::Scope ||
           record.type > RecordType::Memset ||
           record.args_bytes == sizeof(Link)),
      "events");
  const RecordView view{record, rest.data() + sizeof(record), pid};
  rest = rest.subspan(record.size());
  return view;
}

template <typename Visit>
void forEachRecord(const Chunk& chunk, Visit visit) {
  for (std::span<const char> rest = chunk.bytes; !rest.empty();) {
    const RecordView view = takeRecord(rest, chunk.pid);
    if (view.record.type <= RecordType::Memset) {
      visit(view);
    }
  }
}

Event openEventOf(const OpenSlot& slot, uint32_t pid) {
  const Record& record = slot.record;
  requireIntact(
      record.end_ns == 0 && record.type == RecordType::Scope &&
          record.textBytes() <= slot.text.size(),
      "open scopes");
  Event event = RecordView{record, slot.text.data(), pid}.toEvent();
  event.idle_ns = slot.idle_ns;
  event.suspended_since_ns = slot.suspended_since_ns;
  return event;
}

std::vector<Path> pathsOf(
    std::span<const PathEntry> entries,
    std::span<const char> text) {
  std::vector<Path> paths(1);
  for (const PathEntry& entry : entries.subspan(1)) {
    requireIntact(
        entry.parent < paths.size() && !isKernel(paths[entry.parent].kind) &&
            entry.name_bytes <= kMaxNameBytes &&
            size_t{entry.name_offset} + entry.name_bytes <= text.size(),
        "names");
    std::string name(text.data() + entry.name_offset, entry.name_bytes);
    requireIntact(entry.checksum == checksumOf(entry, name), "names");
    paths.push_back(
        {.parent = entry.parent, .kind = entry.kind, .name = std::move(name)});
  }
  return paths;
}

void addStatistics(
    const std::vector<Cell>& cells,
    const std::vector<Octave>& octaves,
    std::vector<Path>& paths) {
  for (const Cell& cell : cells) {
    requireIntact(cell.path < paths.size(), "statistics");
    Totals totals;
    if (cell.count != 0 && cell.path != kRootPath) {
      totals = {
          .count = cell.count,
          .total_ns = cell.total_ns,
          .self_ns = std::min(cell.self_ns, cell.total_ns),
          .min_ns = std::min(cell.min_ns, cell.max_ns),
          .max_ns = cell.max_ns};
    }
    totals.backward_ns = cell.backward_ns;
    totals.rerun_ns = std::min(cell.rerun_ns, cell.backward_ns);
    paths[cell.path].totals.add(totals);
  }
  for (const Octave& octave : octaves) {
    requireIntact(
        octave.path < paths.size() && octave.number < kOctavesPerPath,
        "statistics");
    for (uint32_t i = 0; i < kBucketsPerOctave; ++i) {
      if (octave.counts[i] != 0) {
        paths[octave.path]
            .totals.buckets[(octave.number * kBucketsPerOctave) + i] +=
            octave.counts[i];
      }
    }
  }
}

void addModuleClasses(const FileCopy& copy, std::vector<Path>& paths) {
  for (size_t i = 0; i < copy.module_classes.size(); ++i) {
    const auto [offset, bytes] = copy.module_classes[i];
    CommonText& module_class = paths[i].totals.module_class;
    module_class.is_disputed = offset == ModuleClass::kMixed;
    if (!module_class.is_disputed) {
      requireIntact(
          bytes <= kMaxNameBytes && size_t{offset} + bytes <= copy.text.size(),
          "names");
      module_class.text.assign(copy.text.data() + offset, bytes);
    }
  }
}

// Checks the path of a record. Returns false if the path is of a kind that a
// later release added, which readers leave out.
bool isShown(const Record& record, const Contents& contents) {
  requireIntact(
      record.path != kRootPath && record.path < contents.paths.size(),
      "events");
  const PathKind kind = contents.paths[record.path].kind;
  requireIntact(
      !isKnown(kind) || isKernel(kind) == (record.type >= RecordType::Kernel),
      "events");
  return isKnown(kind);
}

void noteTimes(const Record& record, Contents& contents) {
  contents.first_ns = std::min(contents.first_ns, record.start_ns);
  contents.last_ns =
      std::max({contents.last_ns, record.start_ns, record.end_ns});
}

Event keptScopeOf(const Chunk& chunk, const Contents& contents) {
  std::span<const char> rest = chunk.bytes;
  const RecordView view = takeRecord(rest, chunk.pid);
  requireIntact(
      view.record.type == RecordType::Scope && isShown(view.record, contents),
      "slowest scopes");
  return view.toEvent();
}

void addOpenAndKept(
    const Source& source,
    const FileCopy& copy,
    Contents& contents) {
  for (const OpenSlot& slot : copy.open) {
    if (isShown(slot.record, contents)) {
      contents.open.push_back(openEventOf(slot, contents.header.identity.pid));
      noteTimes(slot.record, contents);
    }
  }
  std::ranges::stable_sort(contents.open, {}, &Event::start_ns);
  SectionReader sections(source, contents.header);
  for (size_t number = 0; number < copy.index.kept.size(); ++number) {
    if (const auto start =
            copyKept(sections, copy.index, number, sizeof(OpenSlot))) {
      contents.kept.push_back(keptScopeOf(*start, contents));
    }
  }
}

// A scope that ended during the reading, or as its process died, is listed as
// both open and finished. This keeps the finished one.
void dropOpenThatEnded(Events& events) {
  std::multimap<uint64_t, Event> open; // By start.
  for (Event& event : std::exchange(events.open, {})) {
    open.emplace(event.start_ns, std::move(event));
  }
  for (const Event& event : events.finished) {
    for (auto [same, end] = open.equal_range(event.start_ns); same != end;
         ++same) {
      const auto key = [](const Event& of) {
        return std::tie(of.pid, of.tid, of.path, of.type);
      };
      if (key(same->second) == key(event)) {
        open.erase(same);
        break;
      }
    }
  }
  for (Event& event : open | std::views::values) {
    events.open.push_back(std::move(event));
  }
}

size_t mostRecordsIn(const EventIndex& index) {
  size_t bytes = 0;
  for (const EventIndex::Block& block : index.blocks) {
    bytes += block.state.bytes;
  }
  for (const Kept::Head& head : index.kept) {
    bytes += head.bytes;
  }
  return bytes / sizeof(Record);
}

} // namespace

Contents readContents(const Source& source) {
  Contents contents;
  Header& header = contents.header;
  header = readHeader(source);
  if (header.stop_ns != 0) {
    // The first copy may have caught stop_ns, but not all that came before it.
    header = readHeader(source);
  }
  contents.first_ns = std::min(header.first_ns, header.identity.start_ns);
  contents.last_ns =
      std::max({header.identity.start_ns, header.stop_ns, header.copied_ns});

  ChunkVisitor visit;
  if (header.identity.version < 3) {
    visit = [&](const Chunk& chunk) {
      forEachRecord(chunk, [&](const RecordView& view) {
        noteTimes(view.record, contents);
      });
    };
  }
  SectionReader sections(source, header);
  FileCopy copy(source, header, sections, visit);
  if (header.stop_ns != 0) {
    sections.verify(header);
  }
  contents.paths = pathsOf(copy.paths, copy.text);
  addStatistics(copy.cells, copy.octaves, contents.paths);
  addModuleClasses(copy, contents.paths);
  addOpenAndKept(source, copy, contents);
  for (const EventIndex::Block& block : copy.index.blocks) {
    contents.last_ns = std::max(contents.last_ns, block.last_end_ns);
  }
  static_cast<Vitals&>(contents) = static_cast<Vitals&&>(copy);
  for (const PathMemory& each : contents.path_memory) {
    requireIntact(each.path < contents.paths.size(), "memory");
  }
  contents.last_ns = std::max(contents.last_ns, contents.pulse.heartbeat_ns);
  contents.index = std::move(copy.index);
  return contents;
}

Events
readEvents(const Source& source, const Contents& contents, Period period) {
  Events events{.open = contents.open};
  if (period.start_ns == 0) {
    // This includes room for the kept events, which Process::events adds.
    events.finished.reserve(mostRecordsIn(contents.index));
  }
  SectionReader sections(source, contents.header);
  events.replaced = visitChunks(
      sections, contents.index, period.start_ns, [&](const Chunk& chunk) {
        auto& list = chunk.is_kept
            ? events.kept.emplace_back(1, keptScopeOf(chunk, contents))
            : events.finished;
        // The first record of a kept chunk is the scope that is in `list` now.
        bool skips_next = chunk.is_kept;
        forEachRecord(chunk, [&](const RecordView& view) {
          if (!std::exchange(skips_next, false) &&
              isShown(view.record, contents) && period.overlaps(view.record)) {
            list.push_back(view.toEvent());
          }
        });
      });
  const Header& header = contents.header;
  if (header.stop_ns != 0 && header.identity.version >= 3 &&
      period.start_ns == 0) {
    sections.verify(header);
  }
  dropOpenThatEnded(events);
  return events;
}

std::optional<Event> readLatest(
    const Source& source,
    const Contents& contents) {
  auto blocks = contents.index.blocks;
  std::ranges::sort(blocks, std::greater(), &EventIndex::Block::last_end_ns);
  SectionReader sections(source, contents.header);
  const uint32_t pid = contents.header.identity.pid;
  std::optional<Event> latest;
  for (const EventIndex::Block& block : blocks) {
    if (latest && latest->end_ns > block.last_end_ns) {
      break;
    }
    const Chunk chunk = copyBlock(sections, block).value_or(Chunk());
    forEachRecord(chunk, [&](const RecordView& view) {
      const Record& record = view.record;
      if (record.type == RecordType::Scope && view.pid == pid &&
          record.tid == pid && isShown(record, contents) &&
          (!latest || latest->end_ns <= record.end_ns)) {
        latest = view.toEvent();
      }
    });
  }
  return latest;
}

std::vector<Event> readEventsDuring(const Source& source, Period period) {
  const Header header = readHeader(source);
  SectionReader sections(source, header);
  const EventIndex index(sections, /*num_kept=*/0);
  std::vector<Event> events;
  visitChunks(sections, index, period.start_ns, [&](const Chunk& chunk) {
    forEachRecord(chunk, [&](const RecordView& view) {
      if (period.overlaps(view.record)) {
        events.push_back(view.toEvent());
      }
    });
  });
  return events;
}

} // namespace recscope::recording
