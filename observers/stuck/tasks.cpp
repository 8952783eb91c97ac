#include "observers/stuck/tasks.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>
#include <utility>

#include "observers/stuck/system_call.h"

namespace recscope::observers {
namespace {

namespace fs = std::filesystem;

std::string linkedFrom(const fs::path& link) {
  std::error_code ignored;
  return fs::read_symlink(link, ignored);
}

// Returns the thread that holds the mutex at `futex`, or 0. A mutex of glibc's
// begins with its futex, a count and its owner.
uint32_t ownerOfMutex(uint64_t futex) {
  std::array<uint32_t, 3> words{};
  const iovec to{words.data(), sizeof(words)};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives it as a number
  const iovec from{reinterpret_cast<void*>(futex), sizeof(words)};
  const bool is_mutex = process_vm_readv(getpid(), &to, 1, &from, 1, 0) > 0 &&
      words[0] == 2 &&
      fs::exists("/proc/self/task/" + std::to_string(words[2]));
  return is_mutex ? words[2] : 0;
}

// One end of a pipe: its name in /proc, and whether it is the one for writing.
using PipeEnd = std::pair<std::string, bool>;

// Sets what `task` waits for. If it is blocked in a read or a write, returns
// the other end of that descriptor, which is a pipe's only if its name says so.
std::optional<PipeEnd> classify(const fs::path& directory, ThreadState& task) {
  const SystemCall call = systemCallOf(directory).value_or(SystemCall());
  const auto& arguments = call.arguments;
  switch (call.number) {
    case SYS_futex:
      task.waker = arguments[3] == 0 ? Waker::Lock : Waker::TimedLock;
      task.awaited =
          std::cmp_equal(task.pid, getpid()) ? ownerOfMutex(arguments[0]) : 0;
      break;
    case SYS_read:
    case SYS_readv:
    case SYS_write:
    case SYS_writev:
      return PipeEnd(
          linkedFrom(directory / "fd" / std::to_string(arguments[0])),
          call.number == SYS_read || call.number == SYS_readv);
    case SYS_wait4:
      task.waker = Waker::Child;
      task.awaited = std::max(static_cast<int32_t>(arguments[0]), 0);
      break;
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
      task.waker = Waker::Timer;
      break;
#ifdef SYS_poll
    case SYS_poll:
#endif
    case SYS_ppoll:
      task.waker = Waker::Poll;
      break;
    default:
      break;
  }
  return std::nullopt;
}

// See proc_pid_stat(5).
std::optional<int> statusIfEnded(const fs::path& process) {
  std::string line;
  std::getline(std::ifstream(process / "stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  const std::vector<std::string> words(
      std::istream_iterator<std::string>(fields), {});
  constexpr size_t kExitCode = 49;
  return words.size() > kExitCode && words[0] == "Z"
      ? std::optional(std::stoi(words[kExitCode]))
      : std::nullopt;
}

// Adds the ends of pipes that `process` holds to `ends`. Returns whether it has
// a socket.
bool readDescriptors(const fs::path& process, std::set<PipeEnd>& ends) {
  bool has_sockets = false;
  for (const fs::path& link : fs::directory_iterator(process / "fd")) {
    const std::string target = linkedFrom(link);
    has_sockets |= target.starts_with("socket:");
    if (std::error_code ignored; target.starts_with("pipe:")) {
      const fs::perms rights = fs::symlink_status(link, ignored).permissions();
      ends.emplace(
          target, (rights & fs::perms::owner_write) != fs::perms::none);
    }
  }
  return has_sockets;
}

} // namespace

std::vector<ThreadState> TaskReader::read(uint64_t now_ns) {
  constexpr size_t kMostTasks = 4096;
  // A thread that polls wakes now and then, so it may use this much CPU time
  // and still count as waiting.
  const uint64_t most_ns = (now_ns - std::exchange(read_ns_, now_ns)) / 200;
  const auto before = std::exchange(cpu_ns_, {});
  std::vector<ThreadState> tasks;
  std::set<PipeEnd> held;
  std::map<size_t, PipeEnd> awaited; // By the index in `tasks`.
  try {
    for (std::vector<uint32_t> pending{static_cast<uint32_t>(getpid())};
         !pending.empty() && tasks.size() < kMostTasks;) {
      const uint32_t pid = pending.back();
      pending.pop_back();
      const fs::path process = "/proc/" + std::to_string(pid);
      if (const auto status = statusIfEnded(process)) {
        tasks.push_back({pid, pid, Waker::Lock, 0, false, status});
        continue;
      }
      const bool has_sockets = readDescriptors(process, held);
      for (const fs::path& thread : fs::directory_iterator(process / "task")) {
        std::ifstream children(thread / "children");
        pending.insert(
            pending.end(), std::istream_iterator<uint32_t>(children), {});
        std::string name;
        std::ifstream(thread / "comm") >> name;
        const auto tid = static_cast<uint32_t>(std::stoul(thread.filename()));
        if (tid != pid &&
            (name.starts_with("recscope-") || name.starts_with("cuda"))) {
          continue;
        }
        ThreadState& task = tasks.emplace_back(
            ThreadState{
                pid, tid, Waker::Anything, 0, has_sockets, std::nullopt});
        std::ifstream(thread / "schedstat") >> cpu_ns_[tid];
        if (const auto found = before.find(tid);
            found != before.end() && cpu_ns_[tid] <= found->second + most_ns) {
          if (auto end = classify(thread, task)) {
            awaited.emplace(tasks.size() - 1, std::move(*end));
          }
        }
      }
    }
  } catch (const std::exception&) {
    // A process has just ended, or we may not look at it.
    return {};
  }
  // A pipe whose other end no process of the job holds leads out of the job, as
  // the standard streams do.
  for (const auto& [index, end] : awaited) {
    tasks[index].waker = held.contains(end) ? Waker::Pipe : Waker::Anything;
  }
  return tasks.size() < kMostTasks ? tasks : std::vector<ThreadState>();
}

} // namespace recscope::observers
