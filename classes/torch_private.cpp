#include "classes/torch_private.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/dispatch/ObservedOperators.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <dlfcn.h>
#include <kineto/libkineto.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/jit/runtime/operator.h>
#include <torch/csrc/profiler/orchestration/observer.h>
#include <torch/version.h>

#include <list>
#include <mutex>
#include <typeinfo>

#include "classes/fork.h"

namespace recscope::torch_private {
namespace {

using torch::profiler::impl::ProfilerStateBase;
using DebugInfo = c10::ThreadLocalDebugInfo;

// This subclass exists to reach two protected members of ProfilerStateBase, and
// is never instantiated.
struct ProfilerState : ProfilerStateBase {
  // The handle is unique to a session while it collects. The session sets it to
  // zero before it frees its events.
  static at::CallbackHandle callbackOf(const ProfilerStateBase& state) {
    return state.*(&ProfilerState::handle_);
  }

  // A session that stops holds this mutex while it consumes and frees its
  // events.
  static std::mutex& mutexOf(ProfilerStateBase& state) {
    return state.*(&ProfilerState::state_mutex_);
  }

  template <typename Base = ProfilerStateBase>
  static Base* ofThisThread() {
    if constexpr (requires { Base::getTLS(); }) {
      return Base::getTLS();
    } else {
      return Base::get(/*global=*/false);
    }
  }

  // Returns a shared_ptr in later releases, and a raw pointer in earlier ones.
  template <typename Base = ProfilerStateBase>
  static auto ofAllThreads() {
    if constexpr (requires { Base::getGlobal(); }) {
      // getGlobal takes a lock of LibTorch's, which must not be held during a
      // fork.
      const std::scoped_lock lock(forkSafeLock(__builtin_thread_pointer()));
      return Base::getGlobal();
    } else {
      return Base::get(/*global=*/true);
    }
  }

  static at::CallbackHandle callbackOfAllThreads() {
    const auto state = ofAllThreads();
    return state ? callbackOf(*state) : at::INVALID_CALLBACK_HANDLE;
  }
};

// Installs a DebugInfo for as long as it lives. Unlike c10::DebugInfoGuard, it
// can install a null one.
class DebugInfoSwap {
 public:
  explicit DebugInfoSwap(std::shared_ptr<DebugInfo> info)
      : previous_(DebugInfo::current()) {
    DebugInfo::_forceCurrentDebugInfo(std::move(info));
  }
  DebugInfoSwap(const DebugInfoSwap&) = delete;
  DebugInfoSwap& operator=(const DebugInfoSwap&) = delete;
  ~DebugInfoSwap() {
    DebugInfo::_forceCurrentDebugInfo(std::move(previous_));
  }

 private:
  std::shared_ptr<DebugInfo> previous_;
};

// Kineto's end callback looks up a profiler session through the thread that
// ends the record, and then writes through a pointer into the session that saw
// the start, which may have been freed. This record wraps the end callbacks, so
// that Kineto's finds the original session or none.
class ProfiledRecord final : public at::RecordFunction {
 public:
  ProfiledRecord(
      at::StepCallbacks&& callbacks,
      ProfilerStateBase* thread_session,
      at::CallbackHandle global_session)
      : at::RecordFunction(intercepted(callbacks)),
        originals_(std::move(callbacks.callbacks_)),
        thread_session_(thread_session),
        session_owner_(DebugInfo::current()),
        global_session_(global_session) {}

  ProfiledRecord(const ProfiledRecord&) = delete;
  ProfiledRecord& operator=(const ProfiledRecord&) = delete;

  ~ProfiledRecord() override {
    // The base's destructor would call end() only after our members are gone.
    end();
  }

 private:
  using EndCallback = at::RecordFunctionCallback::EndCallback;

  static at::StepCallbacks intercepted(at::StepCallbacks callbacks) {
    for (auto& pair : callbacks.callbacks_) {
      pair.end_ = &onEnd;
    }
    return callbacks;
  }

