#pragma once

#include "recording/format/format.h"
#include "recording/read/source.h"

namespace recscope::recording {

/// Checks the header of a file of any version, and fills in what its version
/// lacks. Its identity gets the rank of its membership, if any. Throws
/// FormatError.
Header readHeader(const Source& source);

/// Null if the file has no such section.
const Section* findSection(const Header& header, SectionKind kind);

} // namespace recscope::recording
