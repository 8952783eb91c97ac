// Callbacks that do nothing, for the kinds that `ops=True` records. What they
// cost is LibTorch's part of observing, which no observer can avoid.

#include <ATen/record_function.h>
#include <recscope/recscope.h>

extern "C" {

RECSCOPE_API at::CallbackHandle addEmptyObserver() {
  return at::addGlobalCallback(
      at::RecordFunctionCallback(
          [](const at::RecordFunction& /*fn*/) {
            return std::unique_ptr<at::ObserverContext>();
          },
          [](const at::RecordFunction& /*fn*/, at::ObserverContext* /*ctx*/) {})
          .scopes(
              {at::RecordScope::USER_SCOPE,
               at::RecordScope::FUNCTION,
               at::RecordScope::BACKWARD_FUNCTION}));
}

RECSCOPE_API void removeEmptyObserver(at::CallbackHandle handle) {
  at::removeCallback(handle);
}
}
