#include "recording/file_reader.h"

#include <ranges>

#include "recording/checksum.h"

namespace recscope::recording {
namespace {

// A record that has been checked, in bytes that outlive it.
struct View {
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
    return event;
  }
};

template <typename Visit>
void forEachRecord(const Chunk& chunk, Visit visit) {
  for (std::span<const char> rest = chunk.bytes; !rest.empty();) {
    Record record{};
    requireIntact(rest.size() >= sizeof(record), "events");
    std::memcpy(&record, rest.data(), sizeof(record));
    requireIntact(
        record.size() <= rest.size() && record.start_ns != 0 &&
            record.start_ns <= record.end_ns,
        "events");
    if (record.type <= RecordType::Memset) {
      requireIntact(
          record.type == RecordType::Scope || record.args_bytes == sizeof(Link),
          "events");
      visit(View{record, rest.data() + sizeof(record), chunk.pid});
    }
    rest = rest.subspan(record.size());
  }
}

Event openEventOf(const OpenSlot& slot, uint32_t pid) {
  const Record& record = slot.record;
  requireIntact(
      record.end_ns == 0 && record.type == RecordType::Scope &&
          record.textBytes() <= slot.text.size(),
      "open scopes");
  return View{record, slot.text.data(), pid}.toEvent();
}

std::vector<Path> pathsOf(
    std::span<const PathEntry> entries,
    std::span<const char> text) {
  std::vector<Path> paths(1);
  for (const PathEntry& entry : entries.subspan(1)) {
    requireIntact(
        entry.parent < paths.size() && !isKernel(paths[entry.parent].kind) &&
            entry.kind <= PathKind::BackwardKernel &&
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
    Totals totals{.backward_ns = cell.backward_ns};
    if (cell.count != 0 && cell.path != kRootPath) {
      totals = {
          .count = cell.count,
          .total_ns = cell.total_ns,
          .self_ns = std::min(cell.self_ns, cell.total_ns),
          .min_ns = std::min(cell.min_ns, cell.max_ns),
          .max_ns = cell.max_ns,
          .backward_ns = cell.backward_ns};
    }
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

// Checks the path of an event or a record, and notes its times.
template <typename Any>
void admit(const Any& event, Contents& contents) {
  requireIntact(
      event.path != kRootPath && event.path < contents.paths.size() &&
          isKernel(contents.paths[event.path].kind) ==
              (event.type >= RecordType::Kernel),
      "events");
  contents.first_ns = std::min(contents.first_ns, event.start_ns);
  contents.last_ns = std::max({contents.last_ns, event.start_ns, event.end_ns});
}

size_t mostRecordsIn(const std::vector<Chunk>& chunks) {
  size_t bytes = 0;
  for (const Chunk& chunk : chunks) {
    bytes += chunk.bytes.size();
  }
  return bytes / sizeof(Record);
}

void addEvents(
    const FileCopy& copy,
    Detail detail,
    Period period,
    Contents& contents) {
  std::multimap<uint64_t, Event> open; // By start.
  for (const OpenSlot& slot : copy.open) {
    Event event = openEventOf(slot, copy.header.identity.pid);
    admit(event, contents);
    open.emplace(event.start_ns, std::move(event));
  }
  if (detail == Detail::Events) {
    contents.finished.reserve(
        mostRecordsIn(copy.blocks) + mostRecordsIn(copy.kept));
  }
  std::optional<View> latest;
  for (const Chunk& block : copy.blocks) {
    forEachRecord(block, [&](const View& view) {
      const Record& record = view.record;
      admit(record, contents);
      if (detail == Detail::Events && period.overlaps(record)) {
        contents.finished.push_back(view.toEvent());
      }
      if (record.type != RecordType::Scope ||
          view.pid != copy.header.identity.pid) {
        return;
      }
      if (record.tid == view.pid &&
          (!latest || latest->record.end_ns <= record.end_ns)) {
        latest = view;
      }
      // A scope that ended while we read, or as its process died, is in both.
      for (auto [same, end] = open.equal_range(record.start_ns); same != end;
           ++same) {
        if (same->second.tid == record.tid &&
            same->second.path == record.path) {
          open.erase(same);
          break;
        }
      }
    });
  }
  for (Event& event : open | std::views::values) {
    contents.open.push_back(std::move(event));
  }
  if (latest) {
    contents.latest = latest->toEvent();
  }
}

void addKept(
    const Chunk& kept,
    Detail detail,
    Period period,
    Contents& contents) {
  auto& events = contents.kept.emplace_back();
  forEachRecord(kept, [&](const View& view) {
    admit(view.record, contents);
    if (events.empty() ||
        (detail == Detail::Events && period.overlaps(view.record))) {
      events.push_back(view.toEvent());
    }
  });
  requireIntact(
      !events.empty() && events.front().type == RecordType::Scope,
      "slowest scopes");
}

} // namespace

Contents readContents(const Descriptor& file, Detail detail, Period period) {
  const FileCopy copy(file);
  const Header& header = copy.header;
  // Read anew: the first copy may have caught stop_ns but not the checksum.
  requireIntact(
      header.stop_ns == 0 ||
          readHeader(file).contents_checksum == copy.checksum,
      "checksum");
  Contents contents{
      .header = header,
      .paths = pathsOf(copy.paths, copy.text),
      .first_ns = header.identity.start_ns,
      .last_ns = std::max(header.identity.start_ns, header.stop_ns)};
  addStatistics(copy.cells, copy.octaves, contents.paths);
  addEvents(copy, detail, period, contents);
  for (const Chunk& kept : copy.kept) {
    addKept(kept, detail, period, contents);
  }
  return contents;
}

std::vector<Event> readEventsDuring(const Descriptor& file, Period period) {
  std::vector<Event> events;
  for (const Chunk& block : copyBlocks(file, period.start_ns)) {
    forEachRecord(block, [&](const View& view) {
      if (period.overlaps(view.record)) {
        events.push_back(view.toEvent());
      }
    });
  }
  return events;
}

} // namespace recscope::recording