  // Runs once for each original callback, in their order.
  static void onEnd(const at::RecordFunction& fn, at::ObserverContext* ctx) {
    const auto& self = static_cast<const ProfiledRecord&>(fn);
    const EndCallback original = self.originals_[self.num_ended_++].end_;
    if (original == nullptr) {
      return;
    }
    if (!isKinetos(ctx)) {
      // The legacy profiler assumes that any session it finds is its own, so a
      // session other than the one that saw the start is hidden from it.
      std::optional<DebugInfoSwap> swap;
      if (ProfilerState::ofThisThread() != self.thread_session_) {
        swap.emplace(nullptr);
      }
      original(fn, ctx);
    } else if (self.global_session_ != at::INVALID_CALLBACK_HANDLE) {
      self.endInGlobalSession(original, ctx);
    } else {
      self.endInThreadSession(original, ctx);
    }
  }

  // This compares the type's name, because the header that declares the type
  // needs Kineto's headers.
  static bool isKinetos(const at::ObserverContext* ctx) {
    return ctx != nullptr &&
        std::string_view(typeid(*ctx).name())
            .ends_with("KinetoObserverContextE");
  }

  void endInGlobalSession(EndCallback callback, at::ObserverContext* ctx)
      const {
    if (!ProfilerState::ofAllThreads() ||
        ProfilerState::callbackOfAllThreads() == global_session_) {
      callback(*this, ctx);
    }
  }

  void endInThreadSession(EndCallback callback, at::ObserverContext* ctx)
      const {
    // Stopping takes a session off its thread. One that is still there with no
    // callback was only paused, by toggle_collection_dynamic.
    if (ProfilerState::ofThisThread() == thread_session_ &&
        threadId() == currentThreadId() &&
        (isCollecting() || !at::hasThreadLocalCallbacks())) {
      callback(*this, ctx);
      return;
    }
    // Another thread may be stopping the session right now. If so, it has
    // either not freed its events yet or cleared its callback.
    std::unique_lock lock(
        ProfilerState::mutexOf(*thread_session_), std::defer_lock);
    if (isCollecting()) {
      lock.lock();
    }
    const bool live = lock.owns_lock() && isCollecting();
    const DebugInfoSwap swap(live ? session_owner_ : nullptr);
    callback(*this, ctx);
  }

  bool isCollecting() const {
    return ProfilerState::callbackOf(*thread_session_) !=
        at::INVALID_CALLBACK_HANDLE;
  }

