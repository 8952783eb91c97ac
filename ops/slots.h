// A graph from torch.compile refers to its labels by number, so that one graph
// serves any names. Whoever calls the graph says what the numbers stand for.
#pragma once

#include <cstdint>

namespace recscope::ops {

struct Slots {
  void (*begin)(void* context, int64_t number) = nullptr;
  void (*end)(void* context, int64_t number) = nullptr;
  void* context = nullptr; // Null outside a graph's call.
};

/// Has _begin_slot and _end_slot on this thread call `slots`, and returns those
/// that they called before.
Slots exchangeSlots(const Slots& slots);

} // namespace recscope::ops
