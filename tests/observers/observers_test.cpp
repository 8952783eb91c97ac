#include <ATen/core/ivalue.h>
#include <ATen/ops/ones.h>
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <recscope/recscope.h>
#include <torch/csrc/autograd/custom_function.h>

#include <atomic>
#include <latch>
#include <thread>

namespace recscope {
namespace {

using ::testing::ElementsAre;

// Threads that open nested scopes for as long as this lives.
std::vector<std::jthread> busyThreads() {
  std::vector<std::jthread> threads(3);
  for (auto& thread : threads) {
    thread = std::jthread([](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const Scope outer("outer");
        const Scope inner("inner");
      }
    });
  }
  return threads;
}

TEST(Observer, ReadsThePathAndTheInputSizes) {
  std::vector<Event> entered;
  std::vector<Event> exited;
  const Observer observer(
      [&](const Event& event) { entered.push_back(event); },
      [&](const Event& event) { exited.push_back(event); },
      {.inputs = true});
  {
    const Scope outer("outer", "a=1");
    const Scope inner("inner", {at::ones({1, 2, 3})});
  }
  ASSERT_EQ(entered.size(), 2);
  EXPECT_THAT(entered[1].path(), ElementsAre("outer", "inner"));
  EXPECT_THAT(entered[1].inputs[0].toTensor().sizes(), ElementsAre(1, 2, 3));
  EXPECT_EQ(entered[0].args, "a=1");
  EXPECT_FALSE(entered[1].duration_ns.has_value());
  ASSERT_EQ(exited.size(), 2);
  EXPECT_LT(exited[0].duration_ns, exited[1].duration_ns);
}

TEST(Observer, WhatACallbackThrowsOrOpensGoesNoFurther) {
  int calls = 0;
  const Observer observer(
      [&](const Event& /*event*/) {
        ++calls;
        const Scope nested("nested");
        throw std::runtime_error("on purpose");
      },
      nullptr);
  Scope("a").end();
  Scope("b").end();
  EXPECT_EQ(calls, 2);
  EXPECT_EQ(observer.errors(), 2);
}

TEST(Observer, ComesAndGoesWhileThreadsRun) {
  const auto threads = busyThreads();
  for (int round = 0; round < 300; ++round) {
    std::atomic<int64_t> open = 0;
    std::atomic<int64_t> exits = 0;
    std::atomic<bool> removed = false;
    Observer observer(
        [&](const Event& /*event*/) {
          EXPECT_FALSE(removed);
          ++open;
        },
        [&](const Event& /*event*/) {
          EXPECT_GE(--open, 0);
          ++exits;
          EXPECT_FALSE(removed);
        });
    while (exits == 0) {
      std::this_thread::yield();
    }
    observer.remove();
    removed = true;
  }
}

TEST(Observer, TwoCallbacksCanRemoveItAtOnce) {
  std::latch both_inside(2);
  std::atomic<int> calls = 0;
  Observer* self = nullptr;
  Observer observer(
      [&](const Event& /*event*/) {
        ++calls;
        both_inside.arrive_and_wait();
        self->remove();
      },
      nullptr);
  self = &observer;
  {
    const std::jthread other([] { Scope("a").end(); });
    Scope("b").end();
  }
  Scope("c").end();
  EXPECT_EQ(calls, 2);
}

struct SlowBackward : torch::autograd::Function<SlowBackward> {
  using Context = torch::autograd::AutogradContext;
  using Tensors = torch::autograd::variable_list;

  static at::Tensor forward(Context* /*context*/, const at::Tensor& x) {
    return x.clone();
  }

  static Tensors backward(Context* /*context*/, Tensors gradients) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return gradients;
  }
};

TEST(Recording, ChargesACustomFunctionsBackwardToItsScope) {
  const std::string directory = ::testing::TempDir() + "backward";
  const Recording recording(directory);
  Scope forward("forward");
  const at::Tensor y = SlowBackward::apply(at::ones({}).requires_grad_());
  forward.end();
  y.backward();
  const PathStats row = loadStats(directory).at(0);
  EXPECT_THAT(row.path, ElementsAre("forward"));
  EXPECT_GE(row.backward_ns, 20'000'000U);
}

TEST(Recording, StartsAndStopsWhileThreadsRun) {
  const auto threads = busyThreads();
  for (int round = 0; round < 20; ++round) {
    const std::string directory = ::testing::TempDir() + "toggled";
    {
      const Recording recording(directory);
      Scope handed_over("handed over");
      std::jthread([&] { handed_over.end(); }).join();
      EXPECT_THROW(Recording(directory).stop(), std::runtime_error);
    }
    uint64_t handed_over = 0;
    for (const PathStats& row : loadStats(directory)) {
      handed_over +=
          row.path == std::vector<std::string>{"handed over"} ? row.count : 0;
      EXPECT_LE(row.self_ns, row.total_ns);
    }
    EXPECT_EQ(handed_over, 1);
    std::filesystem::remove_all(directory);
  }
}

TEST(Recording, OffersNoSymbolToAProgramCompiledForSmallerStructs) {
  EXPECT_NE(dlsym(RTLD_DEFAULT, "_ZN8recscope9Recording4stopEv"), nullptr);
  for (const char* symbol :
       {"_ZN8recscope9loadStatsERKNSt10filesystem7__cxx114pathE",
        "_ZN8recscope9RecordingC1ERKNSt10filesystem7__cxx114pathERKNS_"
        "16RecordingOptionsE"}) {
    EXPECT_EQ(dlsym(RTLD_DEFAULT, symbol), nullptr) << symbol;
  }
}

} // namespace
} // namespace recscope
