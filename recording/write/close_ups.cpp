#include "recording/write/close_ups.h"

namespace recscope::recording {
namespace {

// `places` has the empty ones first, and then the oldest.
CloseUpPlace* placeToReplace(
    std::span<CloseUpPlace*> places,
    const CloseUpHead& next) {
  for (CloseUpPlace* place : places) {
    if (place->head.serial == 0 || place->head.turn == 0 ||
        (next.turn != 0 && place->head.turn != next.turn)) {
      return place;
    }
  }
  const auto gapWithout = [&](size_t i) {
    const bool is_last = i + 1 == places.size();
    return (is_last ? next.start_ns : places[i + 1]->head.start_ns) -
        places[i - 1]->head.start_ns;
  };
  // The first close-up stays, because later ones are compared with it.
  size_t chosen = 1;
  for (size_t i = 2; i < places.size(); ++i) {
    chosen = gapWithout(i) < gapWithout(chosen) ? i : chosen;
  }
  return places[chosen];
}

} // namespace

void writeCloseUp(Store& store, const CloseUp& close_up) {
  std::array<CloseUpPlace*, kMaxCloseUps> places{};
  std::ranges::transform(
      store.file().close_ups, places.begin(), [](auto& each) { return &each; });
  std::ranges::stable_sort(
      places, {}, [](const CloseUpPlace* each) { return each->head.serial; });
  const uint64_t serial = places.back()->head.serial + 1;
  CloseUpPlace& place = *placeToReplace(places, close_up.head);

  publish(place.head.serial, 0);
  std::atomic_thread_fence(std::memory_order_release);
  place.head = close_up.head;
  place.head.num_lines = close_up.lines.size();
  place.head.num_layers = close_up.layers.size();
  place.head.num_operators = close_up.operators.size();
  place.head.text_bytes = close_up.text.size();
  std::ranges::copy(close_up.lines, place.lines.begin());
  std::ranges::copy(close_up.layers, place.layers.begin());
  std::ranges::copy(close_up.operators, place.operators.begin());
  std::ranges::copy(close_up.text, place.text.begin());
  publish(place.head.serial, serial);
}

} // namespace recscope::recording
