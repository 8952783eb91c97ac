"""The uses of PyTorch's private interfaces that patch nothing and need neither Dynamo nor
Inductor. Patches go through _torch/patching.py, and what needs a compiler is in _compile/."""

import contextlib
import gc
import multiprocessing.process
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any

import torch
from torch import _jit_internal
from torch._higher_order_ops import effects
from torch.jit import _recursive, _serialization, _state

Future: Any = torch._C.Future

# If a module has this attribute, `module(...)` calls it in place of hooks and
# `forward`. It is None on the class, and `Module.compile` sets it on an instance.
MODULE_CALL_OVERRIDE = "_compiled_call_impl"


# What `module(...)` runs when it has no override.
MODULE_CALL_WITH_HOOKS = "_call_impl"


def module_call_code() -> CodeType:
    """Return the code of `nn.Module.__call__`, which a tracer may have wrapped for now."""
    code: CodeType = torch.nn.Module._wrapped_call_impl.__code__
    if not {MODULE_CALL_OVERRIDE, MODULE_CALL_WITH_HOOKS} <= set(code.co_names):
        raise TypeError(f"nn.Module.__call__ no longer reads {MODULE_CALL_OVERRIDE}")
    return code


def parts_of(model: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    """Yield what `nn.Module.named_modules` does. It hashes no module, and runs no override."""
    seen, pending = set(), [("", model)]
    while pending:
        name, module = pending.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield name, module
            prefix = f"{name}." if name else ""
            parts = [(prefix + k, part) for k, part in module._modules.items() if part is not None]
            pending += reversed(parts)


def before_compiling(
    named: Iterable[tuple[str, torch.nn.Module]],
) -> Iterator[tuple[str, torch.nn.Module]]:
    """Yield the modules and names that there were before `torch.compile` wrapped any of them."""
    for name, module in named:
        if "_orig_mod" not in module._modules:
            yield ".".join(part for part in name.split(".") if part != "_orig_mod"), module


def unwrap_compiled(module: torch.nn.Module) -> torch.nn.Module:
    """Return the module that `torch.compile` was given, if it made this one."""
    modules: Any = module._modules  # A ScriptModule's is no dict.
    source: torch.nn.Module = modules["_orig_mod"] if "_orig_mod" in modules else module  # noqa: SIM401
    return source


def parameters_of(model: torch.nn.Module) -> Iterator[torch.Tensor]:
    """Yield the parameters without calling `parameters()`, which a model may override."""
    return (each for _, module in parts_of(model) for each in own_parameters_of(module))


def own_parameters_of(module: torch.nn.Module) -> Iterator[torch.Tensor]:
    return (each for each in module._parameters.values() if each is not None)


def first_parameter(model: torch.nn.Module) -> torch.Tensor | None:
    return next(parameters_of(model), None)


def shapes_of(model: torch.nn.Module) -> tuple[tuple[int, ...], ...]:
    """Return the shapes of the model's parameters, unseen by tensor subclasses and modes."""
    with torch._C.DisableTorchFunction():
        return tuple(tuple(map(int, each.shape)) for each in parameters_of(model))


def hooks_of(module: torch.nn.Module) -> Iterator[dict[int, Any]]:
    """Yield each table of hooks that is not empty, of the module and of its own parameters."""
    names = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
    tables = [vars(module).get(name) for name in names]
    with torch._C.DisableTorchFunction():
        for each in own_parameters_of(module):
            tables += [each._backward_hooks, each._post_accumulate_grad_hooks]
    return (table for table in tables if table and isinstance(table, dict))


def reduced_bytes_of(layers: Iterable[torch.nn.Module]) -> int:
    """Return the size of the gradients that the DDP wrappers among `layers` reduce."""
    kind = torch.nn.parallel.DistributedDataParallel
    wrappers = [module for module in layers if issubclass(type(module), kind)]
    with torch._C.DisableTorchFunction():
        return sum(p.nbytes for each in wrappers for p in parameters_of(each) if p.requires_grad)


def settings_of(iterator: Any) -> dict[str, object]:
    """Return the settings of the DataLoader that made `iterator`.

    The number of batches is left out if the sampler is the job's own, whose code must not be run.
    """
    sampler, dataset = iterator._index_sampler, type(iterator._dataset)
    samplers = (sampler, getattr(sampler, "sampler", sampler))
    is_stock = all(type(each).__module__.startswith("torch.") for each in samplers)
    is_indexed = not issubclass(dataset, torch.utils.data.IterableDataset)
    batches = None
    if is_stock and is_indexed:
        # The loader is about to ask for the same length, so the job will see any error then.
        with contextlib.suppress(Exception):
            batches = len(sampler)
    collate = getattr(iterator._collate_fn, "func", iterator._collate_fn)
    is_batched = iterator._auto_collation and type(sampler) is torch.utils.data.BatchSampler
    return {
        "workers": int(iterator._num_workers),
        "is_persistent": bool(iterator._persistent_workers),
        "is_pinned": bool(iterator._pin_memory),
        "batch_size": int(sampler.batch_size) if is_batched else 0,
        "batches": batches,
        "is_indexed": is_indexed,
        "collate": getattr(collate, "__name__", "__call__"),
    }


def backward_method() -> tuple[type, str]:
    """Return the class and name of the method that every backward pass goes through.

    That includes a pass that skips the functions of torch.autograd.
    """
    return torch._C._ImperativeEngine, "run_backward"


def has_made_an_optimizer() -> bool:
    """Whether the process has made any optimizer.

    PyTorch marks an optimizer class's `step` as hooked when the first instance is made.
    """
    classes = torch.optim.Optimizer.__subclasses__()
    for each in classes:
        classes += each.__subclasses__()
    return any(hasattr(vars(each).get("step"), "hooked") for each in classes)


def with_inner_tensors(values: Iterable[object]) -> list[torch.Tensor]:
    """Return the tensors among `values`, and those that any of them wraps, as a DTensor does."""
    # isinstance would ask each object for its class, and so run a proxy's code.
    tensors: list[Any] = [each for each in values if issubclass(type(each), torch.Tensor)]
    found = {}
    while tensors:
        tensor = tensors.pop()
        if id(tensor) not in found and hasattr(type(tensor), "__tensor_flatten__"):
            with contextlib.suppress(Exception):  # The tensor may be under construction.
                inner = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
                tensors += [each for each in inner if isinstance(each, torch.Tensor)]
        found[id(tensor)] = tensor
    return list(found.values())


def wrapped_gradients_of(parameters: Iterable[torch.Tensor]) -> list[torch.Tensor | None]:
    """Return the gradients of those parameters that wrap another tensor, such as FSDP's shards."""
    with torch._C.DisableTorchFunction():
        return [p.grad for p in parameters if hasattr(type(p), "__tensor_flatten__") and p.is_leaf]


def addresses_of(tensors: Iterable[torch.Tensor]) -> list[int]:
    """Return the address of each tensor's c10::TensorImpl, valid while the tensor lives."""
    with torch._C.DisableTorchFunction():
        return [tensor._cdata for tensor in tensors]


def example_tensor() -> torch.Tensor:
    """Return an empty tensor, made unseen by any mode of the job's."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return torch.empty(0, device="meta")


def devices_of(tensors: Iterable[torch.Tensor]) -> list[torch.device]:
    """Return the distinct devices of `tensors`, unseen by tensor subclasses and modes."""
    with torch._C.DisableTorchFunction():
        return list(dict.fromkeys(tensor.device for tensor in tensors))


def has_started(device: torch.device) -> bool:
    """Whether the process has a context on `device`. Asking does not create one."""
    if not getattr(torch, device.type).is_initialized():
        return False
    core: Any = torch._C  # torch's stubs lack the function.
    return device.type != "cuda" or bool(core._cuda_hasPrimaryContext(device.index or 0))


def after_every_optimizer_step(hook: Callable[..., None]) -> None:
    """Add a global post-step hook for optimizers, under a fixed id.

    Registering it the usual way would use up an id, and saved models hold the ids of their hooks.
    """
    sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks[-1] = hook


def agree_with_ranks(key: str, proposal: str) -> str:
    """Return the proposal of the first rank that asked about `key`.

    This uses the process group's store and no collective, so no rank waits for another.
    """
    if not torch.distributed.is_available() or not torch.distributed.is_initialized():
        return proposal
    store = torch.distributed.distributed_c10d._get_default_store()
    return os.fsdecode(store.compare_set(key, "", os.fsencode(proposal)))  # type: ignore[arg-type]


def loader_iterators() -> list[Any]:
    """Return the live iterators of DataLoaders.

    Only the garbage collector can list them, and asking it takes a moment.
    """
    loaders = torch.utils.data.dataloader
    kinds = loaders._MultiProcessingDataLoaderIter, loaders._SingleProcessDataLoaderIter
    return [each for each in gc.get_referrers(*kinds) if type(each) in kinds]


def count_loader_workers() -> int:
    """Return how many of this process's DataLoader workers are alive."""
    children = vars(multiprocessing.process)["_children"]
    found = loader_iterators() if children else []
    workers = [worker for each in found for worker in getattr(each, "_workers", ())]
    return sum(worker in children and worker.is_alive() for worker in workers)


def is_made_by_a_compiler(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.fx.GraphModule) or type(module).__module__.startswith(
        ("torch._dynamo.", "torch._functorch.", "torch._inductor.")
    )


def when_cuda_starts(action: Callable[[], None]) -> None:
    torch.cuda._lazy_call(action)  # type: ignore[no-untyped-call]


def check_value_on_wait(future: Any, check: Callable[[object], None]) -> None:
    """Run `check`, which may raise, whenever Python reads the future's value."""
    future._set_unwrap_func(check)


def never_compile(*functions: Callable[..., Any], recursively: bool = False) -> None:
    """Have Dynamo run these as they are when it meets their frames. It still inlines them."""
    frames: Any = torch._C._dynamo.eval_frame
    action = frames._FrameAction
    strategy = frames._FrameExecStrategy(
        action.SKIP, action.SKIP if recursively else action.DEFAULT
    )
    for function in functions:
        frames.set_code_exec_strategy(function.__code__, strategy)


def is_jit_tracing() -> bool:
    return bool(torch._C._is_tracing())


def is_recording_for_the_job() -> bool:
    """Whether make_fx is tracing for an export or for the job itself, and not for a compiler."""
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if proxies is None or proxies.get_proxy_mode() is None:
        return False
    is_functionalizing = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FUNCTIONAL)
    is_a_compilers = is_functionalizing or torch._guards.CompileContext.try_get() is not None
    return torch.compiler.is_exporting() or not is_a_compilers


