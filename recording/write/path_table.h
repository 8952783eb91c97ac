#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "recording/write/store.h"

namespace recscope::recording {

/// Gives each (parent, name) a PathId, within the file's limits. Threads come
/// here the first time that they meet a path.
///
/// Names that differ only in their numbers are a family. A few members, such as
/// a model's layers, get a path each. Once there are too many, as with request
/// numbers, all share the family's path, so they cannot crowd out other names.
class PathTable {
 public:
  static constexpr uint32_t kMaxFamilyMembers = 256;
  static constexpr uint32_t kMaxPathsUnderFamily = kMaxPaths / 4;
  static constexpr uint32_t kMaxChildren = 4096;
  /// Stands for the names that there is no room for.
  static constexpr std::string_view kOther = "(other)";
  static constexpr std::string_view kOtherKernels = "(other kernels)";

  explicit PathTable(Store& store);

  /// Finds or adds a path. `name` is at most kMaxNameBytes long. The path may
  /// have another name than that: its family's, or kOther.
  PathId intern(PathId parent, std::string_view name, PathKind kind);

  /// Like intern, for GPU work. Kernels may take half of each limit, and past
  /// that they share kOtherKernels. Returns nothing if the table is full.
  std::optional<PathId>
  internKernel(PathId scope, std::string_view name, PathKind kind);

  /// The path that a scope `name` got when it was opened inside the scope
  /// `parent`, if it has been. Operators may lie between the two.
  std::optional<PathId> findScope(PathId parent, std::string_view name);

  /// Notes that a module of the class `name` has this path. Returns the file's
  /// copy of the name, or nothing if the path cannot have it: modules of
  /// another class share the path, or the text is full.
  std::optional<std::string_view> noteModuleClass(
      PathId path,
      std::string_view name);

  /// Notes that modules of different classes share the path.
  void noteMixedClasses(PathId path) {
    publish(store_.file().module_classes[path], {ModuleClass::kMixed, 0});
  }

  // An entry never changes, so the next three methods take no lock.

  uint32_t size() const {
    return std::atomic_ref(store_.file().header.num_paths)
        .load(std::memory_order_acquire);
  }

  const PathEntry& entry(PathId path) const {
    return store_.file().paths[path];
  }

  std::string_view nameOf(PathId path) const {
    return {
        &store_.file().text[entry(path).name_offset], entry(path).name_bytes};
  }

 private:
  struct Family {
    uint32_t members = 0;
    uint32_t paths_under = 0;
    bool is_folded = false;
  };

  struct PathInfo {
    uint32_t children = 0;
    // The largest family along the path. The paths below count against it,
    // since each of its members repeats them.
    Family* largest_family = nullptr;
  };

  using Key = std::tuple<PathId, PathKind, std::string_view>;

  std::optional<PathId>
  find(PathId parent, std::string_view name, PathKind kind);
  bool hasRoom(PathId parent, std::string_view name, uint32_t reserve) const;
  bool hasRoomForText(std::string_view name) const;
  std::pair<std::string_view, uint32_t> addText(std::string_view name);
  PathId add(PathId parent, std::string_view name, PathKind kind);
  PathId overflow(PathId parent);

  Store& store_;
  std::mutex mutex_;
  // The views in these keys point into the image's text.
  std::map<Key, PathId> ids_;
  std::unordered_map<std::string_view, uint32_t> name_offsets_;
  std::unordered_map<std::string, Family> families_;
  std::vector<PathInfo> infos_; // By PathId.
};

} // namespace recscope::recording
