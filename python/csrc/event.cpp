#include "python/csrc/event.h"

#include <array>

#include "observers/inputs.h"
#include "observers/kinds.h"
#include "python/csrc/convert.h"

namespace recscope::python {
namespace {

struct Wrapper {
  PyObject base;
  Event event;
};

Event& eventOf(PyObject* self) {
  return reinterpret_cast<Wrapper*>(self)->event;
}

template <auto Member>
PyObject* get(PyObject* self, void* /*closure*/) {
  return toPython(eventOf(self).*Member);
}

PyObject* getKind(PyObject* self, void* /*closure*/) {
  return toPython(observers::nameOf(eventOf(self).kind));
}

PyObject* getPath(PyObject* self, void* /*closure*/) {
  return guarded([&] { return toTuple(eventOf(self).path()); });
}

PyObject* getParent(PyObject* self, void* /*closure*/) {
  const auto& parent = eventOf(self).parent;
  return parent ? wrapEvent(*parent) : Py_NewRef(Py_None);
}

PyObject* getInputs(PyObject* self, void* /*closure*/) {
  if (!eventOf(self).inputs_owner) {
    Py_RETURN_NONE;
  }
  const Ref take = importFrom("recscope._observe", "take_inputs");
  return !take ? nullptr : guarded([&] {
    observers::offerInputs(eventOf(self));
    return PyObject_CallNoArgs(take.get());
  });
}

PyObject* represent(PyObject* self) {
  const Ref path(getPath(self, nullptr));
  const Ref kind(path ? getKind(self, nullptr) : nullptr);
  return kind
      ? PyUnicode_FromFormat("<recscope.Event %U %R>", kind.get(), path.get())
      : nullptr;
}

void deallocate(PyObject* self) {
  eventOf(self).~Event();
  PyObject_Free(self);
}

std::array<PyGetSetDef, 10> attributes = {{
    {"name", &get<&Event::name>},
    {"args", &get<&Event::args>},
    {"kind", &getKind},
    {"sequence_nr", &get<&Event::sequence_nr>},
    {"thread_id", &get<&Event::thread_id>},
    {"inputs", &getInputs},
    {"parent", &getParent},
    {"path", &getPath},
    {"duration_ns", &get<&Event::duration_ns>},
    {},
}};

PyTypeObject event_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "recscope.Event",
    .tp_basicsize = sizeof(Wrapper),
    .tp_dealloc = &deallocate,
    .tp_repr = &represent,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_doc = "What an observer is told. It never changes, and may be kept.",
    .tp_getset = attributes.data(),
};

} // namespace

PyObject* wrapEvent(const Event& event) {
  return guarded([&] {
    Event copy = event;
    auto* self = PyObject_New(Wrapper, &event_type);
    if (self != nullptr) {
      new (&self->event) Event(std::move(copy));
    }
    return reinterpret_cast<PyObject*>(self);
  });
}

bool addEventType(PyObject* module) {
  return PyModule_AddType(module, &event_type) == 0;
}

} // namespace recscope::python
