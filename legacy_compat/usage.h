// Counts, warns of or forbids calls of the legacy operators, so that users can
// see how far their migration has come.
#pragma once

#include <cstdint>

namespace recscope::legacy {

/// Counts a call of `op`, and warns on the process's first. Throws if legacy
/// operators are forbidden.
void noteUse(const char* op, const char* replacement);

int64_t uses();

/// Returns the previous setting, which starts as RECSCOPE_FORBID_LEGACY_OPS.
bool forbid(bool forbidden);

} // namespace recscope::legacy