def is_in_selective_checkpoint() -> bool:
    for at in range(torch._C._len_torch_dispatch_stack()):
        if type(torch._C._get_dispatch_stack_at(at)).__module__ == "torch.utils.checkpoint":
            return True
    return False


def take_offered_scope(name: str, args: str | None) -> object:
    """Return PyTorch's handle for the scope on offer, unseen by any mode of the job's.

    See offerScope in ops/profiler_handle.h.
    """
    with torch._C.DisableTorchFunction():
        return torch.ops.recscope._take_scope(name, args)


def is_exporting_to_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def load_archive(path: os.PathLike[str]) -> Any:
    # torch 2.16 keeps this function, but no longer exports it as torch.jit.load.
    with open(path, "rb") as file:  # torch rejects a path that is not UTF-8.
        return _serialization.load(file, map_location="cpu")  # type: ignore[no-untyped-call]


def script_as(native: type, twin: type) -> None:
    """Have TorchScript use the class `twin` wherever it meets `native` or an instance."""
    script_class = _recursive._compile_and_register_class(  # type: ignore[no-untyped-call]
        twin,
        _jit_internal.createResolutionCallbackForClassMethods(twin),
        _jit_internal._qualified_name(native),
    )
    # The mapping is one way only: an object that comes back to Python is a `twin`.
    _state._script_classes[native] = script_class


