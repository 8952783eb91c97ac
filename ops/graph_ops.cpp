// The operators that stand for labels in FX graphs. They take and return no
// handle, so the compilers see nothing but an ordered effect.

#include <algorithm>

#include "ops/registration.h"
#include "ops/slot_table.h"

namespace recscope::ops {
namespace {

// An exported graph names its scopes itself. `depth` is how many of the graph's
// labels enclose this one; with the name, that identifies an open scope.
struct OpenScope {
  std::string name;
  int64_t depth;
  Scope scope;
};

thread_local std::vector<OpenScope> open_scopes;

auto findOpen(const std::string& name, int64_t depth) {
  return std::ranges::find_if(open_scopes, [&](const OpenScope& open) {
    return open.depth == depth && open.name == name;
  });
}

void beginScope(
    const std::string& name,
    const std::optional<std::string>& args,
    int64_t depth) {
  // Still open? Then the graph's last run raised, and left these behind.
  const auto kept = findOpen(name, depth) - open_scopes.begin();
  while (std::ssize(open_scopes) > kept) {
    const Scope stale = std::move(open_scopes.back().scope);
    open_scopes.pop_back();
  }
  if (Scope scope = args ? Scope(name, *args) : Scope(name);
      scope.isObserved()) {
    open_scopes.push_back({name, depth, std::move(scope)});
  }
}

void endScope(const std::string& name, int64_t depth) {
  if (const auto open = findOpen(name, depth); open != open_scopes.end()) {
    const Scope ending = std::move(open->scope);
    open_scopes.erase(open);
  }
}

// `fence` is for Inductor, which reads it from the graph.
void beginSlot(int64_t slot, bool /*fence*/) {
  if (auto* table = SlotTable::active()) {
    table->begin(slot);
  }
}

void endSlot(int64_t slot, bool /*fence*/) {
  if (auto* table = SlotTable::active()) {
    table->take(slot).end();
  }
}

const AtLoad registration([] {
  define(
      "_begin_scope(str name, str? args, int depth) -> ()",
      opaque(TORCH_FN(beginScope)));
  define("_end_scope(str name, int depth) -> ()", opaque(TORCH_FN(endScope)));
  define(
      "_begin_slot(int slot, bool fence) -> ()", opaque(TORCH_FN(beginSlot)));
  define("_end_slot(int slot, bool fence) -> ()", opaque(TORCH_FN(endSlot)));
});

} // namespace
} // namespace recscope::ops
