// Tells the user's Python files from those of libraries and from generated
// code.
#pragma once

#include <string>
#include <vector>

#include "recording/format/steps.h"

namespace recscope::recording {

/// A file belongs to a library if its path begins with the `prefix` of one of
/// these.
struct LibraryRoot {
  std::string prefix;
  // The length of the part of `prefix` that is an entry of sys.path.
  size_t root_bytes;
};

/// Sets the roots for the whole process, and for the children that it forks.
void setLibraryRoots(std::vector<LibraryRoot> roots);

struct Ownership {
  Owner owner = Owner::User;
  size_t root_bytes = 0;
};

/// Says whose code `file` is. It takes no lock.
Ownership ownershipOf(std::string_view file);

} // namespace recscope::recording
