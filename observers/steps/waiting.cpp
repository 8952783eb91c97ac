#include "observers/steps/waiting.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <ranges>

#include "observers/stuck/system_call.h"
#include "recording/live/origin.h"
#include "recording/write/owners.h"

namespace recscope::observers {
namespace {

using enum Wait::Kind;

std::string targetOf(const std::filesystem::path& link) {
  std::error_code ignored;
  return std::filesystem::read_symlink(link, ignored);
}

Wait waitToRead(const std::string& task, uint64_t descriptor) {
  std::string target = targetOf(task + "/fd/" + std::to_string(descriptor));
  if (target.starts_with("pipe:")) {
    return descriptor == 0 ? Wait{Input} : Wait{Pipe, std::move(target)};
  }
  const bool is_stream = target.starts_with("socket:") ||
      target.starts_with("/dev/pts/") || target.starts_with("/dev/tty");
  return {is_stream ? Input : Other};
}

// Whether the parent, a sibling or a child has `pipe` open. It is also true if
// that cannot be told.
bool mayBeWrittenByAnother(const std::string& pipe) {
  namespace fs = std::filesystem;
  try {
    std::vector<pid_t> relatives = {getppid()};
    for (const pid_t pid : {getpid(), getppid()}) {
      for (const auto& task :
           fs::directory_iterator("/proc/" + std::to_string(pid) + "/task")) {
        std::ifstream children(task.path() / "children");
        if (!children) {
          return true;
        }
        relatives.insert(
            relatives.end(), std::istream_iterator<pid_t>(children), {});
      }
    }
    std::erase(relatives, getpid());
    for (const pid_t pid : relatives) {
      for (const auto& link :
           fs::directory_iterator("/proc/" + std::to_string(pid) + "/fd")) {
        if (targetOf(link) == pipe) {
          return true;
        }
      }
    }
    return false;
  } catch (const fs::filesystem_error&) {
    return true;
  }
}

// The libraries in which a thread waits for the answer to the job's own
// request, which is never a wait for new work.
constexpr auto kAsking = std::to_array<std::string_view>(
    {"concurrent/futures/_base.py",
     "http/client.py",
     "httpcore",
     "joblib/",
     "multiprocessing/pool.py",
     "multiprocessing/popen_",
     "subprocess.py",
     "torch/distributed/",
     "urllib3/"});

// The modules in which a thread waits for new work. They decide the cases that
// the system call alone does not.
constexpr auto kAwaiting = std::to_array<std::string_view>(
    {"asyncio/",
     "concurrent/futures/thread.py",
     "multiprocessing/connection.py",
     "selectors.py",
     "socket.py",
     "threading.py"});

bool isAmong(
    std::span<const std::string_view> prefixes,
    std::string_view module) {
  return std::ranges::any_of(prefixes, [&](std::string_view each) {
    return module.starts_with(each);
  });
}

} // namespace

Wait waitOf(uint32_t tid) {
  const std::string task = "/proc/self/task/" + std::to_string(tid);
  const std::optional<SystemCall> call = systemCallOf(task);
  if (!call) {
    return {recording::isRunnable(tid) ? None : Unknown};
  }
  const auto& arguments = call->arguments;
  switch (call->number) {
    case SystemCall::kRunning:
      return {None};
    case SYS_futex:
      return {arguments[3] == 0 ? Lock : TimedLock};
    case SYS_read:
    case SYS_readv:
      return waitToRead(task, arguments[0]);
#ifdef SYS_select
    case SYS_select:
#endif
    case SYS_pselect6: // Python 3.10 sleeps by selecting no descriptor.
      return {arguments[0] != 0 ? Input : Sleep};
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
      return {Sleep};
#ifdef SYS_poll
    case SYS_poll:
    case SYS_epoll_wait:
#endif
    case SYS_ppoll:
    case SYS_epoll_pwait:
    case SYS_accept:
    case SYS_accept4:
    case SYS_recvfrom:
    case SYS_recvmsg:
      return {Input};
    default:
      return {Other};
  }
}

Sender senderOf(
    const Wait& wait,
    std::span<const recording::SampledFrame> stack,
    bool is_long,
    SourceLines& source) {
  if (wait.kind == None || wait.kind == Other) {
    return Sender::None;
  }
  bool is_awaiting = false;
  for (const recording::SampledFrame& frame : std::views::reverse(stack)) {
    const auto [owner, root_bytes] = recording::ownershipOf(frame.file);
    const bool is_innermost = &frame == &stack.back();
    if (owner == recording::Owner::User) {
      if (is_innermost && wait.kind == Sleep && source.polls(frame)) {
        return Sender::Outside;
      }
      if (is_innermost && wait.kind == Lock && source.takesALock(frame)) {
        return Sender::None;
      }
      break;
    }
    const std::string_view module = frame.file.substr(root_bytes);
    if (isAmong(kAsking, module) ||
        (module == "threading.py" &&
         (frame.function == "join" || frame.function == "_shutdown"))) {
      return Sender::None;
    }
    is_awaiting |= is_innermost && isAmong(kAwaiting, module);
  }
  switch (wait.kind) {
    case Input:
      return Sender::Outside;
    case Lock:
      return Sender::Thread;
    case Pipe:
      // Outside the modules of kAwaiting, a pipe is the output of a program
      // that the job has started.
      if (!is_awaiting) {
        return Sender::None;
      }
      return is_long && !mayBeWrittenByAnother(wait.pipe) ? Sender::Thread
                                                          : Sender::Outside;
    default:
      return is_awaiting && wait.kind != Sleep ? Sender::Outside : Sender::None;
  }
}

} // namespace recscope::observers
