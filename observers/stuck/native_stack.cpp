#include "observers/stuck/native_stack.h"

#ifdef __x86_64__

#include <asm/perf_regs.h>
#include <cxxabi.h>
#include <dlfcn.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <utility>

#include "observers/stuck/system_call.h"

namespace recscope::observers {
namespace {

constexpr size_t kStackBytes = 32U << 10U;
constexpr size_t kMostFrames = 24;

struct StackCopy {
  uint64_t program_counter = 0;
  uint64_t stack_pointer = 0;
  std::optional<uint64_t> frame_pointer;
  std::vector<char> bytes; // From the stack pointer up.
};

StackCopy copyOfBlocked(const SystemCall& call) {
  StackCopy copy{call.program_counter, call.stack_pointer};
  copy.bytes.resize(kStackBytes);
  const iovec to{copy.bytes.data(), kStackBytes};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives it as a number
  const iovec from{reinterpret_cast<void*>(call.stack_pointer), kStackBytes};
  copy.bytes.resize(
      std::max<ssize_t>(process_vm_readv(getpid(), &to, 1, &from, 1, 0), 0));
  return copy;
}

// The registers of a running thread can be had only from a perf sample.
std::optional<StackCopy> copyOfRunning(uint32_t tid) {
  struct Sample {
    perf_event_header header;
    uint64_t abi, frame_pointer, stack_pointer, program_counter, size;
    std::array<char, kStackBytes> bytes;
    uint64_t used;
  };
  perf_event_attr wanted{};
  wanted.type = PERF_TYPE_SOFTWARE;
  wanted.size = sizeof(wanted);
  wanted.config = PERF_COUNT_SW_TASK_CLOCK;
  wanted.sample_period = 1'000'000;
  wanted.sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  wanted.sample_regs_user = (1U << PERF_REG_X86_BP) | (1U << PERF_REG_X86_SP) |
      (1U << PERF_REG_X86_IP);
  wanted.sample_stack_user = kStackBytes;
  wanted.exclude_kernel = wanted.exclude_hv = 1;
  wanted.wakeup_events = 1;
  pollfd event{
      static_cast<int>(syscall(
          SYS_perf_event_open, &wanted, tid, -1, -1, PERF_FLAG_FD_CLOEXEC)),
      POLLIN};
  if (event.fd < 0) {
    return std::nullopt;
  }
  // The kernel overwrites no sample in a ring that is mapped for writing, so
  // the first sample stays.
  const size_t page = getpagesize();
  const size_t bytes = page + (2 * kStackBytes);
  void* ring =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, event.fd, 0);
  std::optional<StackCopy> copy;
  if (ring != MAP_FAILED) {
    const auto& sample =
        *reinterpret_cast<const Sample*>(static_cast<char*>(ring) + page);
    if (poll(&event, 1, 200) == 1 && sample.header.type == PERF_RECORD_SAMPLE &&
        sample.header.size == sizeof(Sample)) {
      copy = {
          sample.program_counter,
          sample.stack_pointer,
          sample.frame_pointer,
          {sample.bytes.begin(),
           sample.bytes.begin() + std::min(sample.used, kStackBytes)}};
    }
    munmap(ring, bytes);
  }
  close(event.fd);
  return copy;
}

// Returns libdw, or null if the system lacks it.
void* dw() {
  static void* const library = dlopen("libdw.so.1", RTLD_LAZY);
  return library;
}

// Calls a function of libdw, whose types are opaque here. See
// elfutils/libdwfl.h.
template <typename Result, typename... Arguments>
Result callDw(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(dw(), name))(
      arguments...);
}

struct Unwinding {
  const StackCopy& copy;
  pid_t tid;
  std::vector<uint64_t> addresses;

  static Unwinding& of(void* self) {
    return *static_cast<Unwinding*>(self);
  }

  static pid_t nextThread(void* /*session*/, void* self, void** thread) {
    return std::exchange(*thread, self) == nullptr ? of(self).tid : 0;
  }

  static bool
  readWord(void* /*session*/, uint64_t address, uint64_t* word, void* self) {
    const StackCopy& copy = of(self).copy;
    const uint64_t offset = address - copy.stack_pointer;
    if (offset >= copy.bytes.size() || copy.bytes.size() - offset < 8) {
      return false;
    }
    std::memcpy(word, &copy.bytes[offset], sizeof(*word));
    return true;
  }

