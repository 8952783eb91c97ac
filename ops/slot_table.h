#pragma once

#include <recscope/recscope.h>

#include <optional>
#include <string>
#include <vector>

namespace recscope::ops {

/// The labels of one call of a graph from torch.compile. The graph refers to
/// them by number, so one graph serves any names, and a scope can outlive it.
/// Belongs to the thread that makes the call.
class RECSCOPE_API SlotTable {
 public:
  struct Slot {
    std::string name;
    std::optional<std::string> args;
    Scope scope;
  };

  /// While it lives, _begin_slot and _end_slot on this thread use `table`.
  class RECSCOPE_API Activation {
   public:
    explicit Activation(SlotTable* table);
    Activation(const Activation&) = delete;
    Activation& operator=(const Activation&) = delete;
    ~Activation();

   private:
    SlotTable* previous_;
  };

  /// Null outside a graph's call, as when a checkpoint reruns part of it.
  static SlotTable* active();

  void add(Slot slot) {
    slots_.push_back(std::move(slot));
  }

  /// These ignore a number that is not in the table.
  void begin(int64_t number);
  Scope take(int64_t number);
  void put(int64_t number, Scope scope);

  /// Ends what is open, innermost first.
  void endAll();

 private:
  Slot* find(int64_t number);

  std::vector<Slot> slots_; // In the order in which they begin.
};

} // namespace recscope::ops
