#include "recording/publish/captures.h"

#include "recording/format/json_stream.h"
#include "recording/format/posix.h"

namespace recscope::recording {
namespace {

// Returns the file's first line, or an empty string until that line is
// complete.
std::string firstLineOf(const Descriptor& file) {
  std::array<char, 64> text{};
  const bool is_read = file && S_ISREG(file.status().st_mode) &&
      pread(file.get(), text.data(), text.size(), 0) > 0;
  const auto* end = std::ranges::find(text, '\n');
  return is_read && end != text.end() ? std::string(text.cbegin(), end + 1)
                                      : "";
}

void appendAnswer(const Descriptor& file, std::string_view text) {
  while (!text.empty()) {
    const ssize_t bytes = write(file.get(), text.data(), text.size());
    if (bytes <= 0) {
      throwFileError("cannot write a capture", {});
    }
    text.remove_prefix(bytes);
  }
}

template <typename Rows, typename Print>
void printRows(JsonStream& out, const Rows& rows, Print print) {
  out << "[";
  for (std::string_view opening = "["; const auto& row : rows) {
    out << std::exchange(opening, ",[");
    print(row);
    out << "]";
    out.flushIfFull();
  }
  out << "],";
}

void printStep(JsonStream& out, const CapturedStep& step, uint64_t epoch_ns) {
  const CloseUp& of = step.close_up;
  const auto text = [&](TextSpan span) {
    return JsonStream::Quoted{of.textOf(span)};
  };
  out << "[";
  printRows(out, of.lines, [&](const CloseUpLine& row) {
    out << text(row.file) << "," << row.line << "," << text(row.function);
  });
  printRows(out, of.layers, [&](const CloseUpLayer& row) {
    out << row.parent << "," << row.line << "," << text(row.name) << ","
        << text(row.module_class);
  });
  printRows(out, of.operators, [&](const CloseUpOperator& row) {
    out << row.layer << "," << row.line << "," << text(row.name) << ","
        << text(row.arguments) << "," << row.is_node << ","
        << row.device_ns / std::max<uint64_t>(row.calls, 1);
  });
  printRows(out, step.events, [&](const CapturedEvent& event) {
    out << static_cast<int>(event.kind) << "," << event.row << "," << event.tid
        << "," << event.start_ns - of.head.start_ns << ","
        << event.end_ns - event.start_ns;
  });
  out << of.head.step << "," << of.head.start_ns + epoch_ns << ","
      << of.head.is_timed_on_device << "," << (step.is_cut ? 1 : 0) << "]\n";
}

} // namespace

void Captures::open(uint64_t steps) {
  const std::scoped_lock lock(mutex_);
  ++request_;
  uncounted_ = unwritten_ = steps;
  wanted_ = steps != 0 ? request_ : 0;
  delivered_.clear();
  num_events_ = 0;
}

void Captures::count(uint64_t request) {
  const std::scoped_lock lock(mutex_);
  if (request != request_ || uncounted_ == 0) {
    return;
  }
  if (--uncounted_ == 0) {
    wanted_ = 0;
  }
}

void Captures::deliver(uint64_t request, CapturedStep step) {
  // While this many events wait to be written to the directory, no further
  // steps are captured.
  constexpr size_t kMostWaitingEvents = 2'000'000;
  const std::scoped_lock lock(mutex_);
  if (request == request_) {
    num_events_ += step.events.size();
    delivered_.push_back(std::move(step));
    wanted_ = num_events_ < kMostWaitingEvents ? wanted_.load() : 0;
  }
}

bool Captures::serve(const std::filesystem::path& file, uint64_t epoch_ns) {
  const Descriptor request = openFile(
      file.parent_path() / ("." + file.filename().native() + ".capture"),
      O_RDWR | O_APPEND | O_NOFOLLOW | O_NONBLOCK);
  try {
    if (const std::string line = firstLineOf(request); line != line_) {
      line_ = line;
      const bool is_unanswered = !line.empty() &&
          std::cmp_equal(request.status().st_size, line.size());
      open(is_unanswered ? std::strtoul(line.c_str(), nullptr, 10) : 0);
      appendAnswer(request, is_unanswered ? "\n" : "");
    }
    std::unique_lock lock(mutex_);
    const auto steps = std::exchange(delivered_, {});
    num_events_ = 0;
    wanted_ = uncounted_ != 0 ? request_ : 0;
    lock.unlock();
    const JsonStream::Write write =
        std::bind_front(&appendAnswer, std::cref(request));
    JsonStream out(write);
    for (const CapturedStep& step : steps) {
      printStep(out, step, epoch_ns);
    }
    out.flush();
    unwritten_ -= std::min<uint64_t>(unwritten_, steps.size());
  } catch (const std::exception&) {
    open(0);
  }
  return unwritten_ != 0;
}

} // namespace recscope::recording
