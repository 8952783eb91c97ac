#include "python/reader/ending.h"

#include "python/csrc/python.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <chrono>
#include <csignal>
#include <exception>
#include <thread>

namespace recscope::python {
namespace {

constexpr auto kLongestWait = std::chrono::seconds(20);

// Python has given these signals their default action back, which is to kill.
// Without recscope the job would have exited by now, so they are ignored: a
// timer that the job left running must not change its exit status.
constexpr std::array kIgnored =
    {SIGALRM, SIGHUP, SIGINT, SIGPROF, SIGTERM, SIGUSR1, SIGUSR2, SIGVTALRM};

struct Pending {
  pid_t pid;
  std::vector<std::string> command;
  std::vector<std::string> environment;
};

Pending* pending = nullptr;

std::vector<char*> pointersTo(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) {
    pointers.push_back(text.data());
  }
  pointers.push_back(nullptr);
  return pointers;
}

// Returns the child's pid, or 0 if it cannot be started.
pid_t spawn() {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t ignored;
  sigemptyset(&ignored);
  for (const int number : kIgnored) {
    sigaddset(&ignored, number);
  }
  posix_spawnattr_setsigdefault(&attributes, &ignored);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  pid_t child = 0;
  const int error = posix_spawn(
      &child,
      pending->command[0].c_str(),
      &actions,
      &attributes,
      pointersTo(pending->command).data(),
      pointersTo(pending->environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error == 0 ? child : 0;
}

void await(pid_t child) {
  const auto end = std::chrono::steady_clock::now() + kLongestWait;
  while (waitpid(child, nullptr, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > end) {
      kill(child, SIGKILL);
      return;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

void run() {
  // If the job has closed standard error, descriptor 2 may be one of its files
  // now. Python opens those with FD_CLOEXEC, which tells them apart.
  if (pending->pid != getpid() || fcntl(STDERR_FILENO, F_GETFD) != 0) {
    return;
  }
  for (const int number : kIgnored) {
    signal(number, SIG_IGN);
  }
  signal(SIGCHLD, SIG_DFL); // A library may have a handler written in C.
  // Before Python 3.14, a daemon thread that returns from an operator now is
  // unwound, which makes PyTorch abort. It waits for the exit instead.
  const auto before = std::set_terminate([] {
    while (true) {
      pause();
    }
  });
  if (const pid_t child = spawn()) {
    await(child);
  }
  std::set_terminate(before);
}

} // namespace

void runAfterPython(
    std::vector<std::string> command,
    std::vector<std::string> environment) {
  if (pending == nullptr && !command.empty()) {
    pending = new Pending{getpid(), std::move(command), std::move(environment)};
    Py_AtExit(&run);
  }
}

} // namespace recscope::python
