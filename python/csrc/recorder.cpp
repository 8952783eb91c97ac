#include "python/csrc/recorder.h"

#include <array>

#include "observers/gpu_unavailable.h"
#include "observers/recorder.h"
#include "python/csrc/convert.h"

namespace recscope::python {
namespace {

// (directory, ops, gpu, keep_slowest[, run, epoch_ns])
bool parseInvitation(PyObject* args, observers::Invitation& invitation) {
  const char* directory = nullptr;
  int ops = 0;
  int gpu = 0;
  const char* keep_slowest = nullptr;
  unsigned long long run = 0;
  long long epoch_ns = 0;
  if (PyArg_ParseTuple(
          args,
          "yppz|KL",
          &directory,
          &ops,
          &gpu,
          &keep_slowest,
          &run,
          &epoch_ns) == 0) {
    return false;
  }
  invitation = {
      .directory = directory,
      .options = {.ops = ops != 0, .gpu = gpu != 0},
      .run = run,
      .epoch_ns = epoch_ns};
  if (keep_slowest != nullptr) {
    invitation.options.keep_slowest = keep_slowest;
  }
  return true;
}

PyObject* startRecording(PyObject* /*module*/, PyObject* args) {
  observers::Invitation asked;
  return !parseInvitation(args, asked) ? nullptr : guarded([&] {
    try {
      const auto started = withoutGil([&] {
        return observers::startRecorder(asked.directory, asked.options);
      });
      return Py_BuildValue(
          "NN", toPython(started.run), toPython(started.epoch_ns));
    } catch (const observers::GpuUnavailable& error) {
      PyErr_SetString(PyExc_NotImplementedError, error.what());
      throw PythonError();
    }
  });
}

template <void (*Join)(const observers::Invitation&)>
PyObject* join(PyObject* /*module*/, PyObject* args) {
  observers::Invitation invitation;
  return !parseInvitation(args, invitation) ? nullptr : guarded([&] {
    Join(invitation);
    Py_RETURN_NONE;
  });
}

PyObject* stopRecording(PyObject* /*module*/, PyObject* args) {
  unsigned long long run = 0;
  if (PyArg_ParseTuple(args, "K", &run) == 0) {
    return nullptr;
  }
  withoutGil([&] { observers::stopRecorder(run); });
  Py_RETURN_NONE;
}

PyObject* setRank(PyObject* /*module*/, PyObject* args) {
  int rank = 0;
  unsigned int world_size = 0;
  if (PyArg_ParseTuple(args, "iI", &rank, &world_size) == 0) {
    return nullptr;
  }
  withoutGil([&] { observers::setRank(rank, world_size); });
  Py_RETURN_NONE;
}

template <void (*Function)()>
PyObject* call(PyObject* /*module*/, PyObject* /*unused*/) {
  return guarded([] {
    withoutGil(Function);
    Py_RETURN_NONE;
  });
}

std::array<PyMethodDef, 9> functions = {{
    {"check_gpu", &call<&observers::checkGpu>, METH_NOARGS, nullptr},
    {"attach_gpu", &call<&observers::attachGpu>, METH_NOARGS, nullptr},
    {"yield_gpu", &call<&observers::yieldGpuToProfiler>, METH_NOARGS, nullptr},
    {"start_recording", &startRecording, METH_VARARGS, nullptr},
    {"join_recording", &join<&observers::joinRecording>, METH_VARARGS, nullptr},
    {"host_recording", &join<&observers::hostRecording>, METH_VARARGS, nullptr},
    {"stop_recording", &stopRecording, METH_VARARGS, nullptr},
    {"set_rank", &setRank, METH_VARARGS, nullptr},
    {},
}};

} // namespace

bool addRecorder(PyObject* module) {
  return PyModule_AddFunctions(module, functions.data()) == 0;
}

} // namespace recscope::python
