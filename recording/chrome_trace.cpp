#include "recording/chrome_trace.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace recscope::recording {
namespace {

constexpr size_t kPieceBytes = 1U << 16U;
// Above any thread id of Linux.
constexpr uint32_t kFirstExtraTrack = 1U << 23U;

std::string jsonString(std::string_view text) {
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string json = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20) {
      json += {'\\', 'u', '0', '0', kHex[byte >> 4U], kHex[byte & 0xfU]};
    } else if (c == '"' || c == '\\') {
      json += {'\\', c};
    } else {
      json += c;
    }
  }
  return json + '"';
}

std::string microseconds(uint64_t ns) {
  return std::to_string(ns / 1000) + "." +
      std::to_string(1000 + (ns % 1000)).substr(1);
}

// Viewers nest the events of a track by time, and reject those that overlap
// otherwise. So a thread gets as many tracks as it needs for each event to lie
// directly under its own parent or under nothing.
class Tracks {
 public:
  /// Events come in order of their start. Returns the number of the track.
  size_t
  place(const Event& event, uint64_t end_ns, const std::vector<Path>& paths) {
    const PathId parent = paths[event.path].parent;
    std::optional<size_t> chosen;
    for (size_t i = 0; i < tracks_.size(); ++i) {
      auto& around = tracks_[i];
      while (!around.empty() && around.back().end_ns <= event.start_ns) {
        around.pop_back();
      }
      if (around.empty()) {
        chosen = chosen.value_or(i);
      } else if (
          const Around& top = around.back(); parent != kRootPath &&
          paths[top.path].name == paths[parent].name &&
          top.task == event.task && top.end_ns >= end_ns) {
        chosen = i;
        break;
      }
    }
    const size_t track = chosen.value_or(tracks_.size());
    tracks_.resize(std::max(tracks_.size(), track + 1));
    tracks_[track].push_back({end_ns, event.task, event.path});
    return track;
  }

 private:
  struct Around {
    uint64_t end_ns;
    uint32_t task;
    PathId path;
  };

  std::vector<std::vector<Around>> tracks_;
};

class TraceWriter {
 public:
  TraceWriter(
      const std::function<void(std::string_view)>& write,
      int64_t base_ns)
      : write_(write), base_ns_(base_ns) {
    // Times count from a base, since microseconds since 1970 overtax a double.
    piece_ = R"({"displayTimeUnit":"ms","baseTimeNanoseconds":)" +
        std::to_string(base_ns) + R"(,"traceEvents":[)";
  }

  void add(const Run::Process& process) {
    const Contents& contents = process.contents;
    std::vector<const Event*> events;
    uint64_t last_ns = contents.header.stop_ns;
    for (const auto* list : {&contents.open, &contents.finished}) {
      for (const Event& event : *list) {
        events.push_back(&event);
        last_ns = std::max({last_ns, event.start_ns, event.end_ns});
      }
    }
    std::ranges::stable_sort(events, {}, &Event::start_ns);
    threads_.clear();
    for (const Event* event : events) {
      add(process, *event, event->end_ns != 0 ? event->end_ns : last_ns);
    }
  }

  void finish() {
    write_(piece_ + "\n]}\n");
  }

 private:
  struct Thread {
    Tracks tracks;
    std::vector<uint32_t> track_ids;
  };

  void add(const Run::Process& process, const Event& event, uint64_t end_ns) {
    const Path& path = process.contents.paths[event.path];
    const uint32_t track = trackOf(process, event, end_ns);
    std::string args = event.args ? R"("args":)" + jsonString(*event.args) : "";
    if (event.end_ns == 0) {
      args += (args.empty() ? "" : ",") + std::string(R"("open":true)");
    }
    emit(
        R"("ph":"X","cat":)" +
            jsonString(
                path.kind == PathKind::Operator ? "cpu_op"
                                                : "user_annotation") +
            R"(,"name":)" + jsonString(process.nameOf(event)) + R"(,"ts":)" +
            microseconds(
                static_cast<uint64_t>(process.unixNs(event.start_ns)) -
                base_ns_) +
            R"(,"dur":)" + microseconds(end_ns - event.start_ns),
        event.pid,
        track,
        args);
  }

  uint32_t
  trackOf(const Run::Process& process, const Event& event, uint64_t end_ns) {
    Thread& thread = threads_[{event.pid, event.tid}];
    const size_t number =
        thread.tracks.place(event, end_ns, process.contents.paths);
    if (number == thread.track_ids.size()) {
      const uint32_t id = number == 0 ? event.tid : next_extra_track_++;
      thread.track_ids.push_back(id);
      const std::string extra =
          number == 0 ? "" : " (" + std::to_string(number + 1) + ")";
      name(
          "thread_name",
          event.pid,
          id,
          "thread " + std::to_string(event.tid) + extra);
      const Identity& identity = process.contents.header.identity;
      const std::string rank = identity.rank < 0
          ? ""
          : "rank " + std::to_string(identity.rank) + " ";
      name(
          "process_name",
          event.pid,
          id,
          rank + (identity.is_child != 0 ? "child" : "main"));
    }
    return thread.track_ids[number];
  }

  void name(
      const char* what,
      uint32_t pid,
      uint32_t track,
      const std::string& text) {
    emit(
        R"("ph":"M","name":)" + jsonString(what),
        pid,
        track,
        R"("name":)" + jsonString(text));
  }

  void emit(
      const std::string& fields,
      uint32_t pid,
      uint32_t track,
      const std::string& args) {
    piece_ += std::exchange(separator_, ",\n{") + fields + R"(,"pid":)" +
        std::to_string(pid) + R"(,"tid":)" + std::to_string(track) +
        R"(,"args":{)" + args + "}}";
    if (piece_.size() >= kPieceBytes) {
      write_(piece_);
      piece_.clear();
    }
  }

  const std::function<void(std::string_view)>& write_;
  int64_t base_ns_;
  std::string piece_;
  const char* separator_ = "\n{";
  std::map<std::pair<uint32_t, uint32_t>, Thread> threads_;
  uint32_t next_extra_track_ = kFirstExtraTrack;
};

} // namespace

void writeChromeTrace(
    const Run& run,
    const std::function<void(std::string_view)>& write) {
  int64_t base_ns = std::numeric_limits<int64_t>::max();
  for (const Run::Process& process : run.processes()) {
    const Contents& contents = process.contents;
    base_ns =
        std::min(base_ns, process.unixNs(contents.header.identity.start_ns));
    if (!contents.finished
             .empty()) { // A child may hold an earlier child's events.
      base_ns =
          std::min(base_ns, process.unixNs(contents.finished.front().start_ns));
    }
  }
  TraceWriter writer(write, base_ns);
  for (const Run::Process& process : run.processes()) {
    writer.add(process);
  }
  writer.finish();
}

} // namespace recscope::recording
