#include "classes/scope_handle.h"

#include <torch/custom_class.h>
#include <torch/version.h>

#include "classes/context.h"
#include "classes/shared_label.h"
#include "classes/torch_private.h"
#include "classes/warning.h"

namespace recscope {

ScopeHandle::ScopeHandle(std::string name, std::optional<std::string> args)
    : name_(std::move(name)), args_(std::move(args)) {}

c10::intrusive_ptr<ScopeHandle> ScopeHandle::open(
    std::string name,
    std::optional<std::string> args) {
  auto handle =
      c10::make_intrusive<ScopeHandle>(std::move(name), std::move(args));
  handle->begin();
  return handle;
}

c10::intrusive_ptr<ScopeHandle> ScopeHandle::adopt(
    std::shared_ptr<at::RecordFunction> record) {
  auto handle = c10::make_intrusive<ScopeHandle>(record->name(), std::nullopt);
  handle->adopted_ = std::move(record);
  handle->state_ = State::Open;
  return handle;
}

c10::intrusive_ptr<ScopeHandle> ScopeHandle::adopt(
    Scope scope,
    std::string name,
    std::optional<std::string> args) {
  auto handle =
      c10::make_intrusive<ScopeHandle>(std::move(name), std::move(args));
  handle->scope_ = std::move(scope);
  handle->state_ = State::Open;
  return handle;
}

bool ScopeHandle::claim(State from) {
  return state_.compare_exchange_strong(
      from, State::Changing, std::memory_order_acquire);
}

void ScopeHandle::begin() {
  if (claim(State::Closed)) {
    scope_ = args_ ? Scope(name_, *args_) : Scope(name_);
    state_.store(State::Open, std::memory_order_release);
  }
}

void ScopeHandle::end() {
  if (claim(State::Open)) {
    scope_.end();
    if (const auto adopted = std::move(adopted_)) {
      adopted->end();
    }
    state_.store(State::Closed, std::memory_order_release);
  }
}

void ScopeHandle::detach() {
  if (claim(State::Open)) {
    moveScope(scope_, Move::Detach);
    state_.store(State::Open, std::memory_order_release);
  }
}

bool ScopeHandle::isOpen() const {
  return state_.load(std::memory_order_acquire) == State::Open;
}

namespace {

using Self = c10::intrusive_ptr<ScopeHandle>;
using Pickled = std::tuple<std::string, std::optional<std::string>>;

void defineClass() {
  torch::class_<ScopeHandle>("recscope", "_RecordFunction")
      .def(
          torch::init<std::string, std::optional<std::string>>(),
          "A scope that begins with `with`.",
          {torch::arg("name"), torch::arg("args") = torch::arg::none()})
      .def("name", [](const Self& self) { return self->name(); })
      .def("args", [](const Self& self) { return self->args(); })
      .def("is_open", &ScopeHandle::isOpen)
      .def("end", &ScopeHandle::end)
      .def(
          "__enter__",
          [](const Self& self) {
            self->begin();
            return self;
          })
      .def(
          "__exit__",
          [](const Self& self,
             const c10::IValue& /*type*/,
             const c10::IValue& /*value*/,
             const c10::IValue& /*traceback*/) { self->end(); })
      .def_pickle(
          [](const Self& self) { return Pickled(self->name(), self->args()); },
          [](Pickled state) {
            return c10::make_intrusive<ScopeHandle>(
                std::move(std::get<0>(state)), std::move(std::get<1>(state)));
          });
}

} // namespace

bool registerScopeHandle() {
  static const bool registered = [] {
    // An exception would abort the process: this runs inside dlopen.
    if (!torch_private::isBuiltForLoadedTorch()) {
      warn(
          "the plugin was built for torch " TORCH_VERSION
          " and stays off under this release. `recscope build` prints the "
          "path of the one to load.");
      return false;
    }
    if (torch::getCustomClass(ScopeHandle::kTypeName) != nullptr) {
      return false;
    }
    defineClass();
    defineSharedLabel();
    return true;
  }();
  return registered;
}

} // namespace recscope
