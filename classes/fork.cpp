#include "classes/fork.h"

#include <pthread.h>

#include <array>
#include <ranges>
#include <vector>

#include "classes/torch_private.h"

namespace recscope {
namespace {

struct alignas(64) Stripe {
  std::mutex mutex;
};

// A fork locks every stripe, so there must be fewer than the 64 locks that
// ThreadSanitizer can follow on one thread.
constexpr unsigned kStripeBits = 5;
constinit std::array<Stripe, size_t{1} << kStripeBits> stripes;

std::vector<ForkHandlers>& registry() {
  // Leaked on purpose: a thread may fork as the process exits.
  static auto& all = *new std::vector<ForkHandlers>;
  return all;
}

void before() {
  for (const ForkHandlers& handlers : registry()) {
    if (handlers.before != nullptr) {
      handlers.before();
    }
  }
  // The handlers above have stopped all changes to LibTorch's list of
  // callbacks, so this thread's copy of the list stays current until the fork.
  torch_private::refreshCallbacks();
  for (Stripe& stripe : stripes) {
    stripe.mutex.lock();
  }
}

template <void (*ForkHandlers::*Handler)()>
void after() {
  for (Stripe& stripe : stripes) {
    stripe.mutex.unlock();
  }
  for (const ForkHandlers& handlers : std::views::reverse(registry())) {
    if (handlers.*Handler != nullptr) {
      (handlers.*Handler)();
    }
  }
}

[[maybe_unused]] const int result = pthread_atfork(
    &before,
    &after<&ForkHandlers::in_parent>,
    &after<&ForkHandlers::in_child>);

} // namespace

AtFork::AtFork(const ForkHandlers& handlers) {
  registry().push_back(handlers);
}

std::mutex& forkSafeLock(const void* owner) {
  const uint64_t hash = reinterpret_cast<uintptr_t>(owner) * 0x9e3779b97f4a7c15;
  return stripes[hash >> (64U - kStripeBits)].mutex;
}

} // namespace recscope
