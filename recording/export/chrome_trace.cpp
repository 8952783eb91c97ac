#include "recording/export/chrome_trace.h"

#include <algorithm>
#include <ranges>

#include "recording/export/tracks.h"

namespace recscope::recording {
namespace {

using Quoted = JsonStream::Quoted;
using Microseconds = JsonStream::Microseconds;

// The ids that the trace makes up are above any process or thread id of Linux.
constexpr uint32_t kFirstMadeUpId = 1U << 23U;

// Where an event was drawn.
struct Slice {
  uint64_t start_ns;
  uint64_t end_ns;
  uint32_t pid;
  uint32_t tid;
};

// The categories are Kineto's, which is what other tools look for.
std::string_view categoryOf(const Event& event, const Path& path) {
  switch (event.type) {
    case RecordType::Scope:
      return path.kind == PathKind::Operator ? "cpu_op" : "user_annotation";
    case RecordType::Backward:
      return "backward";
    case RecordType::Kernel:
      return "kernel";
    case RecordType::Copy:
      return "gpu_memcpy";
    case RecordType::Memset:
      return "gpu_memset";
  }
  return {};
}

// Holistic Trace Analysis recognizes a launch by these names, so they are used
// even if the job made another call, such as one of the driver's.
std::string_view launchOf(RecordType work) {
  if (work == RecordType::Kernel) {
    return "cudaLaunchKernel";
  }
  return work == RecordType::Copy ? "cudaMemcpyAsync" : "cudaMemsetAsync";
}

std::string titleOf(uint32_t pid, uint32_t tid) {
  return tid == pid ? "main thread" : "thread " + std::to_string(tid);
}

std::string titleOf(const Event& event) {
  if (event.type >= RecordType::Kernel) {
    return "GPU " + std::to_string(event.task) + " stream " +
        std::to_string(event.tid);
  }
  return titleOf(event.pid, event.tid) +
      (event.type == RecordType::Backward ? ", backward" : "");
}

// Returns the events by their start. An open one comes before a finished one
// that began in the same instant.
std::vector<const Event*> eventsOf(const Events& all, bool kept_only) {
  const auto is_wanted = [&](const Event& event) {
    return !kept_only || std::ranges::any_of(all.kept, [&](const auto& kept) {
      const Event& step = kept[0];
      const uint64_t end_ns = event.end_ns != 0 ? event.end_ns : UINT64_MAX;
      // On the kept scope's own thread, only the scopes around it outlast it,
      // and they are left out.
      return event.pid == step.pid && end_ns >= step.start_ns &&
          event.start_ns <= step.end_ns &&
          (end_ns <= step.end_ns || event.tid != step.tid);
    });
  };
  std::vector<const Event*> events;
  for (const auto* list : {&all.open, &all.finished}) {
    const auto before = std::ssize(events);
    for (const Event& event : *list | std::views::filter(is_wanted)) {
      events.push_back(&event);
    }
    std::ranges::inplace_merge(
        events, events.begin() + before, {}, &Event::start_ns);
  }
  return events;
}

class TraceWriter {
 public:
  TraceWriter(JsonStream& out, int64_t base_ns)
      : out_(out), base_ns_(base_ns) {}

  void add(const Process& process, const Events& all, bool kept_only) {
    process_ = &process;
    contents_ = &process.contents;
    pids_.clear();
    threads_.clear();
    scopes_.clear();
    launch_tracks_.clear();
    launches_.clear();
    const auto events = eventsOf(all, kept_only);
    has_links_ = std::ranges::any_of(events, [](const Event* event) {
      return event->type == RecordType::Backward;
    });
    for (const Event* event : events) {
      add(*event);
    }
  }

 private:
  struct Thread {
    Tracks tracks;
    std::vector<uint32_t> ids;
  };

  void add(const Event& event) {
    const Path& path = contents_->paths[event.path];
    const Slice slice = place(event);
    begin("X", slice.pid, slice.tid)
        << R"(,"cat":")" << categoryOf(event, path) << R"(","name":)"
        << Quoted{contents_->nameOf(event)} << R"(,"ts":)"
        << timeOf(slice.start_ns) << R"(,"dur":)"
        << Microseconds{slice.end_ns - slice.start_ns} << R"(,"args":{)";
    if (event.args) {
      out_ << R"("args":)" << Quoted{*event.args};
    }
    if (event.end_ns == 0) {
      out_ << (event.args ? "," : "") << R"("open":true)";
    }
    if (event.type >= RecordType::Kernel) {
      out_ << R"("device":)" << event.task << R"(,"stream":)" << event.tid
           << R"(,"correlation":)" << event.link.correlation << R"(,"scope":)"
           << Quoted{contents_->paths[path.parent].name};
      addSize(event);
    }
    out_ << "}}";

    if (event.type >= RecordType::Kernel) {
      addLaunch(event, slice);
    } else if (event.type == RecordType::Backward) {
      drawArrowTo(event, slice);
    } else if (has_links_) {
      scopes_[{event.pid, event.tid, event.path}].push_back(slice);
    }
  }

