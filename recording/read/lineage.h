// Works out how the processes of a recording are related: which one only starts
// the ranks, which rank a worker serves, and which attempt each belongs to.
#pragma once

#include <span>

#include "recording/format/format.h"

namespace recscope::recording {

/// The parts of a header that place a process in its job, as it wrote them.
struct Lineage {
  Identity identity;
  Membership membership;
  Role role;
  uint32_t attempt;
  Origin origin;
};

/// Gives each identity its true rank, and each process its true attempt.
void resolveLineages(std::span<Lineage* const> all);

} // namespace recscope::recording
