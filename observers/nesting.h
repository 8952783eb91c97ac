#pragma once

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <unordered_map>

#include "classes/context.h"

namespace recscope::observers {

template <typename Node>
struct Stack {
  const void* key = nullptr;
  // Identifies the stack over time, whereas a key may be reused.
  uint32_t number = 0;
  /// A scope has ended while later ones were still open. The paths of new
  /// scopes must not include it, or scopes that overlap in turn would nest ever
  /// deeper.
  bool has_gap = false;
  /// Stored inline, because a small buffer on the heap could share a cache line
  /// with another thread's.
  c10::SmallVector<Node*, 32> nodes;
};

/// Which scopes are open in each context, innermost last. Scopes may end in any
/// order. A Node has `Stack<Node>* stack` and `const void* record`, by which a
/// Move names it. Not thread-safe.
template <typename Node>
class Nesting {
 public:
  /// Finds or makes the stack for `key`. It is forgotten once it has been
  /// emptied.
  Stack<Node>& at(const void* key) {
    return key == nullptr ? base_ : keyed(key);
  }

  /// Null if `key` has no open scope.
  Stack<Node>* find(const void* key) {
    if (key == nullptr) {
      return &base_;
    }
    const auto found = keyed_.find(key);
    return found == keyed_.end() ? nullptr : &found->second;
  }

  Node* top(const void* key) {
    const Stack<Node>* stack = find(key);
    return stack == nullptr || stack->nodes.empty() ? nullptr
                                                    : stack->nodes.back();
  }

  static void push(Stack<Node>& stack, Node* node) {
    stack.nodes.push_back(node);
    node->stack = &stack;
  }

  void remove(Node* node) {
    Stack<Node>* stack = std::exchange(node->stack, nullptr);
    if (stack == nullptr) {
      return;
    }
    auto& nodes = stack->nodes;
    if (nodes.back() == node) [[likely]] {
      nodes.pop_back();
    } else {
      nodes.erase(std::ranges::find(nodes, node));
      stack->has_gap = true;
    }
    forgetIfEmpty(*stack);
  }

  /// Applies a Move that was made in the context `key`. A suspended scope waits
  /// on a stack of its own, whose key is its record.
  void apply(const void* record, Move move, const void* key) {
    Stack<Node>* from = find(move == Move::Resume ? record : key);
    if (from == nullptr) {
      return;
    }
    const auto first = move == Move::Resume
        ? from->nodes.begin()
        : std::ranges::find(from->nodes, record, &Node::record);
    if (first == from->nodes.end()) {
      return;
    }
    if (move == Move::Detach) {
      remove(*first);
      return;
    }
    Stack<Node>& to = at(move == Move::Resume ? key : record);
    std::for_each(
        first, from->nodes.end(), [&](Node* node) { push(to, node); });
    from->nodes.erase(first, from->nodes.end());
    forgetIfEmpty(*from);
  }

  /// Takes every open scope off its stack.
  void clear() {
    for (auto& [key, stack] : keyed_) {
      release(stack);
    }
    keyed_.clear();
    release(base_);
  }

 private:
  Stack<Node>& keyed(const void* key) {
    const auto [entry, is_new] = keyed_.try_emplace(key);
    if (is_new) {
      last_number_ = std::max(last_number_ + 1, 1U);
      entry->second.key = key;
      entry->second.number = last_number_;
    }
    return entry->second;
  }

  void forgetIfEmpty(const Stack<Node>& stack) {
    if (const void* key = stack.key; key != nullptr && stack.nodes.empty()) {
      keyed_.erase(key);
    }
  }

  static void release(Stack<Node>& stack) {
    for (Node* node : stack.nodes) {
      node->stack = nullptr;
    }
    stack.nodes.clear();
  }

  Stack<Node> base_;
  std::unordered_map<const void*, Stack<Node>> keyed_;
  uint32_t last_number_ = 0;
};

} // namespace recscope::observers
