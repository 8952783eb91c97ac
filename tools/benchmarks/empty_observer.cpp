// Callbacks that do nothing, for the kinds that a recording observes. What
// they cost is LibTorch's part of observing, which no observer can avoid.

#include <ATen/record_function.h>
#include <recscope/recscope.h>

extern "C" {

RECSCOPE_API at::CallbackHandle addEmptyObserver(bool ops) {
  return at::addGlobalCallback(
      at::RecordFunctionCallback(
          [](const at::RecordFunction& /*fn*/) {
            return std::unique_ptr<at::ObserverContext>();
          },
          [](const at::RecordFunction& /*fn*/, at::ObserverContext* /*ctx*/) {})
          .scopes(
              {at::RecordScope::USER_SCOPE,
               ops ? at::RecordScope::FUNCTION : at::RecordScope::USER_SCOPE,
               at::RecordScope::BACKWARD_FUNCTION}));
}

RECSCOPE_API void removeEmptyObserver(at::CallbackHandle handle) {
  at::removeCallback(handle);
}
}
