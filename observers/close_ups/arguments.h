// An operator's arguments, without the values of any tensor.
#pragma once

#include <ATen/core/ivalue.h>

#include <span>

namespace recscope::observers::close_ups {

/// With `settings`, integers and flags such as a stride are described too. That
/// is off for most operators, whose numbers may be the job's data.
struct Arguments {
  std::span<const c10::IValue> values;
  bool settings;

  uint64_t hash() const;

  /// Returns a JSON list with an item for each argument. A tensor is {"dtype":
  /// [sizes]}, with the key "on" if it is not on the host. An argument that is
  /// left out is null.
  std::string json() const;

  bool needGradients() const;
};

} // namespace recscope::observers::close_ups
