#include "recording/read/process.h"

#include "recording/format/clock.h"
#include "recording/live/origin.h"
#include "recording/read/file_reader.h"

namespace recscope::recording {
namespace {

// Adds the kept events that the rings no longer hold, and sorts by start.
void mergeKept(Events& all) {
  auto& events = all.finished;
  for (const auto& kept : all.kept) {
    events.insert(events.end(), kept.begin(), kept.end());
  }
  const auto key = [](const Event& event) {
    return std::tie(
        event.start_ns, event.tid, event.path, event.type, event.task);
  };
  // Of those that start together the longest comes first, so that the copy that
  // stays of a backward record is the one that has grown since it was kept.
  std::ranges::sort(events, [&](const Event& a, const Event& b) {
    return std::tuple(a.start_ns, b.end_ns, key(a)) <
        std::tuple(b.start_ns, a.end_ns, key(b));
  });
  if (!all.kept.empty()) {
    const auto is_same = [&](const Event& a, const Event& b) {
      return a.type == RecordType::Backward ? key(a) == key(b) : a == b;
    };
    events.erase(std::ranges::unique(events, is_same).begin(), events.end());
  }
}

// A process on another host counts as gone once its file is this old. A live
// one writes every few seconds, and hosts' clocks differ a little.
constexpr int64_t kLongestSilenceNs = 30'000'000'000;

} // namespace

Process::Process(const Entry& entry)
    : file(entry.file), segment_(entry.segment) {
  if (segment_) {
    // This is asked before the reading, so that a process that stops in good
    // order meanwhile is not taken for killed.
    state = segment_->hasEnded() ? State::Gone : State::Running;
    contents = readContents(Source(*segment_));
    if (state == State::Running && contents.header.stop_ns == 0) {
      contents.last_ns = std::max(contents.last_ns, monotonicNs());
    }
  } else {
    const Descriptor descriptor = openToRead(file);
    contents = readContents(Source(descriptor));
    held_.emplace(file, descriptor);
    inferStateFromFile();
  }
  if (contents.header.stop_ns != 0) {
    state = State::Stopped;
  }
}

void Process::inferStateFromFile() {
  const Header& header = contents.header;
  if (header.stop_ns != 0 ||
      (identity().version >= 4 && header.copied_ns == 0)) {
    return;
  }
  const auto age_ns = static_cast<int64_t>(
      monotonicNs() + epochNs() - contents.unixNs(contents.last_ns));
  const bool is_alive = header.origin.machine == thisMachine()
      ? isAlive(identity().pid, header.origin.start_ticks)
      : age_ns > -kLongestSilenceNs && age_ns < kLongestSilenceNs;
  state = is_alive ? State::Running : State::Gone;
  if (is_alive || header.copied_ns != 0) {
    behind_ns = std::max<int64_t>(age_ns, 0);
  }
}

Events Process::events(const OnProblem& on_problem, Period period) const {
  Events events;
  try {
    events = withSource([&](const Source& source) {
      return readEvents(source, contents, period);
    });
  } catch (const FormatError& error) {
    on_problem(file.string() + " " + error.what());
    events.open = contents.open;
  }
  if (events.replaced != 0) {
    on_problem(
        file.string() + " has had " + std::to_string(events.replaced) +
        " of its events overwritten since it was loaded");
  }
  mergeKept(events);
  return events;
}

std::optional<Event> Process::latest(const OnProblem& on_problem) const {
  try {
    return withSource(
        [&](const Source& source) { return readLatest(source, contents); });
  } catch (const FormatError& error) {
    on_problem(file.string() + " " + error.what());
    return std::nullopt;
  }
}

} // namespace recscope::recording
