#include "recording/write/path_table.h"

#include "recording/format/checksum.h"
#include "recording/format/names.h"

namespace recscope::recording {
namespace {
// Paths that only kOther may take.
constexpr uint32_t kReservedPaths = 1024;
} // namespace

PathTable::PathTable(Store& store) : store_(store), infos_(1) {}

std::optional<PathId>
PathTable::find(PathId parent, std::string_view name, PathKind kind) {
  const auto found = ids_.find({parent, kind, name});
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

bool PathTable::hasRoomForText(std::string_view name) const {
  const size_t text_left =
      kTextBytes - kOther.size() - store_.file().header.text_bytes;
  return name.size() < text_left || name_offsets_.contains(name);
}

bool PathTable::hasRoom(PathId parent, std::string_view name, uint32_t reserve)
    const {
  return infos_.size() + reserve < kMaxPaths &&
      infos_[parent].children < kMaxChildren && hasRoomForText(name);
}

PathId PathTable::intern(PathId parent, std::string_view name, PathKind kind) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = find(parent, name, kind)) {
    return *known;
  }
  const auto family_name =
      kind == PathKind::Scope ? familyOf(name) : std::nullopt;
  if (!hasRoom(parent, name, kReservedPaths)) {
    const auto folded = family_name
        ? find(parent, *family_name, PathKind::Family)
        : std::nullopt;
    return folded ? *folded : overflow(parent);
  }
  if (kind == PathKind::Family) {
    families_[std::string(name)].is_folded = true;
  }
  if (!family_name) {
    return add(parent, name, kind);
  }
  Family& family = families_[*family_name];
  family.members += name_offsets_.contains(name) ? 0 : 1;
  // An outer family that has stopped growing is still multiplied by this one.
  const Family* outer = infos_[parent].largest_family;
  const bool is_multiplying =
      outer != nullptr && outer->paths_under > 2 * kMaxPathsUnderFamily;
  family.is_folded = family.is_folded || is_multiplying || isCounted(name) ||
      family.members > kMaxFamilyMembers ||
      family.paths_under > kMaxPathsUnderFamily;
  if (family.is_folded) {
    const auto known = find(parent, *family_name, PathKind::Family);
    return known ? *known : add(parent, *family_name, PathKind::Family);
  }
  const PathId path = add(parent, name, kind);
  Family*& largest_family = infos_[path].largest_family;
  if (largest_family == nullptr || largest_family->is_folded ||
      family.members > largest_family->members) {
    largest_family = &family;
  }
  return path;
}

std::optional<PathId>
PathTable::internKernel(PathId scope, std::string_view name, PathKind kind) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = find(scope, name, kind)) {
    return known;
  }
  if (infos_.size() >= kMaxPaths / 2 ||
      infos_[scope].children >= kMaxChildren / 2 ||
      store_.file().header.text_bytes >= kTextBytes / 2) {
    name = kOtherKernels;
  }
  const auto known = find(scope, name, kind);
  return known || !hasRoom(scope, name, kReservedPaths)
      ? known
      : add(scope, name, kind);
}

PathId PathTable::overflow(PathId parent) {
  // The root's kOther is the last resort, so only it may take the very last
  // entry.
  for (PathId under = parent;; under = kRootPath) {
    if (const auto known = find(under, kOther, PathKind::Scope)) {
      return *known;
    }
    if (under == kRootPath || infos_.size() + 1 < kMaxPaths) {
      return add(under, kOther, PathKind::Scope);
    }
  }
}

// Returns the file's copy of `name`, and its offset.
std::pair<std::string_view, uint32_t> PathTable::addText(
    std::string_view name) {
  File& file = store_.file();
  auto stored = name_offsets_.find(name);
  if (stored == name_offsets_.end()) {
    const uint32_t offset = file.header.text_bytes;
    name.copy(&file.text[offset], name.size());
    publish(file.header.text_bytes, offset + name.size());
    stored =
        name_offsets_
            .emplace(std::string_view(&file.text[offset], name.size()), offset)
            .first;
  }
  return *stored;
}

std::optional<std::string_view> PathTable::noteModuleClass(
    PathId path,
    std::string_view name) {
  const std::scoped_lock lock(mutex_);
  ModuleClass& known = store_.file().module_classes[path];
  if (known.name_offset != ModuleClass::kMixed && hasRoomForText(name)) {
    const auto [text, offset] = addText(name);
    if (known.name_bytes == 0 || known.name_offset == offset) {
      publish(known, {offset, static_cast<uint32_t>(text.size())});
      return text;
    }
  }
  noteMixedClasses(path);
  return std::nullopt;
}

PathId PathTable::add(PathId parent, std::string_view name, PathKind kind) {
  File& file = store_.file();
  const auto [text, offset] = addText(name);
  const auto path = static_cast<PathId>(infos_.size());
  PathEntry& added = file.paths[path];
  added = {
      .name_offset = offset,
      .name_bytes = static_cast<uint16_t>(name.size()),
      .parent = parent,
      .kind = kind};
  added.checksum = checksumOf(added, name);
  publish(file.header.num_paths, path + 1U);

  ids_.emplace(Key(parent, kind, text), path);
  infos_.push_back({.largest_family = infos_[parent].largest_family});
  ++infos_[parent].children;
  if (Family* family = infos_[parent].largest_family;
      family != nullptr && !isKernel(kind)) {
    ++family->paths_under;
  }
  return path;
}

std::optional<PathId> PathTable::findScope(
    PathId parent,
    std::string_view name) {
  const std::scoped_lock lock(mutex_);
  const auto family = familyOf(name);
  // The paths to search under: `parent`, then the operators inside it, nearest
  // first.
  std::vector<PathId> holders = {parent};
  for (size_t next = 0; next < holders.size(); ++next) {
    const PathId holder = holders[next];
    auto found = find(holder, name, PathKind::Scope);
    if (!found && family) {
      found = find(holder, *family, PathKind::Family);
    }
    if (found) {
      return found;
    }
    const auto end = ids_.lower_bound({holder, PathKind::Family, ""});
    for (auto op = ids_.lower_bound({holder, PathKind::Operator, ""});
         op != end;
         ++op) {
      holders.push_back(op->second);
    }
  }
  return find(parent, kOther, PathKind::Scope);
}

} // namespace recscope::recording
