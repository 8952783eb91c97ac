"""Tells the recorder which accelerator the job computes on, and when it captures a graph."""

import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch

from recscope import _C, _patching, _torch_private

# By type of device, the class that captures its graphs. Only these devices are timed.
_GRAPHS = {"cuda": ("torch.cuda.graphs", "CUDAGraph"), "xpu": ("torch.xpu.graphs", "XPUGraph")}
_ANY_GRAPH = ("torch.accelerator.graphs", "Graph")

# By the id of a graph that is being captured, what ends that. A graph may die without an end.
_captures: dict[int, Callable[[], object]] = {}
_may_time = False


def _begin_capture(original: Callable[..., Any], graph: object, *args: Any, **kwargs: Any) -> Any:
    _end(graph)
    _C.begin_graph_capture()
    _captures[id(graph)] = weakref.finalize(graph, _C.end_graph_capture)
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
    if end := _captures.pop(id(graph), None):
        end()


def watch_captures() -> None:
    global _may_time
    if os.environ.get("RECSCOPE_DEVICE_PHASES") == "0":
        return
    patches = [
        _patching.Patch(f"{module}:{name}.{method}", "self, ...", extension)
        for module, name in (*_GRAPHS.values(), _ANY_GRAPH)
        if module in sys.modules  # torch imports those that it has.
        for method, extension in (("capture_begin", _begin_capture), ("capture_end", _end_capture))
    ]
    _may_time = _patching.apply("timing phases on the device", patches)


def use_that_of(parameter: torch.Tensor | None) -> None:
    if parameter is None:
        return
    device = _torch_private.device_of(parameter)
    if device.type in _GRAPHS:
        if getattr(torch, device.type).is_initialized():  # A fake tensor starts no device.
            _C.use_device(str(device), _may_time)
    elif device.type not in ("cpu", "meta"):
        _C.use_device(str(device), False)
