// Samples the main thread from Python's start until torch is imported, since
// the plugin cannot be loaded before that. This is the module recscope._early.
// It lives in the same shared library as recscope._C, and bootstrap.py loads it
// separately.
#pragma once

namespace recscope::python {

/// Stops the early sampler, and gives its samples to the plugin. The caller
/// must hold the GIL.
void handOverEarlySamples();

} // namespace recscope::python
