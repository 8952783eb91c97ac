#include "python/csrc/frames.h"

#include <filesystem>

namespace recscope::python {

#if PY_VERSION_HEX < 0x030B0000

// Each pair of bytes in the table says how much bytecode it covers, and by how
// much the line changes. See Objects/lnotab_notes.txt in CPython.
int lineAt(std::span<const uint8_t> table, int first_line, int offset) {
  constexpr int8_t kNoLine = -128;
  int64_t line = first_line;
  int64_t end = 0;
  for (size_t at = 0; at + 1 < table.size() && end <= offset; at += 2) {
    const auto change = static_cast<int8_t>(table[at + 1]);
    line += change != kNoLine ? change : 0;
    end += table[at];
  }
  return static_cast<int>(line);
}

#else

namespace {

// Each byte holds six bits of the number, the lowest first. The lowest bit of
// the number is its sign.
int64_t signedVarint(std::span<const uint8_t> bytes) {
  uint32_t value = 0;
  for (size_t i = 0; i < std::min<size_t>(bytes.size(), 6); ++i) {
    value |= (bytes[i] & 63U) << (6 * i);
    if ((bytes[i] & 64U) == 0) {
      break;
    }
  }
  return (value & 1U) != 0 ? -int64_t{value >> 1U} : value >> 1U;
}

} // namespace

// Only an entry's first byte has its top bit set. That byte has the entry's
// form, and how many instructions it covers. See "The locations table" in
// CPython's InternalDocs.
int lineAt(std::span<const uint8_t> table, int first_line, int offset) {
  constexpr unsigned kSameLine = 10; // The two forms after it add 1 and 2.
  constexpr unsigned kNoColumns = 13;
  constexpr unsigned kLong = 14;
  int64_t line = first_line;
  int64_t end = 0;
  for (size_t at = 0; at < table.size() && end <= offset; ++at) {
    if ((table[at] & 128U) == 0) {
      continue;
    }
    const unsigned form = (table[at] >> 3U) & 15U;
    if (form == kNoColumns || form == kLong) {
      line += signedVarint(table.subspan(at + 1));
    } else if (form > kSameLine && form < kNoColumns) {
      line += form - kSameLine;
    }
    end += int64_t{2} * ((table[at] & 7U) + 1);
  }
  return static_cast<int>(line);
}

#endif

// Python's own encoder needs the GIL.
std::string utf8Of(const void* characters, size_t count, unsigned width) {
  constexpr Py_UCS4 kLargest = 0x10FFFF;
  std::u32string wide(count, U'\0');
  for (size_t i = 0; i < count; ++i) {
    const Py_UCS4 each = PyUnicode_READ(width, characters, i);
    const auto is_surrogate = static_cast<bool>(Py_UNICODE_IS_SURROGATE(each));
    wide[i] = is_surrogate || each > kLargest ? U'\uFFFD' : each;
  }
  return std::filesystem::path(wide).string();
}

} // namespace recscope::python