  void addSize(const Event& work) {
    // A damaged file can hold any number.
    constexpr float kMostBytes = 0x1p50;
    if (const float size = work.link.bytes; size >= 1 && size < kMostBytes) {
      const auto bytes = static_cast<uint64_t>(size);
      const uint64_t ns = std::max<uint64_t>(work.end_ns - work.start_ns, 1);
      // Bytes per nanosecond are GB/s. The factor of 1000 is there because
      // Microseconds prints a thousandth of its number.
      out_ << R"(,"bytes":)" << bytes
           << R"json(,"memory bandwidth (GB/s)":)json"
           << Microseconds{1000 * bytes / ns};
    }
  }

  // Draws an arrow to backward work from the forward scope that caused it, if
  // that scope is still in the rings.
  void drawArrowTo(const Event& event, const Slice& slice) {
    const auto found = scopes_.find({event.pid, event.link.tid, event.path});
    if (found == scopes_.end()) {
      return;
    }
    const auto& slices = found->second;
    const auto after =
        std::ranges::upper_bound(slices, event.link.ns, {}, &Slice::start_ns);
    if (after == slices.begin() || std::prev(after)->end_ns < event.link.ns) {
      return;
    }
    drawArrow("fwdbwd", *std::prev(after), slice);
  }

  // Launches get a track beside their thread's, since CUPTI's clock is not
  // quite ours and a launch might seem to stick out of its scope.
  void addLaunch(const Event& work, const Slice& slice) {
    const Link& link = work.link;
    if (link.tid == 0 || link.ns < contents_->first_ns) {
      return;
    }
    const auto [track, is_new] =
        launch_tracks_.try_emplace({work.pid, link.tid});
    if (is_new) {
      track->second = next_id_++;
      name(
          "thread_name",
          slice.pid,
          track->second,
          titleOf(work.pid, link.tid) + ", launches");
    }
    const Slice launch{
        link.ns, link.ns + link.duration_ns, slice.pid, track->second};
    // The kernels of a CUDA graph share one launch, which is drawn only once.
    if (launches_.insert({work.pid, link.correlation}).second) {
      begin("X", launch.pid, launch.tid)
          << R"(,"cat":"cuda_runtime","name":)" << Quoted{launchOf(work.type)}
          << R"(,"ts":)" << timeOf(link.ns) << R"(,"dur":)"
          << Microseconds{link.duration_ns} << R"(,"args":{"correlation":)"
          << link.correlation << "}}";
    }
    drawArrow("ac2g", launch, slice);
  }

  void drawArrow(std::string_view kind, const Slice& from, const Slice& to) {
    ++arrows_;
    for (const Slice* end : {&from, &to}) {
      begin(end == &from ? "s" : "f", end->pid, end->tid)
          << R"(,"cat":)" << Quoted{kind} << R"(,"name":)" << Quoted{kind}
          << R"(,"bp":"e","id":)" << arrows_ << R"(,"ts":)"
          << timeOf(end->start_ns) << "}";
    }
  }

  Slice place(const Event& event) {
    Slice slice{
        .start_ns = event.start_ns,
        .end_ns = event.end_ns != 0 ? event.end_ns : contents_->last_ns,
        .pid = pidOf(event.pid)};
    const bool is_gpu = event.type >= RecordType::Kernel;
    Thread& thread = threads_[{
        event.pid,
        std::min(event.type, RecordType::Kernel),
        is_gpu ? event.task : 0,
        event.tid}];
    const size_t track =
        thread.tracks.place(event, slice.end_ns, contents_->paths);
    if (track == thread.ids.size()) {
      const bool is_own = track == 0 && event.type == RecordType::Scope;
      // Viewers take the thread whose id is its process's for the main one.
      const uint32_t own = event.tid == event.pid ? slice.pid : event.tid;
      thread.ids.push_back(
          is_own && (own == slice.pid || taken_.insert(own).second)
              ? own
              : next_id_++);
      const std::string suffix =
          track == 0 ? "" : " (" + std::to_string(track + 1) + ")";
      name(
          "thread_name", slice.pid, thread.ids.back(), titleOf(event) + suffix);
    }
    slice.tid = thread.ids[track];
    return slice;
  }

