// The extension's side of interface/interface.h.
#pragma once

#include <string_view>
#include <utility>

#include "interface/interface.h"

namespace recscope::python {

/// Set by connectToPlugin.
extern RecscopeInterface plugin;

/// Finds the plugin that the process has loaded. Returns false with an error
/// set if there is none, or it has another version of the interface.
bool connectToPlugin();

inline RecscopeText textOf(std::string_view view) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it has the size
  return {view.data(), view.size()};
}

/// Ends a phase of the calling thread when it is destroyed.
class OpenPhase {
 public:
  explicit OpenPhase(uint64_t token) : token_(token) {}
  OpenPhase(const OpenPhase&) = delete;
  OpenPhase& operator=(const OpenPhase&) = delete;

  ~OpenPhase() {
    if (token_ != 0) {
      plugin.end_phase(token_, /*has_raised=*/false);
    }
  }

 private:
  uint64_t token_;
};

/// Owns a scope of the plugin's, and ends it when it is destroyed.
class Scope {
 public:
  Scope() = default;
  explicit Scope(RecscopeScope* scope) : scope_(scope) {}
  Scope(Scope&& other) noexcept
      : scope_(std::exchange(other.scope_, nullptr)) {}

  Scope& operator=(Scope&& other) noexcept {
    const Scope old(
        std::exchange(scope_, std::exchange(other.scope_, nullptr)));
    return *this;
  }

  ~Scope() {
    if (scope_ != nullptr) {
      plugin.end_scope(scope_);
    }
  }

  /// The caller owns the scope from now on.
  RecscopeScope* release() {
    return std::exchange(scope_, nullptr);
  }

  void move(RecscopeMove kind) const {
    plugin.move_scope(scope_, kind);
  }

 private:
  RecscopeScope* scope_ = nullptr;
};

} // namespace recscope::python
