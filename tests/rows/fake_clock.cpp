// Preloaded into a process, it gives the recorder a clock that moves only when
// the test says so.

#include <dlfcn.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <string_view>

namespace {

// Far ahead, so that nothing which waits by this clock times out.
std::atomic<int64_t> now_ns{int64_t{1} << 60U};

FILE* openAllButClockSource(
    const char* function,
    const char* path,
    const char* mode) {
  const auto real =
      reinterpret_cast<decltype(&fopen)>(dlsym(RTLD_NEXT, function));
  const bool is_source = std::string_view(path).ends_with("_clocksource");
  return real(is_source ? "/dev/null" : path, mode);
}

} // namespace

#pragma GCC visibility push(default)

std::chrono::steady_clock::time_point
std::chrono::steady_clock::now() noexcept {
  return time_point(nanoseconds(now_ns));
}

extern "C" void advanceClock(int64_t ns) {
  now_ns += ns;
}

// The recorder uses the CPU's counter only if one file says that it may. Each
// build of the C++ library opens its streams with one of these two.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" FILE* fopen(const char* path, const char* mode) {
  return openAllButClockSource("fopen", path, mode);
}

extern "C" FILE* fopen64(const char* path, const char* mode) {
  return openAllButClockSource("fopen64", path, mode);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#pragma GCC visibility pop
