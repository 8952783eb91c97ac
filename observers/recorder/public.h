#pragma once

#include "recording/read/run.h"

namespace recscope::observers {

/// Reads a recording for a caller, whom it warns of each file that it leaves
/// out.
recording::Run readAndWarn(const std::filesystem::path& directory);

} // namespace recscope::observers
