// The section in which a process notes facts that seldom change, such as the
// settings of its loaders. python/recscope/_reading/notes.py lists them.
#pragma once

#include "recording/format/format.h"

namespace recscope::recording {

constexpr uint32_t kMaxNotes = 128;

struct Note {
  uint64_t serial; // 0 while the note is written.
  uint32_t key_bytes;
  uint32_t bytes; // Of the key and the value together.
  std::array<char, 2032> text; // The key, and then the value as JSON.
};

struct Notes {
  uint64_t count;
  std::array<Note, kMaxNotes> notes;
};

// A change to Note needs a new kind of section.
static_assert(sizeof(Note) == 2048);

} // namespace recscope::recording
