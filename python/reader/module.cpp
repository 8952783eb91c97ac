// recscope._reader, which needs neither torch nor the plugin.

#include <array>

#include "python/csrc/convert.h"
#include "recording/chrome_trace.h"
#include "recording/run.h"

namespace recscope::python {
namespace {

using recording::Event;
using recording::Run;

struct Reader {
  PyObject base;
  const Run* run;
};

const Run& runOf(PyObject* self) {
  return *reinterpret_cast<Reader*>(self)->run;
}

PyObject* create(PyTypeObject* type, PyObject* args, PyObject* /*keywords*/) {
  const char* path = nullptr;
  if (PyArg_ParseTuple(args, "y", &path) == 0) {
    return nullptr;
  }
  return guarded([&] {
    auto run = withoutGil([&] { return std::make_unique<const Run>(path); });
    PyObject* self = type->tp_alloc(type, 0);
    if (self != nullptr) {
      reinterpret_cast<Reader*>(self)->run = run.release();
    }
    return self;
  });
}

void deallocate(PyObject* self) {
  delete &runOf(self);
  Py_TYPE(self)->tp_free(self);
}

PyObject* nodes(const Run& run) {
  return toTuple(run.nodes(), [](const Run::Node& node) {
    return Py_BuildValue("IN", node.parent, toPython(node.name));
  });
}

PyObject* stats(const Run& run) {
  return toTuple(run.stats(), [](const Run::Row& row) {
    return toTuple(
        std::to_array<std::optional<uint64_t>>(
            {row.node,
             row.count,
             row.total_ns,
             row.self_ns,
             row.min_ns,
             row.max_ns,
             row.p50_ns,
             row.p90_ns,
             row.p99_ns,
             row.backward_ns}));
  });
}

PyObject* describe(
    const Run::Process& process,
    const std::vector<Event>& events) {
  const int32_t rank = process.contents.header.identity.rank;
  return toTuple(events, [&](const Event& event) {
    return Py_BuildValue(
        "NINNNIIN",
        toPython(process.nameOf(event)),
        process.nodes[event.path],
        toPython(event.args),
        toPython(process.unixNs(event.start_ns)),
        toPython(
            event.end_ns == 0 ? std::nullopt
                              : std::optional(process.unixNs(event.end_ns))),
        event.pid,
        event.tid,
        toPython(rank < 0 ? std::nullopt : std::optional(rank)));
  });
}

template <std::vector<Event> recording::Contents::* List>
PyObject* events(const Run& run) {
  return toTuple(run.processes(), [](const Run::Process& process) {
    return describe(process, process.contents.*List);
  });
}

PyObject* kept(const Run& run) {
  return toTuple(run.processes(), [](const Run::Process& process) {
    return toTuple(process.contents.kept, [&](const auto& events) {
      return describe(process, events);
    });
  });
}

PyObject* losses(const Run& run) {
  return toTuple(run.losses(), [](const auto& loss) {
    return Py_BuildValue("NN", toPython(loss.first), toPython(loss.second));
  });
}

PyObject* problems(const Run& run) {
  return toTuple(run.problems());
}

template <PyObject* (*Query)(const Run&)>
PyMethodDef query(const char* name) {
  const PyCFunction call = [](PyObject* self, PyObject* /*unused*/) {
    return guarded([&] { return Query(runOf(self)); });
  };
  return {name, call, METH_NOARGS, nullptr};
}

PyObject* writeTrace(PyObject* self, PyObject* write) {
  return guarded([&] {
    recording::writeChromeTrace(runOf(self), [&](std::string_view piece) {
      // A backslash escape for a stray byte would not be valid in JSON.
      const Ref text(toPython(piece, "replace"));
      if (!text || !Ref(PyObject_CallOneArg(write, text.get()))) {
        throw PythonError();
      }
    });
    Py_RETURN_NONE;
  });
}

std::array<PyMethodDef, 9> methods = {{
    query<&nodes>("nodes"),
    query<&stats>("stats"),
    query<&events<&recording::Contents::finished>>("finished"),
    query<&events<&recording::Contents::open>>("open"),
    query<&kept>("kept"),
    query<&losses>("losses"),
    query<&problems>("problems"),
    {"write_trace", &writeTrace, METH_O, nullptr},
    {},
}};

PyTypeObject reader_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "recscope._reader.Reader",
    .tp_basicsize = sizeof(Reader),
    .tp_dealloc = &deallocate,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_methods = methods.data(),
    .tp_new = &create,
};

} // namespace
} // namespace recscope::python

// NOLINTNEXTLINE(bugprone-reserved-identifier): CPython derives the name
PyMODINIT_FUNC PyInit__reader() {
  static PyModuleDef definition = {
      .m_base = PyModuleDef_HEAD_INIT,
      .m_name = "recscope._reader",
      .m_size = -1,
  };
  recscope::python::Ref module(PyModule_Create(&definition));
  if (!module ||
      PyModule_AddType(module.get(), &recscope::python::reader_type) < 0) {
    return nullptr;
  }
  return module.release();
}
