#pragma once

#include <ATen/core/ivalue.h>

#include <span>

namespace recscope::observers::close_ups {

/// Returns the bits of recording::Transfer for an operator. It recognizes only
/// the few operators that all others call in order to copy between the host and
/// a device, or to wait for a device.
uint8_t transferOf(std::string_view name, std::span<const c10::IValue> values);

} // namespace recscope::observers::close_ups
