// Another project's operator, which labels its own work.

#include <recscope/recscope.h>
#include <torch/library.h>

namespace {

int64_t twice(int64_t number) {
  const recscope::Scope scope("twice", std::to_string(number));
  return 2 * number;
}

} // namespace

TORCH_LIBRARY(extension, library) {
  library.def("twice", &twice);
}
