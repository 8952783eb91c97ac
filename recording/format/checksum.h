#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "recording/format/format.h"

namespace recscope::recording {

/// FNV-1a over 64-bit words, with a rotation. Part of the file format.
class Checksum {
 public:
  Checksum& add(std::string_view bytes) {
    for (; bytes.size() >= sizeof(uint64_t);
         bytes.remove_prefix(sizeof(uint64_t))) {
      uint64_t word = 0;
      std::memcpy(&word, bytes.data(), sizeof(word));
      mix(word);
    }
    for (const char byte : bytes) {
      mix(static_cast<uint8_t>(byte));
    }
    return *this;
  }

  template <typename T>
  Checksum& add(std::span<const T> items) {
    return add(
        {reinterpret_cast<const char*>(items.data()), items.size_bytes()});
  }

  Checksum& mix(uint64_t word) {
    value_ = std::rotl((value_ ^ word) * 0x100000001b3, 29);
    return *this;
  }

  uint64_t value() const {
    return value_;
  }

 private:
  uint64_t value_ = 0xcbf29ce484222325;
};

inline uint64_t checksumOf(const Identity& identity) {
  return Checksum().add(std::span<const Identity>(&identity, 1)).value();
}

inline uint64_t checksumOf(std::span<const Section> sections) {
  return Checksum().add(sections).value();
}

inline uint32_t checksumOf(const PathEntry& entry, std::string_view name) {
  const uint64_t sum = Checksum()
                           .add(name)
                           .mix(entry.parent)
                           .mix(static_cast<uint64_t>(entry.kind))
                           .value();
  return static_cast<uint32_t>(sum ^ (sum >> 32U));
}

} // namespace recscope::recording
