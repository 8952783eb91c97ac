#include "classes/warning.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>

namespace recscope {

void warn(std::string_view message) noexcept {
  // A job that has closed standard error gets its number for the next file that
  // it opens. Unlike a standard stream, that file is closed on exec.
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
