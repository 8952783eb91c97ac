#include "classes/warning.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>

namespace recscope {

void warn(std::string_view message) noexcept {
  // If the job has closed standard error, the next file that it opens gets that
  // descriptor, and must not receive the warning. Unlike a standard stream,
  // such a file has the close-on-exec flag.
  if (fcntl(STDERR_FILENO, F_GETFD) != 0) {
    return;
  }
  const auto part = [](std::string_view text) {
    return iovec{const_cast<char*>(text.data()), text.size()};
  };
  const std::array parts = {part("recscope: "), part(message), part("\n")};
  [[maybe_unused]] const auto written =
      writev(STDERR_FILENO, parts.data(), parts.size());
}

} // namespace recscope
