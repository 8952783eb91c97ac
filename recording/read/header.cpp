#include "recording/read/header.h"

#include "recording/format/checksum.h"

namespace recscope::recording {
namespace {

// Versions 1 and 2 had no table of sections, and always this layout.
std::array<Section, kMaxSections> sectionsOfVersion2(uint64_t num_kept) {
  using enum SectionKind;
  return {{
      {Paths, 4'096, 524'288},
      {Text, 528'384, 2'097'152},
      {Cells, 2'625'536, 4'194'304},
      {Octaves, 6'819'840, 12'976'128},
      {OpenScopes, 19'795'968, 3'407'872},
      {BlockHeaders, 23'203'840, 65'536},
      {Blocks, 23'269'376, 8'388'608},
      {Kept, 31'657'984, num_kept * 2'097'168},
  }};
}

void upgradeFromVersion2(Header& header) {
  const Identity& identity = header.identity;
  header.role = identity.is_child != 0 ? Role::Child : Role::Main;
  header.attempt = 0;
  header.first_ns = identity.start_ns;
  header.processes_without_file = 0;
  header.sections = sectionsOfVersion2(identity.num_kept);
  header.sections_checksum = checksumOf(header.sections);
}

} // namespace

Header readRawHeader(const Source& source) {
  auto header = source.copy<Header>(0, 1)[0];
  const uint32_t version = header.identity.version;
  requireIntact(version <= kVersion, "header");
  if (version < 4) {
    header.origin = {};
    header.num_steps = header.copied_ns = 0;
  }
  if (version < 3) {
    upgradeFromVersion2(header);
  }
  requireIntact(
      header.identity_checksum == checksumOf(header.identity) &&
          header.sections_checksum == checksumOf(header.sections) &&
          header.identity.num_kept <= kNumKept && header.num_paths >= 1 &&
          header.num_paths <= kMaxPaths && header.text_bytes <= kTextBytes &&
          header.num_cells <= kMaxCells && header.num_octaves <= kMaxOctaves &&
          header.num_open_slots <= kMaxOpenScopes,
      "header");
  for (const Section& section : header.sections) {
    if (section.offset > source.size() ||
        section.bytes > source.size() - section.offset) {
      throw FormatError("is truncated");
    }
  }
  return header;
}

Header readHeader(const Source& source) {
  Header header = readRawHeader(source);
  if (header.membership.world_size != 0) {
    header.identity.rank = header.membership.rank;
    header.identity.world_size = header.membership.world_size;
  }
  return header;
}

const Section* findSection(const Header& header, SectionKind kind) {
  const auto* found = std::ranges::find(header.sections, kind, &Section::kind);
  return found == header.sections.end() ? nullptr : found;
}

} // namespace recscope::recording
