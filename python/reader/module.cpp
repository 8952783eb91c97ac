// recscope._reader, which needs neither torch nor the plugin. _snapshot.py
// names the fields of each tuple.

#include <array>

#include "python/csrc/convert.h"
#include "recording/chrome_trace.h"
#include "recording/histogram.h"
#include "recording/straggler.h"

namespace recscope::python {
namespace {

using recording::Contents;
using recording::Event;
using recording::Process;
using recording::Run;
using recording::Tree;

struct Reader {
  PyObject base;
  const Run* run;
};

const Run& runOf(PyObject* self) {
  return *reinterpret_cast<Reader*>(self)->run;
}

template <typename... Values>
PyObject* tupleOf(const Values&... values) {
  const std::array<Ref, sizeof...(Values)> items = {Ref(toPython(values))...};
  return toTuple(items, [](const Ref& item) { return Py_XNewRef(item.get()); });
}

void call(PyObject* function, PyObject* arguments) {
  const Ref owned(arguments);
  if (!owned || !Ref(PyObject_CallObject(function, arguments))) {
    throw PythonError();
  }
}

std::optional<int32_t> rankFrom(PyObject* rank) {
  int number = 0;
  if (rank != Py_None && PyArg_Parse(rank, "i", &number) == 0) {
    throw PythonError();
  }
  return rank == Py_None ? std::nullopt : std::optional(number);
}

std::optional<int32_t> rankOf(const Process& process) {
  const int32_t rank = process.identity().rank;
  return rank < 0 ? std::nullopt : std::optional(rank);
}

PyObject* create(PyTypeObject* type, PyObject* args, PyObject* /*keywords*/) {
  const char* path = nullptr;
  int has_events = 1;
  PyObject* rank = Py_None;
  long long since_ns = std::numeric_limits<int64_t>::min();
  PyObject* on_progress = Py_None;
  if (PyArg_ParseTuple(
          args, "y|pOLO", &path, &has_events, &rank, &since_ns, &on_progress) ==
      0) {
    return nullptr;
  }
  return guarded([&] {
    Run::Options options{
        .detail = has_events != 0 ? recording::Detail::Events
                                  : recording::Detail::Summary,
        .rank = rankFrom(rank),
        .since_unix_ns = since_ns};
    if (on_progress != Py_None) {
      options.on_progress = [&](size_t done, size_t files) {
        call(on_progress, tupleOf(done, files));
      };
    }
    const auto read = [&] {
      return std::make_unique<const Run>(path, options);
    };
    auto run = options.on_progress ? read() : withoutGil(read);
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
  return toTuple(run.tree().nodes(), [](const Tree::Node& node) {
    return tupleOf(node.parent, node.name);
  });
}

PyObject* stats(const Run& run) {
  return toTuple(run.tree().stats(), [](const Tree::Row& row) {
    return tupleOf(
        row.node,
        row.count,
        row.total_ns,
        row.self_ns,
        row.min_ns,
        row.max_ns,
        row.p50_ns,
        row.p90_ns,
        row.p99_ns,
        row.backward_ns,
        row.gpu_ns,
        row.gpu_backward_ns);
  });
}

PyObject* histograms(const Run& run) {
  return toTuple(run.tree().nodes(), [](const Tree::Node& node) {
    return toTuple(node.totals.buckets, [](const auto& bucket) {
      return tupleOf(
          recording::lowestOf(bucket.first),
          recording::lowestOf(bucket.first + 1),
          bucket.second);
    });
  });
}

PyObject* kernels(const Run& run) {
  return toTuple(run.tree().nodes(), [](const Tree::Node& node) {
    return toTuple(node.kernels, [](const auto& entry) {
      const auto& [kernel, totals] = entry;
      return tupleOf(
          kernel.first, totals.count, totals.total_ns, kernel.second);
    });
  });
}

PyObject* processes(const Run& run) {
  return toTuple(run.processes(), [](const Process& process) {
    const Contents& contents = process.contents;
    return tupleOf(
        process.host(),
        process.identity().pid,
        rankOf(process),
        process.identity().world_size,
        process.identity().num_kept != 0,
        process.is_worker,
        static_cast<int>(process.state),
        contents.unixNs(contents.first_ns),
        contents.unixNs(contents.last_ns));
  });
}

PyObject* describe(const Process& process, std::span<const Event> events) {
  std::vector<const Event*> scopes;
  for (const Event& event : events) {
    if (event.type == recording::RecordType::Scope) {
      scopes.push_back(&event);
    }
  }
  const Contents& contents = process.contents;
  return toTuple(scopes, [&](const Event* event) {
    return tupleOf(
        contents.nameOf(*event),
        process.nodes[event->path],
        event->args,
        contents.unixNs(event->start_ns),
        event->end_ns == 0 ? std::nullopt
                           : std::optional(contents.unixNs(event->end_ns)),
        event->pid,
        event->tid,
        rankOf(process),
        event->task);
  });
}

template <std::vector<Event> Contents::* List>
PyObject* events(const Run& run) {
  return toTuple(run.processes(), [](const Process& process) {
    return describe(process, process.contents.*List);
  });
}

PyObject* latest(const Run& run) {
  return toTuple(run.processes(), [](const Process& process) {
    const auto& event = process.contents.latest;
    return describe(
        process, event ? std::span(&*event, 1) : std::span<const Event>());
  });
}

PyObject* kept(const Run& run) {
  return toTuple(run.processes(), [](const Process& process) {
    return toTuple(process.contents.kept, [&](const auto& events) {
      return describe(process, events);
    });
  });
}

template <typename Map>
PyObject* pairs(const Map& map) {
  return toTuple(map, [](const auto& entry) {
    return tupleOf(entry.first, entry.second);
  });
}

PyObject* losses(const Run& run) {
  return pairs(run.losses());
}

PyObject* collectiveTimes(const Run& run) {
  return pairs(recording::collectiveTimes(run));
}

PyObject* straggler(const Run& run) {
  const auto found = recording::findStraggler(run);
  return !found ? Py_NewRef(Py_None)
                : tupleOf(
                      found->rank,
                      found->waited_ns,
                      found->node,
                      found->is_backward,
                      found->lost_ns);
}

PyObject* problems(const Run& run) {
  return toTuple(run.problems());
}

template <PyObject* (*Query)(const Run&)>
PyMethodDef query(const char* name) {
  const PyCFunction function = [](PyObject* self, PyObject* /*unused*/) {
    return guarded([&] { return Query(runOf(self)); });
  };
  return {name, function, METH_NOARGS, nullptr};
}

// The finished scopes of one process, for a run that was read without them.
// Given two Unix times, it may leave out those that were not open between them.
PyObject* reread(PyObject* self, PyObject* args) {
  Py_ssize_t index = 0;
  long long start_ns = 0;
  long long end_ns = 0;
  if (PyArg_ParseTuple(args, "n|(LL)", &index, &start_ns, &end_ns) == 0) {
    return nullptr;
  }
  return guarded([&] {
    const Process& known = runOf(self).processes().at(index);
    recording::Period period;
    if (PyTuple_GET_SIZE(args) > 1) {
      const auto epoch_ns = static_cast<uint64_t>(known.identity().epoch_ns);
      period = {.start_ns = start_ns - epoch_ns, .end_ns = end_ns - epoch_ns};
    }
    Process process =
        readProcess(known.file, recording::Detail::Events, period);
    process.nodes = known.nodes;
    // Meanwhile it may have met new paths, or another may have taken its file.
    const bool is_same = process.contents.header.identity_checksum ==
        known.contents.header.identity_checksum;
    std::erase_if(process.contents.finished, [&](const Event& event) {
      return !is_same || event.path >= known.nodes.size();
    });
    return describe(process, process.contents.finished);
  });
}

PyObject* writeTrace(PyObject* self, PyObject* args) {
  PyObject* write = nullptr;
  PyObject* rank = Py_None;
  int is_slowest_only = 0;
  if (PyArg_ParseTuple(args, "O|Op", &write, &rank, &is_slowest_only) == 0) {
    return nullptr;
  }
  return guarded([&] {
    recording::writeChromeTrace(
        runOf(self),
        {.rank = rankFrom(rank), .is_slowest_only = is_slowest_only != 0},
        [&](std::string_view piece) {
          // A backslash escape for a stray byte would not be valid in JSON.
          call(write, Py_BuildValue("(N)", toPython(piece, "replace")));
        });
    Py_RETURN_NONE;
  });
}

auto methods = std::to_array<PyMethodDef>({
    query<&nodes>("nodes"),
    query<&stats>("stats"),
    query<&histograms>("histograms"),
    query<&kernels>("kernels"),
    query<&processes>("processes"),
    query<&events<&Contents::finished>>("finished"),
    query<&events<&Contents::open>>("open"),
    query<&latest>("latest"),
    query<&kept>("kept"),
    query<&losses>("losses"),
    query<&collectiveTimes>("collective_times"),
    query<&straggler>("straggler"),
    query<&problems>("problems"),
    {"reread", &reread, METH_VARARGS, nullptr},
    {"write_trace", &writeTrace, METH_VARARGS, nullptr},
    {},
});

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
