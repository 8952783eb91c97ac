#include <ATen/record_function.h>
#include <benchmark/benchmark.h>
#include <recscope/recscope.h>

namespace {

void idleScope(benchmark::State& state) {
  for ([[maybe_unused]] auto _ : state) {
    const recscope::Scope scope("layer");
    benchmark::ClobberMemory();
  }
}
BENCHMARK(idleScope);

void idleRecordUserScope(benchmark::State& state) {
  for ([[maybe_unused]] auto _ : state) {
    RECORD_USER_SCOPE("layer");
    benchmark::ClobberMemory();
  }
}
BENCHMARK(idleRecordUserScope);

} // namespace
