#include "observers/gpu/gpu_matcher.h"

#include <c10/util/Type.h>

#include "recording/format/names.h"
#include "recording/write/writer.h"

namespace recscope::observers {

using recording::Loss;

GpuMatcher::GpuMatcher(recording::Writer& writer, uint8_t collection)
    : store_(writer.store()),
      paths_(writer.paths()),
      lane_(writer),
      collection_(collection),
      launches_(kLaunches) {}

void GpuMatcher::onBuffer() {
  clock_.update();
  now_ns_ = recording::monotonicNs();
}

GpuMatcher::Launch& GpuMatcher::claim(uint32_t correlation) {
  latest_correlation_ = correlation;
  if (correlation % (kLaunches / 64) == 0) {
    writeDue();
  }
  Launch& launch = launches_[correlation % kLaunches];
  if (launch.correlation != correlation) {
    launch = {.correlation = correlation};
  }
  return launch;
}

GpuMatcher::Launch GpuMatcher::find(uint32_t correlation) const {
  const Launch& launch = launches_[correlation % kLaunches];
  return launch.correlation == correlation ? launch : Launch();
}

void GpuMatcher::onCall(uint32_t correlation, uint64_t start, uint64_t end) {
  const auto span = clock_.convert(start, std::max(start, end));
  Launch& launch = claim(correlation);
  // A runtime call may share its id with the driver call inside it. The outer
  // call, which starts first, is kept.
  if (span && (launch.start_ns == 0 || span->start_ns < launch.start_ns)) {
    launch.start_ns = span->start_ns;
    launch.duration_ns = static_cast<uint32_t>(
        std::min<uint64_t>(span->end_ns - span->start_ns, UINT32_MAX));
  }
}

void GpuMatcher::onExternalId(uint32_t correlation, uint64_t id) {
  const auto mark = std::bit_cast<GpuMark>(id);
  if (mark.collection == collection_ &&
      mark.path < std::atomic_ref(store_.file().header.num_paths).load()) {
    claim(correlation).mark = mark;
  }
}

void GpuMatcher::onWork(const cupti::Work& work, std::string_view name) {
  const auto span = clock_.convert(work.start, work.end);
  if (!span) {
    store_.count(Loss::GpuRecordsUntimed);
    return;
  }
  cupti::Work timed = work;
  timed.start = span->start_ns;
  timed.end = span->end_ns;
  const Launch launch = find(work.correlation);
  if (launch.start_ns != 0 && launch.mark.collection != 0) {
    write(timed, readable(name));
    return;
  }
  waiting_.push_back({timed, readable(name), now_ns_});
  if (waiting_.size() > kMaxWaiting) {
    writeDue();
  }
}

void GpuMatcher::onBufferEnd(uint64_t dropped) {
  store_.count(Loss::GpuRecordsDropped, dropped);
  writeDue();
}

bool GpuMatcher::isDue(const Waiting& waiting) const {
  // A call that is made outside any scope has no mark. Only a timeout tells
  // that from a mark that has yet to arrive.
  constexpr uint64_t kMarkWaitNs = 2'000'000'000;
  const Launch launch = find(waiting.work.correlation);
  const auto age =
      static_cast<int32_t>(latest_correlation_ - waiting.work.correlation);
  return waiting_.size() > kMaxWaiting ||
      std::cmp_greater(age, kLaunches / 2) ||
      (launch.start_ns != 0 &&
       (launch.mark.collection != 0 ||
        now_ns_ - waiting.since_ns > kMarkWaitNs));
}

void GpuMatcher::writeDue() {
  for (; !waiting_.empty() && isDue(waiting_.front()); waiting_.pop_front()) {
    write(waiting_.front().work, waiting_.front().name);
  }
}

void GpuMatcher::finish() {
  for (const Waiting& waiting : std::exchange(waiting_, {})) {
    write(waiting.work, waiting.name);
  }
}

const std::string& GpuMatcher::readable(std::string_view name) {
  if (const auto known = names_.find(name); known != names_.end()) {
    return known->second;
  }
  if (names_.size() == kMaxNames) {
    names_.clear();
  }
  std::string text(name);
  // Only mangled names are demangled, or "f" would come out as "float".
  if (text.starts_with("_Z")) {
    text = c10::demangle(text.c_str());
  }
  if (text.size() > recording::kMaxNameBytes) {
    constexpr std::string_view kCut = "...";
    text.resize(
        recording::cutAtCharacter(text, recording::kMaxNameBytes - kCut.size())
            .size());
    text += kCut;
  }
  return names_.emplace(name, std::move(text)).first->second;
}

void GpuMatcher::write(const cupti::Work& work, std::string_view name) {
  const Launch launch = find(work.correlation);
  if (launch.start_ns == 0 && launch.mark.collection == 0) {
    store_.count(Loss::GpuRecordsUnmatched);
  }
  // A collective's kernel mostly waits for other ranks, so it is not charged to
  // the layer that launched it.
  const recording::PathId scope = recording::isCollectiveKernel(name)
      ? paths_.intern(
            recording::kRootPath, "(communication)", recording::PathKind::Scope)
      : launch.mark.path;
  lane_.addKernel(
      scope,
      name,
      launch.mark.is_backward != 0 ? recording::PathKind::BackwardKernel
                                   : recording::PathKind::Kernel,
      {.start_ns = work.start,
       .end_ns = work.end,
       .tid = work.stream,
       .task = work.device,
       .type = work.type},
      {.ns = launch.start_ns,
       .tid = launch.mark.tid,
       .correlation = work.correlation,
       .duration_ns = launch.duration_ns,
       .bytes = static_cast<float>(work.bytes)});
}

} // namespace recscope::observers
