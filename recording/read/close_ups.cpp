#include "recording/read/close_ups.h"

namespace recscope::recording {
namespace {

void checkCloseUp(const CloseUp& close_up) {
  const auto require = [](bool holds) { requireIntact(holds, "close-ups"); };
  const auto requireText = [&](TextSpan one, TextSpan other) {
    for (const TextSpan span : {one, other}) {
      require(uint64_t{span.offset} + span.bytes <= close_up.text.size());
    }
  };
  for (const CloseUpLine& line : close_up.lines) {
    requireText(line.file, line.function);
  }
  for (uint32_t before = 0; const CloseUpLayer& layer : close_up.layers) {
    requireText(layer.name, layer.module_class);
    require(layer.parent <= before++ && layer.line <= close_up.lines.size());
  }
  for (uint32_t before = 0; const CloseUpOperator& row : close_up.operators) {
    requireText(row.name, row.arguments);
    require(
        row.parent <= before++ && row.layer <= close_up.layers.size() &&
        row.line <= close_up.lines.size() &&
        static_cast<size_t>(row.phase) < kPhaseNames.size());
  }
}

} // namespace

std::vector<CloseUp> readCloseUps(const SectionReader& sections) {
  constexpr auto kKind = SectionKind::CloseUps;
  std::vector<CloseUp> found;
  for (size_t i = 0; i < kMaxCloseUps && sections.has(kKind); ++i) {
    const size_t at = i * sizeof(CloseUpPlace);
    const auto serial = [&] {
      return sections.peek<uint64_t>(kKind, 1, at)[0];
    };
    const uint64_t before = serial();
    const auto head = sections.peek<CloseUpHead>(kKind, 1, at)[0];
    if (before == 0 || serial() != before) {
      continue;
    }
    requireIntact(
        head.num_lines <= kMaxCloseUpLines &&
            head.num_layers <= kMaxCloseUpLayers &&
            head.num_operators <= kMaxCloseUpOperators &&
            head.text_bytes <= kCloseUpTextBytes,
        "close-ups");
    CloseUp copy{
        head,
        sections.peek<CloseUpLine>(
            kKind, head.num_lines, at + offsetof(CloseUpPlace, lines)),
        sections.peek<CloseUpLayer>(
            kKind, head.num_layers, at + offsetof(CloseUpPlace, layers)),
        sections.peek<CloseUpOperator>(
            kKind, head.num_operators, at + offsetof(CloseUpPlace, operators)),
        sections.peek<char>(
            kKind, head.text_bytes, at + offsetof(CloseUpPlace, text))};
    if (serial() == before) {
      checkCloseUp(copy);
      found.push_back(std::move(copy));
    }
  }
  std::ranges::sort(
      found, {}, [](const CloseUp& each) { return each.head.serial; });
  return found;
}

} // namespace recscope::recording
