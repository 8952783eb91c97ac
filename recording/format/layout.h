// Where this release puts each section. Readers use a file's own table instead.
#pragma once

#include "recording/format/close_ups.h"
#include "recording/format/collectives.h"
#include "recording/format/memory.h"
#include "recording/format/notes.h"

namespace recscope::recording {

/// The whole image, except for the `num_kept` Kept entries that follow it.
struct File {
  Header header;
  alignas(4096) std::array<PathEntry, kMaxPaths> paths;
  std::array<char, kTextBytes> text;
  std::array<Cell, kMaxCells> cells;
  std::array<Octave, kMaxOctaves> octaves;
  std::array<OpenSlot, kMaxOpenScopes> open_slots;
  std::array<BlockHeader, kNumBlocks> block_headers;
  std::array<std::array<char, kBlockBytes>, kNumBlocks> blocks;
  std::array<ModuleClass, kMaxPaths> module_classes;
  Pulse pulse;
  alignas(64) std::array<StepRecord, kMaxRecentSteps> steps;
  History history;
  Samples samples;
  Collectives collectives;
  Pressure pressure;
  MemoryByPath memory_by_path;
  Memory memory;
  Numbering numbering;
  Life life;
  std::array<CloseUpPlace, kMaxCloseUps> close_ups;
  Notes notes;
};

constexpr size_t fileBytes(uint32_t num_kept) {
  return sizeof(File) + (num_kept * sizeof(Kept));
}

static_assert(fileBytes(kNumKept) < 66U << 20U);

constexpr std::array<Section, kMaxSections> sectionsOfFile(uint32_t num_kept) {
  using enum SectionKind;
  return {{
      {Paths, offsetof(File, paths), sizeof(File::paths)},
      {Text, offsetof(File, text), sizeof(File::text)},
      {Cells, offsetof(File, cells), sizeof(File::cells)},
      {Octaves, offsetof(File, octaves), sizeof(File::octaves)},
      {OpenScopes, offsetof(File, open_slots), sizeof(File::open_slots)},
      {BlockHeaders,
       offsetof(File, block_headers),
       sizeof(File::block_headers)},
      {Blocks, offsetof(File, blocks), sizeof(File::blocks)},
      {ModuleClasses,
       offsetof(File, module_classes),
       sizeof(File::module_classes)},
      {Pulse, offsetof(File, pulse), sizeof(File::pulse)},
      {Steps, offsetof(File, steps), sizeof(File::steps)},
      {History, offsetof(File, history), sizeof(File::history)},
      {Samples, offsetof(File, samples), sizeof(File::samples)},
      {Collectives, offsetof(File, collectives), sizeof(File::collectives)},
      {Pressure, offsetof(File, pressure), sizeof(File::pressure)},
      {MemoryByPath,
       offsetof(File, memory_by_path),
       sizeof(File::memory_by_path)},
      {Memory, offsetof(File, memory), sizeof(File::memory)},
      {Numbering, offsetof(File, numbering), sizeof(File::numbering)},
      {Life, offsetof(File, life), sizeof(File::life)},
      {CloseUps, offsetof(File, close_ups), sizeof(File::close_ups)},
      {Notes, offsetof(File, notes), sizeof(File::notes)},
      {Kept, sizeof(File), fileBytes(num_kept) - sizeof(File)},
  }};
}

} // namespace recscope::recording
