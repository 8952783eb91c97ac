// The operators that stand for labels in FX graphs. They take and return no
// handle, so the compilers see nothing but a side effect.

#include <recscope/recscope.h>

#include <algorithm>

#include "classes/context.h"
#include "classes/registration.h"
#include "ops/slots.h"

namespace recscope::ops {
namespace {

// An exported graph names its scopes itself, and gives each label a random id.
struct OpenScope {
  int64_t id;
  Scope scope;
};

thread_local std::vector<OpenScope> open_scopes;

auto findOpen(int64_t id) {
  return std::ranges::find(open_scopes, id, &OpenScope::id);
}

void beginScope(
    const std::string& name,
    const std::optional<std::string>& args,
    int64_t id) {
  // If this id is still open, the graph's last run raised. End the scopes that
  // it left behind.
  const auto kept = findOpen(id) - open_scopes.begin();
  while (std::ssize(open_scopes) > kept) {
    const Scope stale = std::move(open_scopes.back().scope);
    open_scopes.pop_back();
  }
  if (Scope scope = args ? Scope(name, *args) : Scope(name);
      scope.isObserved()) {
    open_scopes.push_back({id, std::move(scope)});
  }
}

void endScope(int64_t id) {
  if (const auto open = findOpen(id); open != open_scopes.end()) {
    const Scope ending = std::move(open->scope);
    open_scopes.erase(open);
  }
}

// The slots of the graph that this thread is running. There are none while a
// checkpoint reruns part of a graph.
thread_local RecscopeSlots active;

// `fence` and `revision` are for the compilers, which read them from the graph.
// The label points are numbered as in _compile/inductor_backward.py.
void beginSlot(int64_t slot, bool /*fence*/, int64_t /*revision*/) {
  if (active.context != nullptr) {
    active.begin(active.context, slot);
    label_point_listener.pass(2 * slot);
  }
}

void endSlot(int64_t slot, bool /*fence*/, int64_t /*revision*/) {
  if (active.context != nullptr) {
    active.end(active.context, slot);
    label_point_listener.pass((2 * slot) + 1);
  }
}

void backwardOf(int64_t label_point, bool is_rerun) {
  label_point_listener.go_back_to(label_point, is_rerun);
}

const AtLoad graph_registration([] {
  define(
      "_begin_scope(str name, str? args, int id) -> ()",
      opaque(TORCH_FN(beginScope)));
  define("_end_scope(int id) -> ()", opaque(TORCH_FN(endScope)));
  define(
      "_begin_slot(int slot, bool fence, int revision=0) -> ()",
      opaque(TORCH_FN(beginSlot)));
  define(
      "_end_slot(int slot, bool fence, int revision=0) -> ()",
      opaque(TORCH_FN(endSlot)));
  define(
      "_backward_of(int label_point, bool is_rerun) -> ()",
      opaque(TORCH_FN(backwardOf)));
});

} // namespace

RecscopeSlots exchangeSlots(RecscopeSlots slots) {
  return std::exchange(active, slots);
}

} // namespace recscope::ops
