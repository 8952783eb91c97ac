// Callbacks that do nothing, for the kinds that a recording observes. What
// they cost is LibTorch's part of observing, which no observer can avoid.

#include <ATen/record_function.h>
#include <recscope/recscope.h>

extern "C" {

RECSCOPE_API at::CallbackHandle addEmptyObserver(bool nodes, bool ops) {
  using enum at::RecordScope;
  return at::addGlobalCallback(
      at::RecordFunctionCallback(
          [](const at::RecordFunction& /*fn*/) {
            return std::unique_ptr<at::ObserverContext>();
          },
          [](const at::RecordFunction& /*fn*/, at::ObserverContext* /*ctx*/) {})
          .scopes(
              {USER_SCOPE,
               nodes ? BACKWARD_FUNCTION : USER_SCOPE,
               ops ? FUNCTION : USER_SCOPE}));
}

RECSCOPE_API void removeEmptyObserver(at::CallbackHandle handle) {
  at::removeCallback(handle);
}
}
