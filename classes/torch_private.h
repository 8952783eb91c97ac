// Every use of LibTorch's private interfaces from C++, and every difference
// between its releases, is behind this header.
#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/core/stack.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/record_function_ops.h>
#include <torch/library.h>

#include <memory>
#include <string>

namespace recscope::torch_private {

/// Whether the LibTorch in this process is the release we were compiled for.
bool isBuiltForLoadedTorch();

/// Returns a RecordFunction that may end on any thread at any time. A plain one
/// writes to freed memory if it outlives the torch.profiler session that saw it
/// begin.
std::unique_ptr<at::RecordFunction> makeRecord(at::StepCallbacks&& callbacks);

/// Updates this thread's copy of LibTorch's list of callbacks. Call it just
/// before a fork. An update takes a lock, which the child could inherit from
/// another thread and then never get.
void refreshCallbacks();

/// Returns false if no tracer can be recording this thread's operators into a
/// graph. It is cheap enough to call for every scope.
bool mayBeTracing();

/// Whether this thread runs code to trace it, or on fake tensors.
bool isMakingGraph();

/// Whether `stream` is capturing a graph. It is always false in the releases of
/// torch that cannot tell.
bool isCapturing(c10::Stream stream);

/// Returns a pointer that another thread can pass to inOperator, to see whether
/// the calling thread is inside an operator. It is valid while the calling
/// thread lives.
const void* operatorProbe();

/// The answer is Unknown in inference mode, which looks like one long operator.
enum class InOperator : uint8_t { No, Yes, Unknown };

InOperator inOperator(const void* probe);

/// Whether torch.profiler is collecting or warming up, on any thread.
bool isKinetoActive();

/// How many nodes of live autograd graphs pass a gradient to `leaf`, give or
/// take a constant.
uint64_t numGraphEdgesTo(c10::TensorImpl* leaf);

/// The sequence number of a node that no forward operator made.
constexpr uint64_t kNoSequenceNumber = std::numeric_limits<uint64_t>::max();

struct AutogradNode {
  uint64_t forward_thread;
  uint64_t sequence_number;

  bool operator==(const AutogradNode&) const = default;
};

/// Returns the autograd node that `fn` runs, if `fn` is the node's own scope or
/// the scope that the engine opens around it. It ignores nodes that a compiler
/// runs on fake tensors to trace them.
std::optional<AutogradNode> autogradNodeOf(
    const at::RecordFunction& fn,
    std::string_view name);

/// Returns the id of the backward pass whose node this thread is running, or
/// -1.
int currentBackwardPass();

/// Arranges that the thread which finishes the current backward pass calls
/// `action`.
void whenBackwardPassEnds(void (*action)());

/// If `node` is an AccumulateGrad that this thread is running, returns the
/// gradient of its leaf. Otherwise it returns an undefined tensor.
at::Tensor gradientStoredBy(const at::RecordFunction& node);

/// Returns the gradient of `tensor`, or an undefined tensor if there is none.
/// It runs no override that a tensor subclass defines.
at::Tensor gradientOf(const c10::TensorImpl& tensor);

/// Returns false if asking `tensor` for its sizes or its device could throw, or
/// run the job's own code.
bool hasPlainSizes(const c10::TensorImpl& tensor);

/// Returns the data pointer of `storage`, without triggering a copy on write or
/// the checks that make a fake tensor warn or throw.
c10::DataPtr& dataOf(c10::StorageImpl& storage);

/// What torch.classes.profiler._RecordFunction holds.
using TorchHandle = torch::autograd::profiler::PythonRecordFunction;

/// The record behind a tensor from LibTorch's own _record_function_enter, or
/// null if `tensor` is anything else.
at::RecordFunction* stockRecordOf(const at::Tensor& tensor);

/// Keeps observers from seeing an operator's calls. Call it before defining the
/// operator.
void hideFromObservers(const std::string& qualified_name);

/// Replaces the kernel of an operator that has one kernel for all devices,
/// without LibTorch's warning about the override.
void replaceKernel(const c10::OperatorName& name, torch::CppFunction&& kernel);

/// The kernel of an operator outside the dispatcher.
using JitKernel = void (*)(torch::jit::Stack&);

/// Defines an operator that TorchScript never removes or reorders.
void defineJitOperator(const std::string& schema, JitKernel kernel);

/// Gives an operator outside the dispatcher a new kernel.
void replaceJitKernel(const c10::OperatorName& name, JitKernel kernel);

/// Issues a DeprecationWarning on a thread that runs Python, and LibTorch's
/// warning on any other.
void warnDeprecated(const std::string& message);

/// The value of a completed future. Throws its error, including one from
/// Python's Future.set_exception, which LibTorch stores as an ordinary value.
c10::IValue valueOrThrow(c10::ivalue::Future& future);

} // namespace recscope::torch_private
