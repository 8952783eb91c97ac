#include "recording/read/process.h"

#include <sys/file.h>

#include "recording/format/clock.h"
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
  // Longest first. A backward record may have grown since it was kept.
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

bool isLocked(const Descriptor& file) {
  const bool is_free = flock(file.get(), LOCK_SH | LOCK_NB) == 0;
  if (is_free) {
    flock(file.get(), LOCK_UN);
  }
  return !is_free && errno == EWOULDBLOCK;
}

// The present, by the clock of a process that may be on another host.
uint64_t nowFor(const Identity& identity) {
  decltype(Identity::host) host{};
  gethostname(host.data(), host.size() - 1);
  const uint64_t offset = host == identity.host
      ? 0
      : epochNs() - static_cast<uint64_t>(identity.epoch_ns);
  return monotonicNs() + offset;
}

} // namespace

Process::Process(const std::filesystem::path& path)
    : Process(path, openToRead(path)) {}

Process::Process(
    const std::filesystem::path& path,
    const Descriptor& descriptor)
    : file(path),
      state(isLocked(descriptor) ? State::Running : State::Gone),
      contents(readContents(Source(descriptor))),
      held_(path, descriptor) {
  if (contents.header.stop_ns != 0) {
    state = State::Stopped;
  } else if (state == State::Running) {
    contents.last_ns = std::max(contents.last_ns, nowFor(identity()));
  }
}

Events Process::events(const OnProblem& on_problem, Period period) const {
  Events events;
  try {
    events = readEvents(Source(held_), contents, period);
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
    return readLatest(Source(held_), contents);
  } catch (const FormatError& error) {
    on_problem(file.string() + " " + error.what());
    return std::nullopt;
  }
}

} // namespace recscope::recording
