"""Tells the recorder which accelerators the job computes on, and of the graphs that it runs."""

import os
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch

from recscope import _C
from recscope._torch import internals, patching

# By type of device, the class that captures its graphs. Only these devices are timed.
_GRAPHS = {"cuda": ("torch.cuda.graphs", "CUDAGraph"), "xpu": ("torch.xpu.graphs", "XPUGraph")}
_ANY_GRAPH = ("torch.accelerator.graphs", "Graph")

# By the id of each graph that is being captured, a finalizer that tells the recorder that the
# capture has ended. It also runs if the graph is freed without a call of `capture_end`.
_captures: dict[int, Callable[[], object]] = {}
_capturing: weakref.WeakSet[object] = weakref.WeakSet()
_training_graphs: weakref.WeakSet[object] = weakref.WeakSet()
_may_time = _has_found_one = False
_may_describe = True  # It turns False once _describe has failed, so that it warns only once.


def _begin_capture(original: Callable[..., Any], graph: object, *args: Any, **kwargs: Any) -> Any:
    _end(graph)
    _C.begin_graph_capture()
    _captures[id(graph)] = weakref.finalize(graph, _C.end_graph_capture)
    _capturing.add(graph)
    _training_graphs.discard(graph)
    try:
        return original(graph, *args, **kwargs)
    except BaseException:
        _end(graph)
        raise


def _end_capture(original: Callable[..., Any], graph: object, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(graph, *args, **kwargs)
    finally:
        _end(graph)


def _end(graph: object) -> None:
    _capturing.discard(graph)
    if end := _captures.pop(id(graph), None):
        end()


def _replay(original: Callable[..., Any], graph: object, *args: Any, **kwargs: Any) -> Any:
    if token := _C.begin_replay(id(graph), graph in _training_graphs):
        # A job that only replays graphs calls no model that would reveal its device.
        use_any_with_tensors()
    try:
        return original(graph, *args, **kwargs)
    finally:
        if token:
            _C.end_phase(token)


def note_optimizer_step() -> None:
    """Mark the graphs that are being captured as holding an optimizer's step, so that each of their
    replays counts as one."""
    if _captures:
        _training_graphs.update(_capturing)


def _patch_graphs(feature: str, **extensions: Callable[..., Any]) -> bool:
    patches = [
        patching.Patch(f"{module}:{name}.{method}", "self, ...", extension)
        for module, name in (*_GRAPHS.values(), _ANY_GRAPH)
        if module in sys.modules  # torch itself imports each of these modules that it has.
        for method, extension in extensions.items()
    ]
    return patching.apply(feature, patches)


def install() -> None:
    global _may_time
    if os.environ.get("RECSCOPE_DEVICE_PHASES") != "0":
        _may_time = _patch_graphs(
            "timing phases on the device", capture_begin=_begin_capture, capture_end=_end_capture
        )
        _patch_graphs("the replay of a graph as a step", replay=_replay)


def watch() -> None:
    """Call it once the process has begun to record."""
    global _has_found_one
    _has_found_one = False


def _describe(device: torch.device) -> tuple[str, str, int, bool, int, int]:
    """Return the fields of RecscopeDevice in interface/interface.h, from `model` on."""
    global _may_describe
    if device.type == "cuda" and torch.version.cuda and _may_describe:
        with patching.optional("the facts of a GPU"):
            _may_describe = False
            # torch's type stubs lack the PCI fields.
            gpu: Any = torch.cuda.get_device_properties(device)
            facts = (
                gpu.name,
                f"{gpu.pci_domain_id:08x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0",
                10 * gpu.major + gpu.minor,
                torch.backends.cuda.matmul.fp32_precision == "tf32",
                gpu.total_memory,
                torch.cuda.max_memory_reserved(device),
            )
            _may_describe = True
            return facts
    return "", "", 0, False, 0, 0


def _use(device: torch.device) -> None:
    global _has_found_one
    is_timed = device.type in _GRAPHS
    # A fake tensor can name a device that the job has never initialized.
    if device.type in ("cpu", "meta") or (is_timed and not internals.has_started(device)):
        return
    _has_found_one = True
    _C.use_device(str(device), is_timed and _may_time, *_describe(device))


def use_those_of(parameters: Iterable[torch.Tensor]) -> None:
    for device in internals.devices_of(parameters):
        _use(device)


def use_any_with_tensors() -> None:
    """Report the CUDA devices on which memory is allocated, unless a device is known already. This
    serves a model that has no parameters, such as a frozen one."""
    if not _has_found_one and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        for index in range(torch.cuda.device_count()):
            if torch.cuda.memory_allocated(index):
                _use(torch.device("cuda", index))


def note_model(model: torch.nn.Module) -> None:
    use_those_of(internals.parameters_of(model))
    if isinstance(model, torch.nn.DataParallel) and model.device_ids:
        for index in model.device_ids:
            _use(torch.device(model.src_device_obj.type, index))
