// Tells a close-up which module is being called. It runs no Python.
#pragma once

#include "python/csrc/plugin.h"

namespace recscope::python {

/// Reports a module's call as a layer for as long as it lives, if a close-up is
/// observing this thread. The module gets the name that it has in
/// named_modules() of the first model that was called and contains it.
class OpenLayer {
 public:
  explicit OpenLayer(PyObject* module) {
    if (const uint64_t serial = plugin.close_up()) [[unlikely]] {
      token_ = begin(module, serial);
    }
  }
  OpenLayer(const OpenLayer&) = delete;
  OpenLayer& operator=(const OpenLayer&) = delete;

  ~OpenLayer() {
    if (token_ != 0) [[unlikely]] {
      plugin.end_layer(token_);
    }
  }

 private:
  static uint64_t begin(PyObject* module, uint64_t serial);

  uint64_t token_ = 0;
};

} // namespace recscope::python
