// replace_torch_labels: methods in C for PyTorch's own record_function class.
//
// The class stays the same object, so a library that imported it earlier gains
// too. Asked through the class, each method is still PyTorch's function, which
// is what TorchScript and Dynamo read. Whatever is out of the ordinary is left
// to those functions.
#pragma once

#include "python/csrc/convert.h"

namespace recscope::python {

void bindTorchLabel(py::module_& module);

} // namespace recscope::python
