// Implements replace_torch_labels, which gives PyTorch's own record_function
// class faster methods that are written in C.
//
// The class stays the same object, so a library that imported it earlier gets
// faster too. A method that is looked up on the class is still PyTorch's
// function, which is what TorchScript and Dynamo read. The C methods leave
// every unusual case to those functions.
#pragma once

#include "python/csrc/convert.h"

namespace recscope::python {

void bindTorchLabel(py::module_& module);

} // namespace recscope::python
