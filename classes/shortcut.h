#pragma once

#include <ATen/record_function.h>

#include <string_view>

namespace recscope {

/// A RecordFunction costs as much as recording it does. So while `callback` is
/// the only one that LibTorch has for a Scope, the Scope calls these instead.
struct Shortcut {
  at::RecordFunctionCallback::StartCallback callback = nullptr;
  /// Returns an even address to pass to `end`, or null for no such call.
  void* (*begin)(std::string_view name, const std::string_view* args) = nullptr;
  void (*end)(void* record) = nullptr;
};

/// Call it while the library loads.
void setShortcut(const Shortcut& functions);

/// What a MoveListener knows a Scope's `record_` as.
const void* identityOf(const void* record);

} // namespace recscope
