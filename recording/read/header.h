#pragma once

#include "recording/format/format.h"
#include "recording/read/source.h"

namespace recscope::recording {

/// Checks the header of an image of any version, and fills in what its version
/// lacks. Throws FormatError.
Header readRawHeader(const Source& source);

/// As readRawHeader, but a rank that the process gave torch.distributed
/// replaces the one in its identity, which came from its environment.
Header readHeader(const Source& source);

/// Returns null if the file has no such section.
const Section* findSection(const Header& header, SectionKind kind);

} // namespace recscope::recording
