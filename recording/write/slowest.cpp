#include "recording/write/slowest.h"

#include <algorithm>

#include "recording/format/names.h"
#include "recording/read/file_reader.h"
#include "recording/write/lane.h"

namespace recscope::recording {

Slowest::Slowest(Store& store, std::optional<std::string> name)
    : store_(store), name_(std::move(name)) {}

bool Slowest::wants(std::string_view name) const {
  return name_ && isNamed(name, *name_);
}

void Slowest::offer(const Record& record) {
  std::vector<Event> events;
  try {
    events = readEventsDuring(
        store_.source(),
        {.start_ns = record.start_ns, .end_ns = record.end_ns});
  } catch (const std::exception&) { // A scope's end must not throw.
    store_.count(Loss::KeptScopesIncomplete);
    return;
  }
  // The scope itself comes first. The rest go longest first, so that the events
  // that do not fit are those that matter least.
  const auto is_itself = [&](const Event& event) {
    return event.start_ns == record.start_ns && event.tid == record.tid &&
        event.path == record.path && event.type == RecordType::Scope;
  };
  std::ranges::sort(events, std::greater(), [&](const Event& event) {
    return std::pair(is_itself(event), event.end_ns - event.start_ns);
  });
  // If the scope's own record is missing, it was dropped, and that loss has
  // been counted already.
  if (!events.empty() && is_itself(events.front())) {
    offer(events, /*is_complete=*/store_.overwrittenUntil() < record.start_ns);
  }
}

void Slowest::offer(const std::vector<Event>& events, bool is_complete) {
  const std::scoped_lock lock(mutex_);
  const uint64_t duration_ns = events.front().end_ns - events.front().start_ns;
  auto* fastest = std::ranges::min_element(durations_ns_);
  if (!name_ || duration_ns <= *fastest) {
    return;
  }
  *fastest = duration_ns;
  threshold_ns_.store(
      std::ranges::min(durations_ns_), std::memory_order_relaxed);

  Kept& kept = store_.kept(fastest - durations_ns_.data());
  retract(kept.head.serial, 0);
  uint32_t bytes = 0;
  for (const Event& event : events) {
    const auto [record, text] = encode(event);
    if (bytes + record.size() > kKeptBytes) {
      is_complete = false;
      break;
    }
    writeRecord(&kept.records[bytes], record, text);
    bytes += record.size();
  }
  store_.count(Loss::KeptScopesIncomplete, is_complete ? 0 : 1);
  kept.head.bytes = bytes;
  kept.head.pid = events.front().pid;
  publish(kept.head.serial, ++last_serial_);
}

} // namespace recscope::recording
