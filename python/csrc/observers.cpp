#include "python/csrc/bindings.h"

namespace recscope::python {
namespace {

class Event {
 public:
  explicit Event(const RecscopeEvent* event) : copy_(plugin.copy_event(event)) {
    if (!copy_) {
      throw std::bad_alloc();
    }
  }

  RecscopeEventFields fields() const {
    return plugin.describe_event(copy_.get());
  }

  py::tuple path() const {
    py::list names;
    for (const RecscopeEvent* event = copy_.get(); event != nullptr;) {
      const RecscopeEventFields each = plugin.describe_event(event);
      names.append(decode({each.name.data, each.name.size}));
      event = each.parent;
    }
    names.attr("reverse")();
    return names;
  }

  py::object inputs() const {
    if (!fields().has_inputs) {
      return py::none();
    }
    const py::object take = py::module_::import("torch")
                                .attr("ops")
                                .attr("recscope")
                                .attr("_take_inputs");
    check(plugin.offer_inputs(copy_.get()));
    return take();
  }

 private:
  struct Free {
    void operator()(RecscopeEvent* event) const {
      plugin.free_event(event);
    }
  };

  std::unique_ptr<RecscopeEvent, Free> copy_;
};

template <RecscopeText RecscopeEventFields::* Field>
py::object getText(const Event& event) {
  const RecscopeText text = event.fields().*Field;
  return text.data != nullptr ? py::object(decode({text.data, text.size}))
                              : py::none();
}

template <int64_t RecscopeEventFields::* Field>
int64_t getNumber(const Event& event) {
  return event.fields().*Field;
}

std::optional<Event> getParent(const Event& event) {
  const RecscopeEvent* parent = event.fields().parent;
  return parent != nullptr ? std::optional(Event(parent)) : std::nullopt;
}

std::optional<int64_t> getDuration(const Event& event) {
  const int64_t ns = event.fields().duration_ns;
  return ns >= 0 ? std::optional(ns) : std::nullopt;
}

// `function` is borrowed. Python keeps it until it has removed the observer.
void callBack(void* function, const RecscopeEvent* event) {
  const CallIntoPython call;
  const Ref owner(Py_NewRef(static_cast<PyObject*>(function)));
  const py::object wrapped = py::cast(Event(event));
  const Ref result(PyObject_CallOneArg(owner.get(), wrapped.ptr()));
}

// Removing or freeing an observer waits for its callbacks, which may be waiting
// for the GIL. So both release the GIL.
class Observer {
 public:
  Observer(
      py::handle on_enter,
      py::handle on_exit,
      const std::vector<std::string>& kinds,
      bool inputs,
      double sample) {
    std::vector<RecscopeText> texts;
    std::ranges::transform(kinds, std::back_inserter(texts), &textOf);
    const RecscopeObserverOptions options{
        .call = &callBack,
        .on_enter = on_enter.is_none() ? nullptr : on_enter.ptr(),
        .on_exit = on_exit.is_none() ? nullptr : on_exit.ptr(),
        .kinds = texts.data(),
        .num_kinds = texts.size(),
        .inputs = inputs,
        .sample = sample};
    check(plugin.add_observer(&options, &observer_));
  }
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;

  ~Observer() {
    const WithoutGil released;
    plugin.free_observer(observer_);
  }

  void remove() {
    const WithoutGil released;
    plugin.remove_observer(observer_);
  }

 private:
  RecscopeObserver* observer_ = nullptr;
};

} // namespace

void bindObservers(py::module_& module) {
  using Fields = RecscopeEventFields;
  py::class_<Event>(
      module,
      "Event",
      py::is_final(),
      "What an observer is told. It never changes, and may be kept.")
      .def_property_readonly("name", &getText<&Fields::name>)
      .def_property_readonly("args", &getText<&Fields::args>)
      .def_property_readonly("kind", &getText<&Fields::kind>)
      .def_property_readonly("sequence_nr", &getNumber<&Fields::sequence_nr>)
      .def_property_readonly("thread_id", &getNumber<&Fields::thread_id>)
      .def_property_readonly("inputs", &Event::inputs)
      .def_property_readonly("parent", &getParent)
      .def_property_readonly("path", &Event::path)
      .def_property_readonly("duration_ns", &getDuration)
      .def(
          "__repr__",
          [](const Event& event) {
            return py::str("<recscope.Event {} {!r}>")
                .format(getText<&Fields::kind>(event), event.path());
          })
      .attr("__module__") = "recscope";

  py::class_<Observer>(module, "Observer")
      .def(
          py::init<
              py::handle,
              py::handle,
              const std::vector<std::string>&,
              bool,
              double>())
      .def("remove", &Observer::remove);
}

} // namespace recscope::python