  at::StepCallbacks::StartEndPairs originals_;
  mutable size_t num_ended_ = 0;
  ProfilerStateBase* thread_session_;
  // Keeps *thread_session_ alive, so no later session can take its address.
  std::shared_ptr<DebugInfo> session_owner_;
  at::CallbackHandle global_session_;
};

struct IgnoreWarnings final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

template <typename Function>
Function* pythonSymbol(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

// Returns text such as "ValueError: message" if `value` holds a Python
// exception. The plugin must not link Python, so it looks up Python's functions
// at run time. A Python object proves that the process has them.
std::optional<std::string> describePythonException(const c10::IValue& value) {
  if (!value.isPyObject()) {
    return std::nullopt;
  }
  const int gil = pythonSymbol<int()>("PyGILState_Ensure")();
  void* type = pythonSymbol<void*(void*)>("PyObject_Type")(value.toPyObject());
  std::optional<std::string> description;
  if (pythonSymbol<int(void*, void*)>("PyType_IsSubtype")(
          type, *pythonSymbol<void*>("PyExc_BaseException")) != 0) {
    description =
        pythonSymbol<const char*(void*)>("PyExceptionClass_Name")(type);
  }
  pythonSymbol<void(void*)>("Py_DecRef")(type);
  pythonSymbol<void(int)>("PyGILState_Release")(gil);
  if (description) {
    *description += ": " + value.toPyObjectHolder()->toStr();
  }
  return description;
}

} // namespace

bool isBuiltForLoadedTorch() {
  // The top three bytes are the major, minor and patch versions.
  const uint64_t loaded = aoti_torch_abi_version();
  return (loaded >> 56U) == TORCH_VERSION_MAJOR &&
      ((loaded >> 48U) & 0xffU) == TORCH_VERSION_MINOR;
}

std::unique_ptr<at::RecordFunction> makeRecord(at::StepCallbacks&& callbacks) {
  auto* thread_session = ProfilerState::ofThisThread();
  const auto global_session = ProfilerState::callbackOfAllThreads();
  if (thread_session == nullptr &&
      global_session == at::INVALID_CALLBACK_HANDLE) {
    return std::make_unique<at::RecordFunction>(std::move(callbacks));
  }
  return std::make_unique<ProfiledRecord>(
      std::move(callbacks), thread_session, global_session);
}

std::optional<AutogradNode> autogradNodeOf(
    const at::RecordFunction& fn,
    std::string_view name) {
  constexpr std::string_view kEngine = "autograd::engine::evaluate_function: ";
  const bool is_own = fn.scope() == at::RecordScope::BACKWARD_FUNCTION;
  if ((!is_own && !name.starts_with(kEngine)) ||
      c10::impl::TorchDispatchModeTLS::get_mode(
          c10::impl::TorchDispatchModeKey::FAKE)) {
    return std::nullopt;
  }
  if (is_own) {
    return AutogradNode{
        fn.forwardThreadId(), static_cast<uint64_t>(fn.seqNr())};
  }
  const auto node = torch::autograd::get_current_node();
  return node
      ? std::optional(AutogradNode{node->thread_id(), node->sequence_nr()})
      : std::nullopt;
}

bool hasPlainSizes(const c10::TensorImpl& tensor) {
  return !tensor.is_python_dispatch() && !tensor.is_nested() &&
      !tensor.has_symbolic_sizes_strides() && tensor.dtype_initialized() &&
      !tensor.key_set().has_backend(c10::BackendComponent::LazyBit) &&
      !tensor.is_xla();
}

int currentBackwardPass() {
  return torch::autograd::get_current_graph_task_id();
}

void whenBackwardPassEnds(void (*action)()) {
  torch::autograd::Engine::get_default_engine().queue_callback(action);
}

at::Tensor gradientStoredBy(const at::RecordFunction& node) {
  if (std::string_view(node.name()) != "torch::autograd::AccumulateGrad") {
    return {};
  }
  const auto current = torch::autograd::get_current_node();
  const auto* storing =
      dynamic_cast<const torch::autograd::AccumulateGrad*>(current.get());
  return storing != nullptr && storing->variable.defined()
      ? gradientOf(*storing->variable.unsafeGetTensorImpl())
      : at::Tensor();
}

at::Tensor gradientOf(const c10::TensorImpl& tensor) {
  const c10::AutogradMetaInterface* autograd = tensor.autograd_meta();
  return autograd != nullptr ? autograd->grad() : at::Tensor();
}

c10::DataPtr& dataOf(c10::StorageImpl& storage) {
  return storage._mutable_data_ptr_no_checks();
}

at::RecordFunction* stockRecordOf(const at::Tensor& tensor) {
  const at::DataPtr& data = tensor.storage().data_ptr();
  return data.cast_context<at::RecordFunction>(
      caffe2::TypeMeta::Make<at::RecordFunction>().deleteFn());
}

void refreshCallbacks() {
  at::getStepCallbacks(at::RecordScope::USER_SCOPE);
}

bool isCapturing(c10::Stream stream) {
  return [&](const auto& guard) {
    if constexpr (requires { guard.isStreamCapturing(stream); }) {
      return guard.isStreamCapturing(stream);
    } else {
      return false;
    }
  }(*c10::impl::getDeviceGuardImpl(stream.device_type()));
}

const void* operatorProbe() {
  return &c10::impl::raw_local_dispatch_key_set;
}

// An operator's autograd kernel excludes the autograd dispatch key while the
// rest of the operator runs. Inference mode excludes that key too, but also
// takes ADInplaceOrView out of the included keys. The probed thread writes
// these words with no synchronization, and any value is a fair sample.
__attribute__((no_sanitize("thread"))) InOperator
inOperator(const void* probe) {
  const auto* keys =
      static_cast<const volatile c10::impl::PODLocalDispatchKeySet*>(probe);
  const c10::impl::PODLocalDispatchKeySet copy{
      keys->included_, keys->excluded_};
  if (!copy.excluded().has(c10::DispatchKey::AutogradFunctionality)) {
    return InOperator::No;
  }
  return copy.included().has(c10::DispatchKey::ADInplaceOrView)
      ? InOperator::Yes
      : InOperator::Unknown;
}

bool isKinetoActive() {
  // The symbol is looked up at run time, since LibTorch can be built without
  // Kineto.
  static const auto api = [] {
    void* torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    return reinterpret_cast<decltype(&libkineto::api)>(
        dlsym(torch, "_ZN9libkineto3apiEv"));
  }();
  return api != nullptr && api().isProfilerInitialized() &&
      api().activityProfiler().isActive();
}

uint64_t numGraphEdgesTo(c10::TensorImpl* leaf) {
  const at::Tensor tensor(
      c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::
          reclaim_copy(leaf));
  return torch::autograd::impl::try_get_grad_accumulator(tensor).use_count();
}

void hideFromObservers(const std::string& qualified_name) {
  c10::ObservedOperators::getUnobservedOperatorList().insert(qualified_name);
}

void replaceKernel(const c10::OperatorName& name, torch::CppFunction&& kernel) {
  // Releases register the old kernel under different dispatch keys. The new
  // kernel must take the same key, or some dispatch modes would still reach the
  // old one.
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(
      name.name.c_str(), name.overload_name.c_str());
  const auto key =
      op.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd)
      ? c10::DispatchKey::CompositeExplicitAutograd
      : c10::DispatchKey::CompositeImplicitAutograd;

