#pragma once

#include <ranges>
#include <vector>

#include "python/csrc/plugin.h"
#include "python/csrc/python.h"

namespace recscope::python {

/// The labels of one call of a graph from torch.compile. The graph refers to
/// them by number, so one graph serves any names, and a scope can outlive it.
/// It belongs to the thread that makes the call, which needs the GIL only to
/// add to it and to destroy it.
class SlotTable {
 public:
  struct Slot {
    RecscopeText name{}; // Absent for a module that has no label.
    RecscopeText args{};
    RecscopeText module_class{};
    Ref name_owner;
    Ref args_owner;
    Scope scope;
  };

  SlotTable() = default;
  SlotTable(const SlotTable&) = delete;
  SlotTable& operator=(const SlotTable&) = delete;

  ~SlotTable() {
    endAll();
  }

  std::vector<Slot> slots; // In the order in which they begin.

  // These ignore a number that is not in the table.

  void begin(int64_t number) {
    if (Slot* slot = find(number);
        slot != nullptr && slot->name.data != nullptr) {
      slot->scope = Scope(
          slot->module_class.data != nullptr
              ? plugin.begin_call(slot->name, slot->module_class)
              : plugin.begin_scope(slot->name, slot->args));
    }
  }

  Scope take(int64_t number) {
    Slot* slot = find(number);
    return slot != nullptr ? std::move(slot->scope) : Scope();
  }

  void put(int64_t number, Scope scope) {
    if (Slot* slot = find(number)) {
      slot->scope = std::move(scope);
    }
  }

  /// Ends what is open, innermost first.
  void endAll() {
    for (Slot& slot : std::views::reverse(slots)) {
      slot.scope = Scope();
    }
  }

  /// Returns the callbacks through which the graph's operators begin and end
  /// the slots' scopes.
  RecscopeSlots forPlugin() {
    return {
        [](void* self, int64_t n) { static_cast<SlotTable*>(self)->begin(n); },
        [](void* self, int64_t n) { static_cast<SlotTable*>(self)->take(n); },
        this};
  }

 private:
  Slot* find(int64_t number) {
    return number >= 0 && number < std::ssize(slots) ? &slots[number] : nullptr;
  }
};

} // namespace recscope::python
