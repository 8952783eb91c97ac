#include "recording/file_reader.h"

#include <sys/stat.h>

#include <set>

#include "recording/checksum.h"

namespace recscope::recording {
namespace {

void require(bool condition, const char* part) {
  if (!condition) {
    throw FormatError(std::string("is damaged (") + part + ")");
  }
}

// Copies the parts of a file, and sums those that contents_checksum covers.
class Source {
 public:
  explicit Source(const Descriptor& file) : file_(file) {}

  template <typename T>
  std::vector<T> peek(size_t offset, size_t count) const {
    std::vector<T> items(count);
    const auto bytes = static_cast<ssize_t>(count * sizeof(T));
    const ssize_t got =
        pread(file_.get(), items.data(), bytes, static_cast<off_t>(offset));
    if (got < 0) {
      throw FormatError(
          "cannot be read: " + std::generic_category().message(errno));
    }
    if (got != bytes) {
      throw FormatError("is truncated");
    }
    return items;
  }

  template <typename T>
  std::vector<T> read(size_t offset, size_t count) {
    auto items = peek<T>(offset, count);
    checksum_.add(std::span<const T>(items));
    return items;
  }

  uint64_t checksum() const {
    return checksum_.value();
  }

 private:
  const Descriptor& file_;
  Checksum checksum_;
};

Header readHeader(const Descriptor& file) {
  struct stat status{};
  fstat(file.get(), &status);
  const auto size = static_cast<size_t>(status.st_size);
  const Source source(file);
  const auto start = source.peek<char>(0, std::min(size, kMagic.size()));
  if (!std::equal(start.begin(), start.end(), kMagic.begin())) {
    throw FormatError("is not a recording");
  }
  const auto version = source.peek<uint32_t>(kMagic.size(), 1)[0];
  if (version > kVersion) {
    throw FormatError(
        "has format version " + std::to_string(version) +
        ", and this recscope reads up to " + std::to_string(kVersion) +
        ": upgrade recscope");
  }
  const auto header = source.peek<Header>(0, 1)[0];
  require(
      header.identity_checksum == checksumOf(header.identity) &&
          header.identity.num_kept <= kNumKept && header.num_paths >= 1 &&
          header.num_paths <= kMaxPaths && header.text_bytes <= kTextBytes &&
          header.num_cells <= kMaxCells && header.num_octaves <= kMaxOctaves &&
          header.num_open_slots <= kMaxOpenScopes,
      "header");
  if (size < fileBytes(header.identity.num_kept)) {
    throw FormatError("is truncated");
  }
  return header;
}

Event toEvent(const Record& record, const char* text, uint32_t pid) {
  Event event{
      .start_ns = record.start_ns,
      .end_ns = record.end_ns,
      .pid = pid,
      .tid = record.tid,
      .task = record.task,
      .path = record.path,
      .name = std::string(text, record.name_bytes)};
  if (record.args_bytes != Record::kNoArgs) {
    event.args.emplace(text + record.name_bytes, record.args_bytes);
  }
  return event;
}

void parse(
    std::span<const char> bytes,
    uint32_t pid,
    std::vector<Event>& events) {
  while (!bytes.empty()) {
    Record record{};
    require(bytes.size() >= sizeof(record), "events");
    std::memcpy(&record, bytes.data(), sizeof(record));
    require(
        record.size() <= bytes.size() && record.start_ns != 0 &&
            record.start_ns <= record.end_ns,
        "events");
    if (record.type == 0) {
      events.push_back(toEvent(record, bytes.data() + sizeof(record), pid));
    }
    bytes = bytes.subspan(record.size());
  }
}

std::vector<Event> readBlocks(Source& source, uint64_t since_ns) {
  constexpr size_t kHeaders = offsetof(File, block_headers);
  const auto before = source.read<BlockHeader>(kHeaders, kNumBlocks);
  std::vector<std::vector<char>> blocks(kNumBlocks);
  for (size_t i = 0; i < kNumBlocks; ++i) {
    require(before[i].state.bytes <= kBlockBytes, "events");
    if (before[i].state.bytes != 0 && before[i].last_end_ns >= since_ns) {
      blocks[i] = source.read<char>(
          offsetof(File, blocks) + (i * kBlockBytes), before[i].state.bytes);
    }
  }
  const auto after = source.peek<BlockHeader>(kHeaders, kNumBlocks);
  std::vector<Event> events;
  for (size_t i = 0; i < kNumBlocks; ++i) {
    if (before[i].state.serial == after[i].state.serial) {
      parse(blocks[i], after[i].pid, events);
    }
  }
  return events;
}

std::vector<Event> readOpen(Source& source, const Header& header) {
  constexpr size_t kSlots = offsetof(File, open_slots);
  // The copy in the middle is whole if those around it have the same start.
  const auto before = source.peek<OpenSlot>(kSlots, header.num_open_slots);
  const auto slots = source.read<OpenSlot>(kSlots, header.num_open_slots);
  const auto after = source.peek<OpenSlot>(kSlots, header.num_open_slots);
  std::vector<Event> events;
  for (size_t i = 0; i < slots.size(); ++i) {
    const Record& record = slots[i].record;
    if (record.start_ns != 0 && record.start_ns == before[i].record.start_ns &&
        record.start_ns == after[i].record.start_ns) {
      require(
          record.end_ns == 0 && record.textBytes() <= slots[i].text.size(),
          "open scopes");
      events.push_back(
          toEvent(record, slots[i].text.data(), header.identity.pid));
    }
  }
  return events;
}

std::vector<std::vector<Event>> readKept(Source& source, uint32_t num_kept) {
  std::vector<std::vector<Event>> kept;
  for (uint32_t i = 0; i < num_kept; ++i) {
    const size_t offset = fileBytes(i);
    const auto serial = source.read<uint64_t>(offset, 1)[0];
    const auto sizes = source.read<uint32_t>(offset + offsetof(Kept, bytes), 2);
    require(sizes[0] <= kKeptBytes, "slowest scopes");
    const auto records =
        source.read<char>(offset + offsetof(Kept, records), sizes[0]);
    if (serial != 0 && serial == source.peek<uint64_t>(offset, 1)[0]) {
      parse(records, sizes[1], kept.emplace_back());
      require(!kept.back().empty(), "slowest scopes");
    }
  }
  return kept;
}

std::vector<Path> readPaths(Source& source, const Header& header) {
  const auto entries =
      source.read<PathEntry>(offsetof(File, paths), header.num_paths);
  // Read after num_paths, so that it covers the names of them all.
  const auto text_bytes =
      source.peek<uint32_t>(offsetof(Header, text_bytes), 1)[0];
  require(text_bytes <= kTextBytes, "names");
  const auto text = source.read<char>(offsetof(File, text), text_bytes);
  std::vector<Path> paths(1);
  for (const PathEntry& entry : std::span(entries).subspan(1)) {
    require(
        entry.parent < paths.size() && entry.name_bytes <= kMaxNameBytes &&
            size_t{entry.name_offset} + entry.name_bytes <= text.size(),
        "names");
    std::string name(text.data() + entry.name_offset, entry.name_bytes);
    require(entry.checksum == checksumOf(entry, name), "names");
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
    require(cell.path < paths.size(), "statistics");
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
    require(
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

// A scope that ended while we read, or as its process died, is in both lists.
void dropOpenThatFinished(Contents& contents) {
  const auto key = [](const Event& event) {
    return std::tuple(event.start_ns, event.tid, event.path);
  };
  std::set<decltype(key(Event()))> open;
  for (const Event& event : contents.open) {
    open.insert(key(event));
  }
  for (const Event& event : contents.finished) {
    open.erase(key(event));
  }
  std::erase_if(contents.open, [&](const Event& event) {
    return !open.contains(key(event));
  });
}

void checkPaths(const std::vector<Event>& events, const Contents& contents) {
  for (const Event& event : events) {
    require(
        event.path != kRootPath && event.path < contents.paths.size(),
        "events");
  }
}

Contents readUnverified(const Descriptor& file, Source& source) {
  Contents contents{.header = readHeader(file)};
  const Header& header = contents.header;
  source.read<uint64_t>(offsetof(Header, losses), header.losses.size());
  contents.open = readOpen(source, header);
  // Counts before buckets, so that the buckets of a live file are not short.
  const auto cells = source.read<Cell>(offsetof(File, cells), header.num_cells);
  const auto octaves = source.read<Octave>(
      offsetof(File, octaves), readHeader(file).num_octaves);
  contents.finished = readBlocks(source, 0);
  contents.kept = readKept(source, header.identity.num_kept);
  // Last, so that they include every path that the rest refers to.
  contents.paths = readPaths(source, readHeader(file));

  addStatistics(cells, octaves, contents.paths);
  dropOpenThatFinished(contents);
  checkPaths(contents.open, contents);
  checkPaths(contents.finished, contents);
  for (const auto& events : contents.kept) {
    checkPaths(events, contents);
  }
  return contents;
}

} // namespace

Contents readContents(const Descriptor& file) {
  Source source(file);
  Contents contents = readUnverified(file, source);
  if (contents.header.stop_ns != 0) {
    // Read anew: the first copy may have caught stop_ns but not this.
    require(
        readHeader(file).contents_checksum == source.checksum(), "checksum");
  }
  return contents;
}

std::vector<Event>
readEventsDuring(const Descriptor& file, uint64_t start_ns, uint64_t end_ns) {
  Source source(file);
  auto events = readBlocks(source, start_ns);
  std::erase_if(events, [&](const Event& event) {
    return event.end_ns < start_ns || event.start_ns > end_ns;
  });
  return events;
}

uint64_t readChecksum(const Descriptor& file) {
  Source source(file);
  readUnverified(file, source);
  return source.checksum();
}

} // namespace recscope::recording
