// The names that Python and TorchScript have for each Kind.
#pragma once

#include <recscope/recscope.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace recscope::observers {

constexpr std::array<std::string_view, 4> kKindNames = {
    "user",
    "op",
    "backward",
    "script"};

inline std::string_view nameOf(Kind kind) {
  return kKindNames[static_cast<size_t>(kind)];
}

inline Kind kindNamed(std::string_view name) {
  const auto* found = std::ranges::find(kKindNames, name);
  if (found == kKindNames.end()) {
    throw std::invalid_argument(
        "there is no kind '" + std::string(name) +
        "': choose from user, op, backward and script");
  }
  return static_cast<Kind>(found - kKindNames.begin());
}

} // namespace recscope::observers