  // The registers have DWARF's numbers for x86-64.
  static bool setRegisters(void* thread, void* self) {
    const auto set = [&](int number, const uint64_t& value) {
      return callDw<bool>(
          "dwfl_thread_state_registers", thread, number, 1U, &value);
    };
    const StackCopy& copy = of(self).copy;
    return set(7, copy.stack_pointer) && set(16, copy.program_counter) &&
        (!copy.frame_pointer || set(6, *copy.frame_pointer));
  }

  static int addFrame(void* frame, void* self) {
    uint64_t address = 0;
    bool is_innermost = false;
    std::vector<uint64_t>& addresses = of(self).addresses;
    if (!callDw<bool>("dwfl_frame_pc", frame, &address, &is_innermost)) {
      return 1;
    }
    addresses.push_back(is_innermost ? address : address - 1);
    return addresses.size() < kMostFrames ? 0 : 1;
  }
};

// A function with no symbol is named after its library.
std::string nameOf(void* session, uint64_t address) {
  void* module = callDw<void*>("dwfl_addrmodule", session, address);
  if (module == nullptr) {
    return "?";
  }
  const auto* symbol =
      callDw<const char*>("dwfl_module_addrname", module, address);
  if (symbol == nullptr) {
    void* none = nullptr;
    const auto* file = callDw<const char*>(
        "dwfl_module_info", module, none, none, none, none, none, none, none);
    return std::filesystem::path(file != nullptr ? file : "?").filename();
  }
  const std::unique_ptr<char, decltype(&std::free)> plain(
      std::string_view(symbol).starts_with("_Z")
          ? abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr)
          : nullptr,
      &std::free);
  const std::string name = plain ? plain.get() : symbol;
  return name.substr(0, name.find_first_of("(<@", 1));
}

std::vector<std::string> unwind(const StackCopy& copy, uint32_t tid) {
  // libdw must not search for debugging information, which could use the
  // network.
  int (*const find_none)() = [] { return -1; };
  const std::array<void*, 4> finders = {
      dlsym(dw(), "dwfl_linux_proc_find_elf"),
      reinterpret_cast<void*>(find_none)};
  static const std::array<void*, 6> callbacks = {
      reinterpret_cast<void*>(&Unwinding::nextThread),
      nullptr,
      reinterpret_cast<void*>(&Unwinding::readWord),
      reinterpret_cast<void*>(&Unwinding::setRegisters)};
  Unwinding state{copy, static_cast<pid_t>(tid)};
  void* session = callDw<void*>("dwfl_begin", finders.data());
  void* none = nullptr;
  std::vector<std::string> names;
  if (session != nullptr &&
      callDw<int>("dwfl_linux_proc_report", session, getpid()) == 0 &&
      callDw<int>("dwfl_report_end", session, none, none) == 0 &&
      callDw<bool>(
          "dwfl_attach_state",
          session,
          none,
          getpid(),
          callbacks.data(),
          &state)) {
    callDw<int>(
        "dwfl_getthread_frames",
        session,
        state.tid,
        &Unwinding::addFrame,
        &state);
  }
  for (const uint64_t address : state.addresses) {
    names.push_back(nameOf(session, address));
    // The rest of the stack is Python, which the sampler records.
    if (names.back().starts_with("_PyEval_")) {
      names.pop_back();
      break;
    }
  }
  callDw<void>("dwfl_end", session);
  return names;
}

} // namespace

std::vector<std::string> nativeStackOf(uint32_t tid) {
  const auto call = systemCallOf("/proc/self/task/" + std::to_string(tid));
  if (!call || dw() == nullptr) {
    return {};
  }
  const auto copy = call->number == SystemCall::kRunning ? copyOfRunning(tid)
                                                         : copyOfBlocked(*call);
  return copy ? unwind(*copy, tid) : std::vector<std::string>();
}

} // namespace recscope::observers

#else

namespace recscope::observers {

std::vector<std::string> nativeStackOf(uint32_t /*tid*/) {
  return {};
}

} // namespace recscope::observers

#endif
