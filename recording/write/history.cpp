#include "recording/write/history.h"

namespace recscope::recording {
namespace {

// Copies only the groups in use, so that the pages of the rest stay untouched
// and take no memory.
void copyWindow(const Window& from, Window& to) {
  to.first_step = from.first_step;
  to.start_ns = from.start_ns;
  to.end_ns = from.end_ns;
  to.num_groups = from.num_groups;
  std::ranges::copy(from.groups(), to.places.begin());
}

} // namespace

void HistoryWriter::addRecent(const Step& step) {
  StepRecord& record = file_.steps[num_recent_ % kMaxRecentSteps];
  publish(file_.header.num_steps, num_recent_ + 1);
  retract(record.number, 0);
  record.start_ns = step.start_ns;
  record.figures = step.figures;
  publish(record.number, ++num_recent_);
}

bool HistoryWriter::renumber(uint64_t number) {
  auto& [count, entries] = file_.numbering;
  if (count == entries.size()) {
    return false;
  }
  entries[count] = {.index = num_recent_, .number = number};
  publish(count, count + 1);
  return true;
}

uint64_t HistoryWriter::longestSince(uint64_t index) const {
  const uint64_t oldest =
      num_recent_ - std::min<uint64_t>(num_recent_, kMaxRecentSteps);
  uint64_t longest = 0;
  for (uint64_t i = std::max(index, oldest); i < num_recent_; ++i) {
    longest = std::max(
        longest, file_.steps[i % kMaxRecentSteps].figures.phases.sum());
  }
  return longest;
}

void HistoryWriter::mergeWindows() {
  const auto& from = file_.history.halves[state_.merges % 2];
  ++state_.merges;
  auto& to = file_.history.halves[state_.merges % 2];
  state_.num_closed = 0;
  for (size_t i = 0; i < kMaxWindows; ++i) {
    Window& merged = to[state_.num_closed++];
    copyWindow(from[i], merged);
    if (i >= kUnmergedWindows) {
      const Window& second = from[++i];
      merged.start_ns = std::min(merged.start_ns, second.start_ns);
      merged.end_ns = std::max(merged.end_ns, second.end_ns);
      for (const StepGroup& group : second.groups()) {
        addToWindow(merged, group);
      }
    }
  }
}

uint64_t HistoryWriter::addToWindows(const Step& step) {
  const uint64_t index = num_in_windows_++;
  Figures& recent = file_.steps[index % kMaxRecentSteps].figures;
  recent[Series::BusyNs] = step.figures[Series::BusyNs];
  if (step.figures[Series::DeviceSteps] != 0) {
    recent.device_phases = step.figures.device_phases;
    recent.idle_phases = step.figures.idle_phases;
    recent[Series::ProbedSteps] = step.figures[Series::ProbedSteps];
    publish(recent[Series::DeviceSteps], 1);
  }
  if (open_.num_groups == 0) {
    open_.first_step = index;
    open_.start_ns = open_.end_ns = step.start_ns;
  }
  open_.start_ns = std::min(open_.start_ns, step.start_ns);
  open_.end_ns =
      std::max(open_.end_ns, step.start_ns + step.figures.durationNs());
  addToWindow(open_, groupOf(step, index));

  History& history = file_.history;
  if (open_.steps() == uint64_t{1} << state_.merges) {
    copyWindow(open_, history.halves[state_.merges % 2][state_.num_closed++]);
    open_.num_groups = 0;
    if (state_.num_closed == kMaxWindows) {
      mergeWindows();
    }
  }
  copyWindow(open_, history.open[++state_.writes % history.open.size()]);
  publish(history.state, state_);
  return index;
}

} // namespace recscope::recording
