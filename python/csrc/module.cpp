#include "python/csrc/graph_labels.h"
#include "python/csrc/label.h"
#include "python/csrc/python.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): CPython derives the name
PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef definition = {
      .m_base = PyModuleDef_HEAD_INIT,
      .m_name = "recscope._C",
      .m_size = -1,
  };
  recscope::python::Ref module(PyModule_Create(&definition));
  if (!module || !recscope::python::addLabelType(module.get()) ||
      !recscope::python::addGraphLabels(module.get())) {
    return nullptr;
  }
  return module.release();
}