  IgnoreWarnings ignore;
  const c10::WarningUtils::WarningHandlerGuard handler(&ignore);
  // LibTorch warns of an overridden kernel only once per process. WarnAlways
  // keeps this override from using up that warning, which the user may need.
  const c10::WarningUtils::WarnAlways always;
  // Leaked on purpose: daemon threads may call operators as the process exits.
  static auto& libraries = *new std::list<torch::Library>;
  torch::Library& library = libraries.emplace_back(
      torch::Library::IMPL,
      name.name.substr(0, name.name.find("::")),
      key,
      __FILE__,
      __LINE__);
  library.impl(c10::toString(name).c_str(), std::move(kernel));
}

void defineJitOperator(const std::string& schema, JitKernel kernel) {
  torch::jit::registerOperator(
      torch::jit::Operator(
          schema,
          torch::jit::Operation(kernel),
          c10::AliasAnalysisKind::CONSERVATIVE));
}

void replaceJitKernel(const c10::OperatorName& name, JitKernel kernel) {
  const auto op = torch::jit::findOperatorFor(name);
  TORCH_CHECK(op, "this LibTorch has no operator ", name);
  // The Operator is overwritten in place, because graphs and torch.ops hold on
  // to the object itself.
  *op = torch::jit::Operator(
      c10::toString(op->schema()),
      torch::jit::Operation(kernel),
      c10::AliasAnalysisKind::CONSERVATIVE);
}

void warnDeprecated(const std::string& message) {
  // Most of torch's bindings install a handler that forwards warnings to
  // Python. torch.ops does not, so under the default handler this warns through
  // Python directly.
  const auto* handler = c10::WarningUtils::get_warning_handler();
  auto* thread_state = pythonSymbol<void*()>("PyGILState_GetThisThreadState");
  if (typeid(*handler) != typeid(c10::WarningHandler) ||
      thread_state == nullptr || thread_state() == nullptr) {
    TORCH_WARN_DEPRECATION(message);
    return;
  }
  const int gil = pythonSymbol<int()>("PyGILState_Ensure")();
  const bool is_error =
      pythonSymbol<int(void*, const char*, ssize_t)>("PyErr_WarnEx")(
          *pythonSymbol<void*>("PyExc_DeprecationWarning"),
          message.c_str(),
          2) < 0;
  pythonSymbol<void()>("PyErr_Clear")();
  pythonSymbol<void(int)>("PyGILState_Release")(gil);
  TORCH_CHECK(!is_error, "DeprecationWarning: ", message);
}

c10::IValue valueOrThrow(c10::ivalue::Future& future) {
  c10::IValue value = future.value();
  if (const auto exception = describePythonException(value)) {
    throw std::runtime_error(*exception);
  }
  return value;
}

bool mayBeTracing() {
  constexpr c10::DispatchKeySet kTracers(
      {c10::DispatchKey::Tracer,
       c10::DispatchKey::PreDispatch,
       c10::DispatchKey::Python});
  return (c10::impl::tls_local_dispatch_key_set().included_.raw_repr() &
          kTracers.raw_repr()) != 0;
}

bool isMakingGraph() {
  using c10::impl::TorchDispatchModeKey;
  using Modes = c10::impl::TorchDispatchModeTLS;
  return mayBeTracing() &&
      (c10::impl::tls_local_dispatch_key_set().included_.has_any(
           c10::DispatchKeySet(
               {c10::DispatchKey::Tracer, c10::DispatchKey::PreDispatch})) ||
       Modes::get_mode(TorchDispatchModeKey::FAKE) ||
       Modes::get_mode(TorchDispatchModeKey::PROXY));
}

} // namespace recscope::torch_private
