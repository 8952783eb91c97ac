#include "observers/steps/hang_detector.h"

#include "observers/stuck/native_stack.h"

namespace recscope::observers {
namespace {

constexpr uint64_t kFirstLookNs = 2'500'000'000;
constexpr uint64_t kShortestPauseBetweenLooksNs = 1'500'000'000;
constexpr size_t kMostThreadsNoted = 24;

std::string quoted(std::string name) {
  constexpr size_t kMostBytes = 56;
  std::erase_if(name, [](char c) { return c < ' ' || c == '"' || c == '\\'; });
  return '"' + name.substr(0, kMostBytes) + '"';
}

std::string joined(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) {
    text += (text.empty() ? "" : ",") + item;
  }
  return '[' + text + ']';
}

// Whether a thread that has no Python stack could wake without help from the
// others. A poll is taken to wait for a pipe only if the process has no socket.
bool mayWakeByItself(const ThreadState& task) {
  const bool is_own = std::cmp_equal(task.pid, getpid());
  return task.waker == Waker::Anything ||
      (task.waker == Waker::Timer && !is_own) ||
      (task.waker == Waker::Poll && task.has_sockets);
}

} // namespace

std::vector<Thread> HangDetector::due(Steps& steps, uint64_t now_ns) {
  if (const uint64_t since_ns = steps.stillSinceNs(); since_ns != since_ns_) {
    longest_ns_ = std::max(longest_ns_, seen_ns_ - since_ns_);
    since_ns_ = seen_ns_ = since_ns;
    due_ns_ = since_ns + std::max(kFirstLookNs, longest_ns_ / 2 * 3);
    native_.reset();
    if (std::exchange(has_noted_, false)) {
      steps.note("stuck", "null");
    }
  }
  if (since_ns_ == 0) {
    return {};
  }
  seen_ns_ = std::max(now_ns, since_ns_);
  if (now_ns < due_ns_) {
    return {};
  }
  due_ns_ =
      now_ns + std::max(kShortestPauseBetweenLooksNs, (now_ns - since_ns_) / 8);
  has_steps_ = steps.hasSteps();
  return steps.pythonThreads();
}

HangDetector::Look HangDetector::look(
    std::span<const Thread> threads,
    uint64_t now_ns) {
  Look look{.others = tasks_.read(now_ns)};
  look.threads.reserve(threads.size());
  for (const Thread& thread : threads) {
    const auto task =
        std::ranges::find(look.others, thread.tid, &ThreadState::tid);
    RecscopeStack stack{};
    if (task == look.others.end() ||
        sampler_(thread.handle, &stack) != RecscopeSampled::Taken) {
      continue;
    }
    auto& [_, texts, frames] =
        look.threads.emplace_back(Look::PythonThread{*task});
    for (const RecscopeFrame& frame :
         std::span(stack.frames, stack.num_frames)) {
      frames.push_back(
          {texts.emplace_back(frame.file.data, frame.file.size),
           texts.emplace_back(frame.function.data, frame.function.size),
           frame.line});
    }
    look.others.erase(task);
  }
  if (look.threads.empty() || look.threads[0].task.tid != threads[0].tid) {
    return {};
  }
  // Unwinding the native stack is costly, and many healthy jobs start with one
  // long call. So before the first step it is done only if a hang is likely.
  constexpr uint64_t kLongestStartNs = 60'000'000'000;
  const bool is_suspect = has_steps_ || now_ns > since_ns_ + kLongestStartNs ||
      (look.threads[0].task.waker == Waker::Lock &&
       std::ranges::none_of(look.others, mayWakeByItself));
  if (!native_ && is_suspect && has_noted_) {
    native_ = nativeStackOf(threads[0].tid);
  }
  return look;
}

void HangDetector::write(Steps& steps, const Look& look, uint64_t now_ns) {
  has_noted_ = true;
  std::vector<std::string> threads;
  for (const auto& [task, _, stack] : look.threads) {
    if (threads.size() < kMostThreadsNoted) {
      threads.push_back(
          c10::str(
              '[',
              task.tid,
              ',',
              steps.intern(stack),
              ',',
              static_cast<int>(task.waker),
              ',',
              task.awaited,
              ']'));
    }
  }
  std::vector<std::string> ended;
  for (const ThreadState& task : look.others) {
    if (task.status && ended.size() < 4) {
      ended.push_back(c10::str('[', task.pid, ',', *task.status, ']'));
    }
  }
  std::vector<std::string> native;
  for (const std::string& name : native_.value_or(native)) {
    if (native.size() < 16) {
      native.push_back(quoted(name));
    }
  }
  const size_t free = std::ranges::count_if(look.others, mayWakeByItself) +
      look.threads.size() - threads.size();
  steps.note(
      "stuck",
      c10::str(
          R"({"ns":)",
          now_ns - since_ns_,
          R"(,"threads":)",
          joined(threads),
          R"(,"free":)",
          free,
          R"(,"ended":)",
          joined(ended),
          R"(,"native":)",
          joined(native),
          '}'));
}

} // namespace recscope::observers
