// Archives that Python labelled, in a process with only LibTorch and the
// plugin.

#include <ATen/ops/ones.h>
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/csrc/jit/serialization/import.h>

#include <cstdlib>

#include "tests/support/event_log.h"

namespace recscope {
namespace {

using ::testing::ElementsAre;

// A plugin that was built with a sanitizer needs its runtime loaded first.
std::string sanitizerVariables() {
  Dl_info runtime{};
  const void* symbol = dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace");
  return symbol == nullptr || dladdr(symbol, &runtime) == 0
      ? ""
      : "ASAN_OPTIONS=detect_leaks=0 LD_PRELOAD='" +
          std::string(runtime.dli_fname) + " libstdc++.so.6' ";
}

TEST(Archive, RunsWithItsLabels) {
  const std::string command = sanitizerVariables() +
      "PYTHONPATH=python:tests/support HOME=$TEST_TMPDIR "
      "\"$PYTHON\" -B tests/ops/save_archives.py \"$TEST_TMPDIR\"";
  // NOLINTNEXTLINE(concurrency-mt-unsafe, bugprone-command-processor)
  ASSERT_EQ(std::system(command.c_str()), 0);
  ASSERT_EQ(dlsym(RTLD_DEFAULT, "Py_Initialize"), nullptr);

  for (const char* name : {"scripted.pt", "traced.pt", "frozen.pt"}) {
    SCOPED_TRACE(name);
    auto model = torch::jit::load(::testing::TempDir() + name);
    const testing::EventLog log;
    for (int run = 0; run < 4; ++run) { // The later runs are optimized.
      const at::Tensor output = model.forward({at::ones({2})}).toTensor();
      EXPECT_EQ(output.sum().item<float>(), 4);
      EXPECT_THAT(
          log.take(), ElementsAre("+outer", "+inner[n=2]", "-inner", "-outer"));
    }
  }
}

} // namespace
} // namespace recscope
