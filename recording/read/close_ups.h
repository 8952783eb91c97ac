#pragma once

#include <string>

#include "recording/format/close_ups.h"
#include "recording/read/file_copy.h"

namespace recscope::recording {

/// The counts of rows in `head` are set when the close-up is written to an
/// image. Until then, only the vectors know their sizes.
struct CloseUp {
  CloseUpHead head{};
  std::vector<CloseUpLine> lines;
  std::vector<CloseUpLayer> layers;
  std::vector<CloseUpOperator> operators;
  std::vector<char> text;

  std::string_view textOf(TextSpan span) const {
    return {text.data() + span.offset, span.bytes};
  }
};

/// Returns the close-ups oldest first, without any that a live job is
/// replacing. Every reference in their rows is checked. Throws FormatError.
std::vector<CloseUp> readCloseUps(const SectionReader& sections);

} // namespace recscope::recording
