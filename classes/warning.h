#pragma once

#include <string_view>

namespace recscope {

/// The one way in which the plugin reports trouble that the job did not ask to
/// hear of. It writes a line to standard error, if the job still has that. It
/// takes no lock and cannot throw, whereas a warning of LibTorch's becomes an
/// exception in a job that treats warnings as errors.
void warn(std::string_view message) noexcept;

} // namespace recscope
