#include "python/csrc/graph_labels.h"
#include "python/csrc/label.h"
#include "python/csrc/observers.h"
#include "python/csrc/python.h"
#include "python/csrc/recorder.h"
#include "python/csrc/tasks.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): CPython derives the name
PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef definition = {
      .m_base = PyModuleDef_HEAD_INIT,
      .m_name = "recscope._C",
      .m_size = -1,
  };
  using namespace recscope::python;
  Ref module(PyModule_Create(&definition));
  if (!module || !addLabelType(module.get()) || !addGraphLabels(module.get()) ||
      !addObservers(module.get()) || !addRecorder(module.get()) ||
      !addTasks(module.get())) {
    return nullptr;
  }
  return module.release();
}
