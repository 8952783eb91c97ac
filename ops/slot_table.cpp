#include "ops/slot_table.h"

#include <ranges>

namespace recscope::ops {
namespace {
thread_local SlotTable* active_table = nullptr;
} // namespace

SlotTable::Activation::Activation(SlotTable* table)
    : previous_(std::exchange(active_table, table)) {}

SlotTable::Activation::~Activation() {
  active_table = previous_;
}

SlotTable* SlotTable::active() {
  return active_table;
}

SlotTable::Slot* SlotTable::find(int64_t number) {
  return number >= 0 && number < std::ssize(slots_) ? &slots_[number] : nullptr;
}

void SlotTable::begin(int64_t number) {
  if (Slot* slot = find(number)) {
    slot->scope =
        slot->args ? Scope(slot->name, *slot->args) : Scope(slot->name);
  }
}

Scope SlotTable::take(int64_t number) {
  Slot* slot = find(number);
  return slot != nullptr ? std::move(slot->scope) : Scope();
}

void SlotTable::put(int64_t number, Scope scope) {
  if (Slot* slot = find(number)) {
    slot->scope = std::move(scope);
  }
}

void SlotTable::endAll() {
  for (Slot& slot : std::views::reverse(slots_)) {
    slot.scope.end();
  }
}

} // namespace recscope::ops
