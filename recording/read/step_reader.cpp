#include "recording/read/step_reader.h"

#include <cstring>

#include "recording/read/steps_of_version_3.h"

namespace recscope::recording {
namespace {

bool hasDevicePhases(const StepRecord& record) {
  return record.figures[Series::DeviceSteps] != 0;
}

bool hasDevicePhases(const version3::StepRecord& record) {
  return record.has_device_phases != 0;
}

// Visits the ring a few places at a time, so that copying it takes little
// memory. A record that a live job replaced meanwhile has another number in a
// second copy, and is passed on as an empty place.
template <typename AnyRecord, typename Visit>
void visitRing(
    SectionReader& sections,
    SectionKind kind,
    size_t count,
    const Visit& visit) {
  constexpr size_t kAtOnce = kMaxExtentBytes / sizeof(AnyRecord);
  for (size_t first = 0; first < count; first += kAtOnce) {
    const size_t size = std::min(kAtOnce, count - first);
    const size_t at = first * sizeof(AnyRecord);
    auto records = sections.read<AnyRecord>(kind, size, at);
    const auto after = sections.peek<AnyRecord>(kind, size, at);
    for (size_t i = 0; i < size; ++i) {
      if (records[i].number == 0 || records[i].number != after[i].number) {
        records[i] = {};
      } else if (hasDevicePhases(records[i])) {
        // Device phases that the first copy has are complete in the second.
        records[i] = after[i];
      }
    }
    visit(first, records);
  }
}

// `read(at)` returns the window at the offset `at` of the section.
template <typename AnyWindow, typename Read>
size_t visitHistory(
    SectionReader& sections,
    SectionKind kind,
    Read read,
    const WindowVisitor& visit) {
  using Layout = HistoryOf<AnyWindow>;
  constexpr size_t kPlaces = std::tuple_size_v<decltype(Layout::open)>;
  const auto peekState = [&] {
    return sections.peek<HistoryState>(kind, 1)[0];
  };
  // Only a live file takes more than one try, and it has no checksum.
  for (int tries = 0; tries < 1000; ++tries) {
    const auto state = sections.read<HistoryState>(kind, 1)[0];
    requireIntact(state.num_closed <= kMaxWindows, "history");
    const Window open = read(
        offsetof(Layout, open) + (state.writes % kPlaces * sizeof(AnyWindow)));
    if (peekState().writes - state.writes >= kPlaces - 1) {
      continue;
    }
    const size_t half = offsetof(Layout, halves) +
        (state.merges % 2U * sizeof(Layout::halves[0]));
    size_t count = 0;
    for (; count < state.num_closed; ++count) {
      visit(count, read(half + (count * sizeof(AnyWindow))));
    }
    if (peekState().merges == state.merges) {
      if (open.num_groups != 0) {
        visit(count++, open);
      }
      return count;
    }
  }
  throw FormatError("changes too fast for its history to be read");
}

template <typename Old>
auto upgradeAll(const std::vector<Old>& items) {
  std::vector<decltype(items[0].upgraded())> upgraded;
  upgraded.reserve(items.size());
  for (const Old& item : items) {
    upgraded.push_back(item.upgraded());
  }
  return upgraded;
}

// Reads only the groups that are in use. Touching the others in a live segment
// would make the system allocate their pages.
Window readWindow(const SectionReader& sections, size_t at) {
  Window window{};
  constexpr auto kKind = SectionKind::History;
  constexpr size_t kHeadBytes = offsetof(Window, places);
  std::memcpy(
      static_cast<void*>(&window),
      sections.peek<char>(kKind, kHeadBytes, at).data(),
      kHeadBytes);
  requireIntact(window.num_groups <= kMaxGroupsInWindow, "history");
  std::ranges::copy(
      sections.peek<StepGroup>(kKind, window.num_groups, at + kHeadBytes),
      window.places.begin());
  return window;
}

// Reads the first `count` places of the ring, and returns the oldest step
// first.
std::vector<StepRecord> readRecent(SectionReader& sections, size_t count) {
  std::vector<StepRecord> steps;
  steps.reserve(count);
  visitRecent(sections, count, [&](size_t /*first*/, auto records) {
    std::ranges::copy_if(
        records, std::back_inserter(steps), [](const StepRecord& record) {
          return record.number != 0;
        });
  });
  // The ring is in order from its oldest step, unless a live job has overtaken
  // the copying.
  std::ranges::rotate(
      steps, std::ranges::min_element(steps, {}, &StepRecord::number));
  if (!std::ranges::is_sorted(steps, {}, &StepRecord::number)) {
    std::ranges::sort(steps, {}, &StepRecord::number);
  }
  return steps;
}

std::vector<Window> readWindows(SectionReader& sections) {
  std::vector<Window> windows;
  windows.reserve(kMaxWindows + 1); // Growing would copy megabytes.
  const size_t count =
      visitWindows(sections, [&](size_t index, const Window& window) {
        windows.resize(index);
        windows.push_back(window);
      });
  windows.resize(count);
  return windows;
}

} // namespace

void visitRecent(
    SectionReader& sections,
    size_t count,
    const RecentVisitor& visit) {
  if (sections.has(SectionKind::Steps)) {
    visitRing<StepRecord>(sections, SectionKind::Steps, count, visit);
    return;
  }
  visitRing<version3::StepRecord>(
      sections,
      SectionKind::StepsOfVersion3,
      count,
      [&](size_t first, const auto& old) { visit(first, upgradeAll(old)); });
}

size_t visitWindows(SectionReader& sections, const WindowVisitor& visit) {
  if (sections.has(SectionKind::History)) {
    return visitHistory<Window>(
        sections,
        SectionKind::History,
        [&](size_t at) { return readWindow(sections, at); },
        visit);
  }
  constexpr auto kKind = SectionKind::HistoryOfVersion3;
  return visitHistory<version3::Window>(
      sections,
      kKind,
      [&](size_t at) {
        return sections.read<version3::Window>(kKind, 1, at)[0].upgraded();
      },
      visit);
}

std::vector<Note> readNotes(const SectionReader& sections) {
  constexpr auto kKind = SectionKind::Notes;
  const uint64_t count =
      sections.has(kKind) ? sections.peek<uint64_t>(kKind, 1)[0] : 0;
  requireIntact(count <= kMaxNotes, "notes");
  std::vector<Note> whole;
  for (size_t i = 0; i < count; ++i) {
    const size_t at = offsetof(Notes, notes) + (i * sizeof(Note));
    const uint64_t serial = sections.peek<uint64_t>(kKind, 1, at)[0];
    const Note note = sections.peek<Note>(kKind, 1, at)[0];
    if (serial != 0 && serial == sections.peek<uint64_t>(kKind, 1, at)[0]) {
      requireIntact(
          note.key_bytes <= note.bytes && note.bytes <= note.text.size(),
          "notes");
      whole.push_back(note);
    }
  }
  return whole;
}

SampleCopy copySamples(SectionReader& sections) {
  constexpr auto kKind = SectionKind::Samples;
  const auto counts = [&] {
    const auto now = sections.read<Samples::Counts>(kKind, 1)[0];
    requireIntact(
        now.num_frames <= kMaxStackFrames && now.num_cells <= kMaxSampleCells &&
            now.text_bytes <= kStackTextBytes,
        "samples");
    return now;
  };
  // Cells refer to frames, and frames to text. Reading them in that order keeps
  // every reference valid while a live job adds more.
  SampleCopy copy;
  copy.cells = sections.read<SampleCell>(
      kKind, counts().num_cells, offsetof(Samples, cells));
  copy.frames = sections.read<StackFrame>(
      kKind, counts().num_frames, offsetof(Samples, frames));
  copy.text =
      sections.read<char>(kKind, counts().text_bytes, offsetof(Samples, text));
  return copy;
}

namespace {

// Returns how many places of the ring are in use. Touching the others in a live
// segment would make the system allocate their pages.
size_t stepsInRing(const Header& header, uint64_t before_version_4) {
  return std::min<uint64_t>(
      header.identity.version < 4 ? before_version_4 : header.num_steps,
      kMaxRecentSteps);
}

// Version 3 did not store the directory that a library is imported from, so
// this looks for the usual names of such directories.
size_t guessRootBytes(std::string_view file) {
  for (const std::string_view part : {"-packages/", "/python3"}) {
    if (const size_t at = file.rfind(part); at != std::string_view::npos) {
      return file.find('/', at + 1) + 1;
    }
  }
  return 0;
}

void readSamples(SectionReader& sections, StepContents& contents) {
  SampleCopy copy = copySamples(sections);
  contents.samples = std::move(copy.cells);
  for (SampleCell& cell : contents.samples) {
    if (cell.key.stage > Stage::Steps && cell.key.stage < Stage::Startup) {
      cell.key.stage = Stage::Steps;
    }
  }
  const auto& frames = copy.frames;
  const auto& text = copy.text;
  const auto textAt = [&](size_t offset, size_t bytes) {
    requireIntact(
        bytes <= kMaxNameBytes && offset + bytes <= text.size(), "samples");
    return std::string(text.data() + offset, bytes);
  };
  for (size_t id = 1; id < frames.size(); ++id) {
    const StackFrame& frame = frames[id];
    requireIntact(frame.parent < id, "samples");
    Frame& copied = contents.frames.emplace_back(
        Frame{
            .parent = frame.parent,
            .file = textAt(frame.file_offset, frame.file_bytes),
            .function = textAt(frame.function_offset, frame.function_bytes),
            .line = frame.line,
            .owner = frame.owner});
    requireIntact(frame.root_bytes <= frame.file_bytes, "samples");
    if (frame.owner == Owner::Library) {
      copied.module = copied.file.substr(
          frame.root_bytes != 0 ? frame.root_bytes
                                : guessRootBytes(copied.file));
    }
  }
}

void check(const StepContents& contents) {
  const auto isValid = [&](FrameId frame, auto phase) {
    return frame < contents.frames.size() &&
        static_cast<size_t>(phase) < kPhaseNames.size();
  };
  for (const SampleCell& cell : contents.samples) {
    requireIntact(
        isValid(cell.key.frame, cell.key.phase) &&
            cell.key.stage <= Stage::DeviceIdle,
        "samples");
  }
  for (const Window& window : contents.windows) {
    requireIntact(window.num_groups != 0, "history");
    for (const StepGroup& group : window.groups()) {
      requireIntact(
          group.steps != 0 &&
              group.slowest_args_bytes <= group.slowest_args.size(),
          "history");
      for (const LineTime& line : group.lines) {
        requireIntact(isValid(line.frame, line.phase), "history");
      }
    }
  }
}

} // namespace

StepContents readSteps(const Source& source) {
  const bool is_stopped = readHeader(source).stop_ns != 0;
  const Header header = readHeader(source);
  SectionReader sections(source, header);
  StepContents contents;
  if (sections.has(SectionKind::Samples)) {
    contents.windows = readWindows(sections);
    contents.recent =
        readRecent(sections, stepsInRing(readHeader(source), kMaxRecentSteps));
    contents.memory = readMemory(sections, header);
    contents.close_ups = readCloseUps(sections);
    contents.notes = readNotes(sections);
    readSamples(sections, contents);
    check(contents);
  }
  if (is_stopped) {
    sections.verify(header);
  }
  return contents;
}

StepContents readStepTimes(const Source& source) {
  const Header header = readHeader(source);
  SectionReader sections(source, header);
  StepContents contents;
  if (!sections.has(SectionKind::Samples)) {
    return contents;
  }
  // In version 3, each step wrote the open window once.
  const size_t count = sections.has(SectionKind::Steps)
      ? header.num_steps
      : sections.peek<HistoryState>(SectionKind::HistoryOfVersion3, 1)[0]
            .writes;
  contents.recent = readRecent(sections, stepsInRing(header, count));
  if (!contents.recent.empty() && contents.recent[0].number != 1) {
    contents.windows = readWindows(sections);
  }
  return contents;
}

std::vector<Launch> readLaunches(const Source& source) {
  constexpr auto kKind = SectionKind::Collectives;
  const Header header = readHeader(source);
  const SectionReader sections(source, header);
  if (findSection(header, kKind) == nullptr) {
    return {};
  }
  const uint64_t count = std::min<uint64_t>(
      sections.peek<Waiting>(kKind, 1)[0].num_launches, kMaxLaunches);
  const auto peek = [&] {
    return sections.peek<Launch>(kKind, count, offsetof(Collectives, launches));
  };
  auto launches = peek();
  const auto after = peek();
  for (size_t i = 0; i < count; ++i) {
    const bool is_whole =
        launches[i].number == after[i].number && launches[i].ns == after[i].ns;
    launches[i].number = is_whole ? launches[i].number : 0;
  }
  std::erase_if(launches, [](const Launch& each) { return each.number == 0; });
  std::ranges::stable_sort(launches, {}, &Launch::ns);
  return launches;
}

StepContents readStacks(const Source& source) {
  const Header header = readHeader(source);
  SectionReader sections(source, header);
  StepContents contents;
  if (findSection(header, SectionKind::Samples) != nullptr) {
    readSamples(sections, contents);
    check(contents);
  }
  return contents;
}

} // namespace recscope::recording
