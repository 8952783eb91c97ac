#include "recording/write/owners.h"

namespace recscope::recording {
namespace {

// A list that is replaced is never freed, since any thread may be reading it.
struct LibraryRoots {
  std::vector<LibraryRoot> longest_first;
  const LibraryRoots* replaced;
};

std::atomic<const LibraryRoots*> library_roots{nullptr};

// Inductor's cache can be in any directory, but it always names a file as
// "xy/cxy...z.py".
bool isInductors(std::string_view file) {
  constexpr size_t kNameBytes = 55;
  const size_t name = file.rfind('/') + 1;
  return name > 2 && file.size() - name == kNameBytes && file[name] == 'c' &&
      file.substr(name - 3, 2) == file.substr(name + 1, 2);
}

} // namespace

void setLibraryRoots(std::vector<LibraryRoot> roots) {
  std::ranges::sort(roots, std::greater(), [](const LibraryRoot& root) {
    return root.prefix.size();
  });
  library_roots = new LibraryRoots{std::move(roots), library_roots};
}

Ownership ownershipOf(std::string_view file) {
  if (file.starts_with("<frozen ")) {
    return {Owner::Library};
  }
  if (isInductors(file) || file.starts_with("<eval_with_key>") ||
      file == "<string>") {
    return {Owner::Generated};
  }
  if (const auto* roots = library_roots.load()) {
    for (const LibraryRoot& root : roots->longest_first) {
      if (file.starts_with(root.prefix)) {
        return {Owner::Library, root.root_bytes};
      }
    }
  }
  return {};
}

} // namespace recscope::recording
