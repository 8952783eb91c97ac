#include "recording/read/file_copy.h"

namespace recscope::recording {
namespace {

std::vector<OpenSlot> readOpen(SectionReader& sections, size_t count) {
  // A live job may reuse a slot at any time. The second copy of a slot is whole
  // if the first and the third have the same start.
  const auto before = sections.peek<OpenSlot>(SectionKind::OpenScopes, count);
  const auto slots = sections.read<OpenSlot>(SectionKind::OpenScopes, count);
  const auto after = sections.peek<OpenSlot>(SectionKind::OpenScopes, count);
  std::vector<OpenSlot> open;
  for (size_t i = 0; i < slots.size(); ++i) {
    const uint64_t start_ns = slots[i].record.start_ns;
    if (start_ns != 0 && start_ns == before[i].record.start_ns &&
        start_ns == after[i].record.start_ns) {
      open.push_back(slots[i]);
    }
  }
  return open;
}

void sumCounters(SectionReader& sections, const Header& header) {
  const auto sum = [&](const auto& field) {
    sections.sum(SectionKind::Header, std::span(&field, 1));
  };
  sum(header.losses);
  if (header.identity.version >= 2) {
    sum(header.membership);
  }
  if (header.identity.version >= 3) {
    sum(header.role);
    sum(header.attempt);
    sum(header.first_ns);
  }
}

uint64_t checksumIn(const Header& header, SectionKind kind) {
  if (kind == SectionKind::Header) {
    return header.contents_checksum;
  }
  const Section* section = findSection(header, kind);
  requireIntact(section != nullptr, "sections");
  return header.checksums[section - header.sections.data()];
}

Kept::Head peekKeptHead(const SectionReader& sections, size_t number) {
  return sections.peek<Kept::Head>(
      SectionKind::Kept, 1, number * sizeof(Kept))[0];
}

} // namespace

void SectionReader::verify(const Header& stopped) const {
  for (size_t kind = 0; kind < kKinds; ++kind) {
    if (const auto& sum = sums_[kind]) {
      requireIntact(
          sum->value() == checksumIn(stopped, static_cast<SectionKind>(kind)),
          "checksum");
    }
  }
}

EventIndex::EventIndex(SectionReader& sections, uint32_t num_kept) {
  const auto headers =
      sections.read<BlockHeader>(SectionKind::BlockHeaders, kNumBlocks);
  for (uint32_t number = 0; number < kNumBlocks; ++number) {
    const BlockHeader& block = headers[number];
    requireIntact(block.state.bytes <= kBlockBytes, "events");
    if (block.state.bytes != 0) {
      blocks.push_back({number, block.state, block.last_end_ns, block.pid});
    }
  }
  for (uint32_t number = 0; number < num_kept; ++number) {
    kept.push_back(peekKeptHead(sections, number));
    requireIntact(kept.back().bytes <= kKeptBytes, "slowest scopes");
  }
}

std::optional<Chunk> copyBlock(
    SectionReader& sections,
    const EventIndex::Block& block) {
  auto bytes = sections.read<char>(
      SectionKind::Blocks, block.state.bytes, block.number * kBlockBytes);
  const auto now = sections.peek<BlockHeader>(
      SectionKind::BlockHeaders, 1, block.number * sizeof(BlockHeader))[0];
  if (now.state.serial != block.state.serial) {
    return std::nullopt;
  }
  return Chunk{.bytes = std::move(bytes), .pid = now.pid};
}

std::optional<Chunk> copyKept(
    SectionReader& sections,
    const EventIndex& index,
    size_t number,
    size_t limit) {
  const Kept::Head& head = index.kept[number];
  sections.sum(SectionKind::Kept, std::span(&head, 1));
  auto bytes = sections.read<char>(
      SectionKind::Kept,
      std::min<size_t>(head.bytes, limit),
      (number * sizeof(Kept)) + offsetof(Kept, records));
  if (head.serial == 0 ||
      head.serial != peekKeptHead(sections, number).serial) {
    return std::nullopt;
  }
  return Chunk{.bytes = std::move(bytes), .pid = head.pid, .is_kept = true};
}

uint64_t visitChunks(
    SectionReader& sections,
    const EventIndex& index,
    uint64_t since_ns,
    const ChunkVisitor& visit) {
  uint64_t replaced = 0;
  for (const EventIndex::Block& block : index.blocks) {
    if (block.last_end_ns < since_ns) {
      continue;
    }
    if (const auto chunk = copyBlock(sections, block)) {
      visit(*chunk);
    } else {
      replaced += block.state.count;
    }
  }
  for (size_t number = 0; number < index.kept.size(); ++number) {
    if (const auto chunk = copyKept(sections, index, number)) {
      visit(*chunk);
    } else if (index.kept[number].serial != 0) {
      ++replaced;
    }
  }
  return replaced;
}

FileCopy::FileCopy(
    const Source& source,
    const Header& header,
    SectionReader& sections,
    const ChunkVisitor& visit) {
  sumCounters(sections, header);
  if (findSection(header, SectionKind::Pulse) != nullptr) {
    pulse = sections.read<Pulse>(SectionKind::Pulse, 1)[0];
    constexpr auto kOld = SectionKind::StepsOfVersion3;
    has_steps = header.num_steps != 0 ||
        (sections.has(kOld) && sections.peek<uint64_t>(kOld, 1)[0] != 0);
  }
  if (sections.has(SectionKind::Life)) {
    life = sections.read<Life>(SectionKind::Life, 1)[0];
    requireIntact(life.step_name_bytes <= life.step_name.size(), "stages");
  }
  if (constexpr auto kKind = SectionKind::Numbering;
      findSection(header, kKind) != nullptr) {
    const uint64_t count = sections.read<uint64_t>(kKind, 1)[0];
    requireIntact(count <= kMaxRenumberings, "numbering");
    renumberings =
        sections.read<Renumbering>(kKind, count, offsetof(Numbering, entries));
  }
  if (constexpr auto kKind = SectionKind::Collectives;
      findSection(header, kKind) != nullptr) {
    waiting = sections.read<Waiting>(kKind, 1)[0];
    requireIntact(waiting.num_groups <= kMaxGroups, "collectives");
    groups = sections.read<GroupRecord>(
        kKind, waiting.num_groups, offsetof(Collectives, groups));
  }
  if (constexpr auto kKind = SectionKind::MemoryByPath;
      findSection(header, kKind) != nullptr) {
    pressure = sections.read<Pressure>(SectionKind::Pressure, 1)[0];
    memory = sections.read<MemoryByPath::Head>(kKind, 1)[0];
    requireIntact(memory.num_paths <= kMaxPathsWithMemory, "memory");
    path_memory = sections.read<PathMemory>(
        kKind, memory.num_paths, offsetof(MemoryByPath, paths));
  }
  open = readOpen(sections, header.num_open_slots);
  // The counts are read before the histograms, so that the histograms of a live
  // job hold at least the calls that were counted.
  cells = sections.read<Cell>(SectionKind::Cells, header.num_cells);
  octaves = sections.read<Octave>(
      SectionKind::Octaves, readHeader(source).num_octaves);
  index = EventIndex(sections, header.identity.num_kept);
  if (visit) {
    visitChunks(sections, index, 0, visit);
  }
  // The paths are read after the rest, so that they include all that it refers
  // to.
  paths = sections.read<PathEntry>(
      SectionKind::Paths, readHeader(source).num_paths);
  if (findSection(header, SectionKind::ModuleClasses) != nullptr) {
    module_classes =
        sections.read<ModuleClass>(SectionKind::ModuleClasses, paths.size());
  }
  // The text is read after the paths, so that it has all of their names.
  text = sections.read<char>(SectionKind::Text, readHeader(source).text_bytes);
}

} // namespace recscope::recording
