#pragma once

#include "recording/read/run.h"

namespace recscope::observers {

/// Reads a recording, and warns of each file that had to be left out.
recording::Run readAndWarn(const std::filesystem::path& directory);

} // namespace recscope::observers