def keep_in_graphs(op: Any) -> None:
    """Make an operator that returns nothing survive tracing and dead-code elimination."""
    torch.library.register_fake(op, lambda *_: None)
    torch.fx.node.has_side_effect(op)


def order_as_effect(op: Any) -> None:
    """Make functionalization keep the calls of `op` in order, by chaining them with a token."""
    effects._register_effectful_op(op, effects._EffectType.ORDERED)
    # The chain of tokens ends in this operator. torch 2.9 takes it for dead code, and would remove
    # the whole chain with it.
    torch.fx.node.has_side_effect(torch.ops.prims._sink_tokens.default)


def is_profiling() -> bool:
    return bool(torch.autograd.profiler._is_profiler_enabled)


def effect_of(node: torch.fx.Node) -> tuple[Any, tuple[Any, ...]]:
    """Return what a node calls and with what, looking through functionalization's wrapper."""
    if node.target is effects.with_effects:
        return node.args[1], node.args[2:]
    return node.target, node.args


def erase_effect(node: torch.fx.Node) -> None:
    """Erase a call that returns nothing. If it was given a token, pass that on."""
    for item in list(node.users):
        if item.args[1] == 0:
            item.replace_all_uses_with(node.args[0])  # type: ignore[arg-type]
        node.graph.erase_node(item)
    node.graph.erase_node(node)


def settle_effect_tokens(program: torch.export.ExportedProgram) -> None:
    """Mend the signature after erase_effect, and drop a token that nothing uses."""
    signature, graph = program.graph_signature, program.graph
    if not signature.input_tokens:
        return
    # There is one kind of effect, and its token is both the first input and the first output.
    token, output = graph.find_nodes(op="placeholder")[0], graph.output_node()
    results: Any = output.args[0]
    if results[0] is token:
        output.args = (results[1:],)
        graph.erase_node(token)
        del signature.input_specs[0], signature.output_specs[0]
        program.graph_module.recompile()
    else:
        signature.output_specs[0].arg.name = results[0].name


def process_groups() -> dict[Any, str]:
    """Return the name of each group that this process is a member of."""
    return dict(torch.distributed.distributed_c10d._world.pg_names)
