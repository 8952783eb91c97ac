#include "recording/file_reader.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <ranges>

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

// Records back to back, as a block or a kept scope holds them.
struct Chunk {
  std::vector<char> bytes;
  uint32_t pid = 0;

  template <typename Visit>
  void forEach(Visit visit) const {
    for (std::span<const char> rest = bytes; !rest.empty();) {
      Record record{};
      require(rest.size() >= sizeof(record), "events");
      std::memcpy(&record, rest.data(), sizeof(record));
      require(
          record.size() <= rest.size() && record.start_ns != 0 &&
              record.start_ns <= record.end_ns,
          "events");
      if (record.type <= RecordType::Memset) {
        require(
            record.type == RecordType::Scope ||
                record.args_bytes == sizeof(Link),
            "events");
        visit(View{record, rest.data() + sizeof(record), pid});
      }
      rest = rest.subspan(record.size());
    }
  }
};

std::vector<Chunk> readBlocks(Source& source, uint64_t since_ns) {
  constexpr size_t kHeaders = offsetof(File, block_headers);
  const auto before = source.read<BlockHeader>(kHeaders, kNumBlocks);
  std::vector<Chunk> blocks(kNumBlocks);
  for (size_t i = 0; i < kNumBlocks; ++i) {
    require(before[i].state.bytes <= kBlockBytes, "events");
    if (before[i].state.bytes != 0 && before[i].last_end_ns >= since_ns) {
      blocks[i].bytes = source.read<char>(
          offsetof(File, blocks) + (i * kBlockBytes), before[i].state.bytes);
    }
  }
  const auto after = source.peek<BlockHeader>(kHeaders, kNumBlocks);
  for (size_t i = 0; i < kNumBlocks; ++i) {
    blocks[i].pid = after[i].pid;
    if (before[i].state.serial != after[i].state.serial) {
      blocks[i].bytes.clear();
    }
  }
  return blocks;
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
          record.end_ns == 0 && record.type == RecordType::Scope &&
              record.textBytes() <= slots[i].text.size(),
          "open scopes");
      events.push_back(
          View{record, slots[i].text.data(), header.identity.pid}.toEvent());
    }
  }
  return events;
}

std::vector<Chunk> readKept(Source& source, uint32_t num_kept) {
  std::vector<Chunk> kept;
  for (uint32_t i = 0; i < num_kept; ++i) {
    const size_t offset = fileBytes(i);
    const auto serial = source.read<uint64_t>(offset, 1)[0];
    const auto sizes = source.read<uint32_t>(offset + offsetof(Kept, bytes), 2);
    require(sizes[0] <= kKeptBytes, "slowest scopes");
    auto records =
        source.read<char>(offset + offsetof(Kept, records), sizes[0]);
    if (serial != 0 && serial == source.peek<uint64_t>(offset, 1)[0]) {
      kept.push_back({std::move(records), sizes[1]});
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
        entry.parent < paths.size() && !isKernel(paths[entry.parent].kind) &&
            entry.kind <= PathKind::BackwardKernel &&
            entry.name_bytes <= kMaxNameBytes &&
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

// A copy of all that is in use, in the order that makes it consistent.
struct Copy {
  explicit Copy(const Descriptor& file) : header(readHeader(file)) {
    Source source(file);
    source.read<uint64_t>(offsetof(Header, losses), header.losses.size());
    if (header.identity.version >= 2) {
      source.read<Membership>(offsetof(Header, membership), 1);
    }
    open = readOpen(source, header);
    // Counts before buckets, so that the buckets of a live file are not short.
    cells = source.read<Cell>(offsetof(File, cells), header.num_cells);
    octaves = source.read<Octave>(
        offsetof(File, octaves), readHeader(file).num_octaves);
    blocks = readBlocks(source, 0);
    kept = readKept(source, header.identity.num_kept);
    // Last, so that they include every path that the rest refers to.
    paths = readPaths(source, readHeader(file));
    checksum = source.checksum();
  }

  Header header;
  std::vector<Event> open;
  std::vector<Cell> cells;
  std::vector<Octave> octaves;
  std::vector<Chunk> blocks;
  std::vector<Chunk> kept;
  std::vector<Path> paths;
  uint64_t checksum;
};

// Checks the path of an event or a record, and notes its times.
template <typename Any>
void admit(const Any& event, Contents& contents) {
  require(
      event.path != kRootPath && event.path < contents.paths.size() &&
          isKernel(contents.paths[event.path].kind) ==
              (event.type >= RecordType::Kernel),
      "events");
  contents.first_ns = std::min(contents.first_ns, event.start_ns);
  contents.last_ns = std::max({contents.last_ns, event.start_ns, event.end_ns});
}

void addEvents(Copy& copy, Detail detail, Contents& contents) {
  std::multimap<uint64_t, Event> open; // By start.
  for (Event& event : copy.open) {
    admit(event, contents);
    open.emplace(event.start_ns, std::move(event));
  }
  if (detail == Detail::Events) {
    size_t bytes = 0;
    for (const auto* chunks : {&copy.blocks, &copy.kept}) {
      for (const Chunk& chunk : *chunks) {
        bytes += chunk.bytes.size();
      }
    }
    contents.finished.reserve(bytes / sizeof(Record));
  }
  std::optional<View> latest;
  for (const Chunk& block : copy.blocks) {
    block.forEach([&](const View& view) {
      const Record& record = view.record;
      admit(record, contents);
      if (detail == Detail::Events) {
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

void addKept(const Chunk& kept, Detail detail, Contents& contents) {
  auto& events = contents.kept.emplace_back();
  kept.forEach([&](const View& view) {
    admit(view.record, contents);
    if (detail == Detail::Events || events.empty()) {
      events.push_back(view.toEvent());
    }
  });
  require(
      !events.empty() && events.front().type == RecordType::Scope,
      "slowest scopes");
}

} // namespace

Descriptor openToRead(const std::filesystem::path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) {
    throw FormatError(
        "cannot be read: " + std::generic_category().message(errno));
  }
  return file;
}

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
  auto header = source.peek<Header>(0, 1)[0];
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
  if (header.membership.world_size != 0) {
    header.identity.rank = header.membership.rank;
    header.identity.world_size = header.membership.world_size;
  }
  return header;
}

Contents readContents(const Descriptor& file, Detail detail) {
  Copy copy(file);
  const Header& header = copy.header;
  // Read anew: the first copy may have caught stop_ns but not the checksum.
  require(
      header.stop_ns == 0 ||
          readHeader(file).contents_checksum == copy.checksum,
      "checksum");
  Contents contents{
      .header = header,
      .paths = std::move(copy.paths),
      .first_ns = header.identity.start_ns,
      .last_ns = std::max(header.identity.start_ns, header.stop_ns)};
  addStatistics(copy.cells, copy.octaves, contents.paths);
  addEvents(copy, detail, contents);
  for (const Chunk& kept : copy.kept) {
    addKept(kept, detail, contents);
  }
  return contents;
}

std::vector<Event>
readEventsDuring(const Descriptor& file, uint64_t start_ns, uint64_t end_ns) {
  Source source(file);
  std::vector<Event> events;
  for (const Chunk& block : readBlocks(source, start_ns)) {
    block.forEach([&](const View& view) {
      if (view.record.end_ns >= start_ns && view.record.start_ns <= end_ns) {
        events.push_back(view.toEvent());
      }
    });
  }
  return events;
}

uint64_t readChecksum(const Descriptor& file) {
  return Copy(file).checksum;
}

} // namespace recscope::recording
