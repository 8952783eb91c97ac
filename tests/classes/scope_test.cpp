#include <ATen/ops/ones.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <recscope/recscope.h>

#include <cstdlib>
#include <thread>

#include "tests/support/event_log.h"

namespace {
thread_local size_t allocations = 0;
} // namespace

void* operator new(size_t size) {
  ++allocations;
  if (void* memory = std::malloc(size)) {
    return memory;
  }
  throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}

[[gnu::noinline]] void operator delete(void* memory, size_t /*size*/) noexcept {
  std::free(memory);
}

namespace recscope {
namespace {

using ::testing::ElementsAre;
using testing::EventLog;
using ::testing::IsEmpty;

TEST(Scope, NestsAndEndsWithItsBlock) {
  const EventLog log;
  {
    const Scope outer("outer");
    const Scope inner("inner");
    EXPECT_TRUE(inner.isObserved());
  }
  EXPECT_THAT(log.take(), ElementsAre("+outer", "+inner", "-inner", "-outer"));
}

TEST(Scope, PassesArgsAndInputs) {
  const EventLog log;
  const Scope args("step", "batch=32");
  const Scope inputs("layer", {at::ones({1, 2, 3}), 4});
  EXPECT_THAT(
      log.take(), ElementsAre("+step[batch=32]", "+layer[Tensor][Int]"));
}

TEST(Scope, EndsOnceAndInAnyOrder) {
  const EventLog log;
  {
    Scope first("first");
    const Scope second("second");
    first.end();
    first.end();
    EXPECT_FALSE(first.isObserved());
  }
  EXPECT_THAT(
      log.take(), ElementsAre("+first", "+second", "-first", "-second"));
}

TEST(Scope, AssignmentEndsTheScopeItReplaces) {
  const EventLog log;
  Scope phase("load");
  phase = Scope("train");
  EXPECT_THAT(log.take(), ElementsAre("+load", "+train", "-load"));
}

TEST(Scope, MovesToAnotherThread) {
  const EventLog log;
  std::thread([scope = Scope("handed over")]() mutable { scope.end(); }).join();
  EXPECT_THAT(log.take(), ElementsAre("+handed over", "-handed over"));
}

TEST(Scope, OwnsItsNameAndEscapesNul) {
  const EventLog log;
  Scope scope(std::string("a name longer than a short string\0!", 35));
  scope.end();
  EXPECT_EQ(log.take().back(), "-a name longer than a short string\\x00!");
}

TEST(Scope, AnObserverThatComesLateSeesNoEnd) {
  Scope early("early");
  const EventLog log;
  early.end();
  EXPECT_THAT(log.take(), IsEmpty());
}

TEST(Scope, IdleAllocatesNothing) {
  Scope("warms up this thread").end();
  const size_t before = allocations;
  Scope("a name longer than a short string", "and so are these args").end();
  EXPECT_EQ(allocations, before);

  const EventLog log;
  const size_t observed = allocations;
  Scope("shows that the plugin's allocations are counted").end();
  EXPECT_GT(allocations, observed);
}

} // namespace
} // namespace recscope