  // Returns the id that a process has in the trace. That is its pid, unless a
  // process on another host or at another time has had the same.
  uint32_t pidOf(uint32_t pid) {
    const auto [entry, is_new] = pids_.try_emplace(pid);
    if (is_new) {
      entry->second = taken_.insert(pid).second ? pid : next_id_++;
      const int32_t rank = process_->identity().rank;
      std::string title = rank < 0 ? "" : "rank " + std::to_string(rank);
      if (process_->isWorker() || rank < 0) {
        title += rank < 0 ? "" : " ";
        title += process_->isWorker() ? "worker" : "main";
      }
      name(
          "process_name",
          entry->second,
          entry->second,
          title + " (" + std::string(process_->host()) + ", pid " +
              std::to_string(pid) + ")");
    }
    return entry->second;
  }

  void name(
      std::string_view what,
      uint32_t pid,
      uint32_t tid,
      std::string_view text) {
    begin("M", pid, tid) << R"(,"ts":0,"name":)" << Quoted{what}
                         << R"(,"args":{"name":)" << Quoted{text} << "}}";
  }

  JsonStream& begin(std::string_view phase, uint32_t pid, uint32_t tid) {
    out_.flushIfFull();
    return out_ << std::exchange(separator_, ",\n") << R"({"ph":")" << phase
                << R"(","pid":)" << pid << R"(,"tid":)" << tid;
  }

  Microseconds timeOf(uint64_t ns) const {
    return {static_cast<uint64_t>(contents_->unixNs(ns)) - base_ns_};
  }

  JsonStream& out_;
  int64_t base_ns_;
  std::string_view separator_ = "\n";
  std::set<uint32_t> taken_;
  uint32_t next_id_ = kFirstMadeUpId;
  uint64_t arrows_ = 0;

  // The rest describes the file that is being written out. One file may hold
  // the events of several workers in turn.
  const Process* process_ = nullptr;
  const Contents* contents_ = nullptr;
  bool has_links_ = false;
  std::map<uint32_t, uint32_t> pids_;
  std::map<std::tuple<uint32_t, RecordType, uint32_t, uint32_t>, Thread>
      threads_;
  std::map<std::tuple<uint32_t, uint32_t, PathId>, std::vector<Slice>> scopes_;
  std::map<std::pair<uint32_t, uint32_t>, uint32_t> launch_tracks_;
  std::set<std::pair<uint32_t, uint32_t>> launches_;
};

} // namespace

void writeChromeTrace(
    const Run& run,
    const TraceOptions& options,
    const JsonStream::Write& write,
    const OnProblem& on_problem) {
  // Times count from a base, since microseconds since 1970 are too large for a
  // double to hold to the nanosecond. It is that of the whole run, so that the
  // traces of its ranks line up.
  int64_t base_ns = std::numeric_limits<int64_t>::max();
  std::vector<const Process*> chosen;
  for (const Process& process : run.processes()) {
    base_ns =
        std::min(base_ns, process.contents.unixNs(process.contents.first_ns));
    const int32_t rank = process.identity().rank;
    if (options.rank.value_or(rank) == rank) {
      chosen.push_back(&process);
    }
  }
  JsonStream out(write);
  out << R"({"displayTimeUnit":"ms","baseTimeNanoseconds":)" << base_ns;
  if (!chosen.empty() &&
      chosen.front()->identity().rank == chosen.back()->identity().rank) {
    // Holistic Trace Analysis looks for the rank with a space before it.
    const Identity& identity = chosen.front()->identity();
    out << R"(,"distributedInfo": {"rank": )" << std::max(identity.rank, 0)
        << R"(, "world_size": )" << std::max(identity.world_size, 1U) << "}";
  }
  out << ",\n" << R"("traceEvents":[)";
  TraceWriter writer(out, base_ns);
  for (const Process* process : chosen) {
    if (!options.is_slowest_only || !process->contents.kept.empty()) {
      writer.add(
          *process, process->events(on_problem), options.is_slowest_only);
    }
  }
  out << "\n]}\n";
  out.flush();
}

} // namespace recscope::recording
