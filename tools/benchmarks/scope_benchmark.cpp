#include <ATen/record_function.h>
#include <benchmark/benchmark.h>
#include <recscope/recscope.h>
#include <unistd.h>

#include "recording/format/clock.h"

namespace {

void scopes(benchmark::State& state) {
  for ([[maybe_unused]] auto _ : state) {
    const recscope::Scope scope("layer");
    benchmark::ClobberMemory();
  }
}
BENCHMARK(scopes)->Name("idleScope");

void idleRecordUserScope(benchmark::State& state) {
  for ([[maybe_unused]] auto _ : state) {
    RECORD_USER_SCOPE("layer");
    benchmark::ClobberMemory();
  }
}
BENCHMARK(idleRecordUserScope);

std::optional<recscope::Recording> recording;

std::filesystem::path directory() {
  return std::filesystem::temp_directory_path() /
      ("recscope-benchmark-" + std::to_string(getpid()));
}

void startRecording(const benchmark::State& /*state*/) {
  recording.emplace(directory());
  // The first touch of each page of the rings is paid once in a job's life.
  for (int i = 0; i < 300'000; ++i) {
    recscope::Scope("layer").end();
  }
}

void stopRecording(const benchmark::State& /*state*/) {
  recording.reset();
  std::filesystem::remove_all(directory());
}

BENCHMARK(scopes)
    ->Name("recordedScope")
    ->Setup(&startRecording)
    ->Teardown(&stopRecording)
    ->Threads(1)
    ->Threads(2);

// What a second thread costs work that shares nothing, on this machine.
BENCHMARK(scopes)->Name("recordedPeerIdle")->Threads(1)->Threads(2);

// The clock that the recorder reads, with no conversion to nanoseconds.
void recordedPeerTwoClockReads(benchmark::State& state) {
  using namespace recscope::recording;
  const bool uses_counter = isCounterTrustworthy();
  for ([[maybe_unused]] auto _ : state) {
    benchmark::DoNotOptimize(uses_counter ? readCounter() : monotonicNs());
    benchmark::DoNotOptimize(uses_counter ? readCounter() : monotonicNs());
  }
}
BENCHMARK(recordedPeerTwoClockReads);

} // namespace
