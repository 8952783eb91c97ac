#include "recording/write/collectives.h"

#include <algorithm>

namespace recscope::recording {

GroupRecord* CollectiveWriter::join(const Group& group) {
  const auto known =
      std::span(section_.groups).first(section_.waiting.num_groups);
  if (const auto found = std::ranges::find(known, group.id, &GroupRecord::id);
      found != known.end()) {
    return &*found;
  }
  if (known.size() == kMaxGroups) {
    return nullptr;
  }
  GroupRecord& record = section_.groups[known.size()];
  record = {.id = group.id, .size = group.size};
  publish(section_.waiting.num_groups, known.size() + 1);
  return &record;
}

void CollectiveWriter::launch(
    const Group& group,
    std::string_view name,
    uint64_t now_ns,
    uint64_t waited_ns) {
  GroupRecord* record = join(group);
  if (record == nullptr) {
    store_.count(Loss::CollectivesDropped);
    return;
  }
  if (first_ns_ == 0) {
    first_ns_ = now_ns;
    first_waited_ns_ = waited_ns;
  }
  publish(record->latest_ns, now_ns);
  publish(record->is_latest_a_message, name.empty() ? 1 : 0);
  if (name.empty()) {
    publish(record->messages, record->messages + 1);
    return;
  }
  auto& text = record->latest_collective;
  text = {};
  name.copy(text.data(), text.size());
  publish(record->collectives, record->collectives + 1);

  const uint64_t index = section_.waiting.num_launches;
  Launch& launch = section_.launches[index % kMaxLaunches];
  retract(launch.number, 0);
  launch.group = group.id;
  launch.ns = now_ns;
  launch.waited_ns = waited_ns;
  publish(launch.number, record->collectives);
  publish(section_.waiting.num_launches, index + 1);
}

void CollectiveWriter::endWait(uint64_t now_ns, uint64_t waited_ns) {
  if (first_ns_ != 0 && now_ns > first_ns_) {
    publish(section_.waiting.span_ns, now_ns - first_ns_);
    publish(section_.waiting.waited_ns, waited_ns - first_waited_ns_);
  }
}

void CollectiveWriter::showStretch(
    uint64_t since_ns,
    uint64_t until_ns,
    bool has_failed) {
  publish(section_.waiting.has_failed, has_failed ? 1 : 0);
  publish(section_.waiting.since_ns, since_ns);
  publish(section_.waiting.until_ns, until_ns);
}

} // namespace recscope::recording
