// The operators in a process that has no Python.

#include <ATen/core/dispatch/Dispatcher.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/csrc/jit/runtime/operator.h>

#include <latch>
#include <thread>

#include "tests/support/event_log.h"

namespace recscope {
namespace {

using ::testing::ElementsAre;
using testing::EventLog;

struct Form {
  std::string name_space;
  bool is_object;
};

class Operators : public ::testing::TestWithParam<Form> {
 protected:
  static c10::IValue enter(const char* name, const c10::IValue& args = {}) {
    const char* op = GetParam().is_object ? "_record_function_enter_new"
                                          : "_record_function_enter";
    return call(op, "", {name, args}).at(0);
  }

  static void exit(const c10::IValue& handle) {
    call("_record_function_exit", overload(), {handle});
  }

  static c10::intrusive_ptr<c10::ivalue::Future> exitOn(
      const c10::IValue& handle,
      const c10::IValue& future) {
    return call("_call_end_callbacks_on_jit_fut", overload(), {handle, future})
        .at(0)
        .toFuture();
  }

  static auto makeFuture() {
    return c10::make_intrusive<c10::ivalue::Future>(c10::IntType::get());
  }

 private:
  static const char* overload() {
    return GetParam().is_object ? "_RecordFunction" : "";
  }

  static torch::jit::Stack
  call(const char* name, const char* overload, torch::jit::Stack stack) {
    torch::jit::findOperatorFor({GetParam().name_space + "::" + name, overload})
        ->getOperation()(stack);
    return stack;
  }
};

TEST_P(Operators, ShowTheScopeAndNothingElse) {
  const EventLog log({at::RecordScope::USER_SCOPE, at::RecordScope::FUNCTION});
  const auto handle = enter("step", "batch=32");
  exit(handle);
  EXPECT_THAT(log.take(), ElementsAre("+step[batch=32]", "-step"));
}

TEST_P(Operators, ADroppedHandleEndsItsScope) {
  const EventLog log;
  enter("dropped");
  EXPECT_THAT(log.take(), ElementsAre("+dropped", "-dropped"));
}

TEST_P(Operators, RacingExitsEndOnce) {
  const EventLog log;
  for (int round = 0; round < 500; ++round) {
    const auto handle = enter("raced");
    std::latch ready(2);
    const auto race = [&] {
      ready.arrive_and_wait();
      exit(handle);
    };
    std::thread other(race);
    race();
    other.join();
    ASSERT_THAT(log.take(), ElementsAre("+raced", "-raced"));
  }
}

TEST_P(Operators, AFutureKeepsTheScopeOpenAndPassesOnItsValue) {
  const EventLog log;
  const auto future = makeFuture();
  const auto chained = exitOn(enter("call"), future);
  EXPECT_THAT(log.take(), ElementsAre("+call"));
  future->markCompleted(7);
  EXPECT_THAT(log.take(), ElementsAre("-call"));
  EXPECT_EQ(chained->value().toInt(), 7);
}

TEST_P(Operators, AFuturePassesOnItsError) {
  const EventLog log;
  const auto handle = enter("call");
  const auto future = makeFuture();
  const auto chained = exitOn(handle, future);
  future->setError(std::make_exception_ptr(std::domain_error("boom")));
  EXPECT_THAT(log.take(), ElementsAre("+call", "-call"));
  EXPECT_THROW(chained->value(), std::domain_error);
}

INSTANTIATE_TEST_SUITE_P(
    All,
    Operators,
    ::testing::Values(
        Form{"recscope", true},
        Form{"recscope", false},
        Form{"profiler", true},
        Form{"profiler", false}),
    [](const auto& info) {
      return info.param.name_space +
          (info.param.is_object ? "_object" : "_tensor");
    });

} // namespace
} // namespace recscope
