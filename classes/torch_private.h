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

/// A RecordFunction that may end on any thread at any time. A plain one writes
/// to freed memory if it outlives the torch.profiler session that saw it begin.
std::unique_ptr<at::RecordFunction> makeRecord(at::StepCallbacks&& callbacks);

/// Call it just before a fork. A thread copies LibTorch's list of callbacks
/// when that has changed, under a lock that a child would inherit from another
/// thread.
void refreshCallbacks();

/// False if no tracer can be recording this thread's operators into a graph.
/// Cheap enough to ask for every scope.
bool mayBeTracing();

/// Whether this thread runs code to trace it, or on fake tensors.
bool isMakingGraph();

/// Whether it is capturing a graph. False in the releases that cannot tell.
bool isCapturing(c10::Stream stream);

/// Lets another thread see whether this one is inside an operator, for as long
/// as this one lives.
const void* operatorProbe();

/// It is unknown in inference mode, which looks like one long operator.
enum class InOperator : uint8_t { No, Yes, Unknown };

InOperator inOperator(const void* probe);

/// Whether torch.profiler is collecting or warming up, on any thread.
bool isKinetoActive();

/// How many nodes of live autograd graphs pass a gradient to it, give or take a
/// constant.
uint64_t numGraphEdgesTo(c10::TensorImpl* leaf);

/// The sequence number of a node that no forward operator made.
constexpr uint64_t kNoSequenceNumber = std::numeric_limits<uint64_t>::max();

struct AutogradNode {
  uint64_t forward_thread;
  uint64_t sequence_number;

  bool operator==(const AutogradNode&) const = default;
};

/// The node that `fn` runs, if it is a node's own scope or the engine's around
/// that. Not one that a compiler runs on fake tensors to trace it.
std::optional<AutogradNode> autogradNodeOf(
    const at::RecordFunction& fn,
    std::string_view name);

/// Numbers the backward pass whose node this thread is running, or is -1.
int currentBackwardPass();

/// Has the thread that finishes that pass call `action`.
void whenBackwardPassEnds(void (*action)());

/// The gradient that `node` has stored in a leaf, if it is such a node and this
/// thread is running it. Otherwise it is undefined.
at::Tensor gradientStoredBy(const at::RecordFunction& node);

/// Undefined if it has none. It runs no override of a subclass's.
at::Tensor gradientOf(const c10::TensorImpl& tensor);

/// False where asking for its sizes or its device could throw, or run the job's
/// own code.
bool hasPlainSizes(const c10::TensorImpl& tensor);

/// Without a copy on write, or the complaints of a fake tensor.
c10::DataPtr& dataOf(c10::StorageImpl& storage);

/// What torch.classes.profiler._RecordFunction holds.
using StockHandle = torch::autograd::profiler::PythonRecordFunction;

/// The record behind a tensor from LibTorch's own _record_function_enter, or
/// null if `tensor` is anything else.
at::RecordFunction* stockRecordOf(const at::Tensor& tensor);

/// Keeps calls of an operator from being events. Call before defining it.
void hideFromObservers(const std::string& qualified_name);

/// Gives an operator that has one kernel for all devices a new one, silently.
void replaceKernel(const c10::OperatorName& name, torch::CppFunction&& kernel);

/// The kernel of an operator outside the dispatcher.
using JitKernel = void (*)(torch::jit::Stack&);

/// Defines an operator that TorchScript never removes or reorders.
void defineJitOperator(const std::string& schema, JitKernel kernel);

/// Gives an operator outside the dispatcher a new kernel.
void replaceJitKernel(const c10::OperatorName& name, JitKernel kernel);

/// A DeprecationWarning on a thread that Python runs, else LibTorch's warning.
void warnDeprecated(const std::string& message);

/// The value of a completed future. Throws its error, including one from
/// Python's Future.set_exception, which LibTorch stores as an ordinary value.
c10::IValue valueOrThrow(c10::ivalue::Future& future);

} // namespace recscope::torch_private
