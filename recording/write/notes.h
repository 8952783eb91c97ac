#pragma once

#include "recording/write/store.h"

namespace recscope::recording {

/// Writes a note, in place of any earlier one with that key. Not thread-safe.
void writeNote(Store& store, std::string_view key, std::string_view json);

} // namespace recscope::recording
