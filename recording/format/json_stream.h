#pragma once

#include <array>
#include <charconv>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace recscope::recording {

/// Builds JSON text, and hands it on in pieces of a bounded size.
class JsonStream {
 public:
  using Write = std::function<void(std::string_view)>;

  struct Quoted {
    std::string_view text;
  };

  struct Microseconds {
    uint64_t ns;
  };

  explicit JsonStream(const Write& write) : write_(write) {}

  JsonStream& operator<<(std::string_view json) {
    piece_ += json;
    return *this;
  }

  template <std::integral Integer>
  JsonStream& operator<<(Integer number) {
    std::array<char, 24> digits{};
    piece_.append(
        digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
    return *this;
  }

  JsonStream& operator<<(Microseconds time) {
    *this << time.ns / 1000 << 1000 + (time.ns % 1000);
    // The point replaces the 1 of 1000, which kept the leading zeros.
    piece_[piece_.size() - 4] = '.';
    return *this;
  }

  JsonStream& operator<<(Quoted quoted) {
    constexpr std::string_view kHex = "0123456789abcdef";
    piece_ += '"';
    for (const char c : quoted.text) {
      const auto byte = static_cast<unsigned char>(c);
      if (byte < 0x20) {
        piece_ += {'\\', 'u', '0', '0', kHex[byte >> 4U], kHex[byte & 0xfU]};
      } else if (c == '"' || c == '\\') {
        piece_ += {'\\', c};
      } else {
        piece_ += c;
      }
    }
    piece_ += '"';
    return *this;
  }

  /// Call this between values, so that no piece ends inside a character.
  void flushIfFull() {
    if (piece_.size() >= kPieceBytes) {
      flush();
    }
  }

  void flush() {
    write_(piece_);
    piece_.clear();
  }

 private:
  static constexpr size_t kPieceBytes = 1U << 16U;

  const Write& write_;
  std::string piece_;
};

} // namespace recscope::recording
