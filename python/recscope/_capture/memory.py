"""Tells the recorder what tensors are for, which an allocator cannot know."""

import gc
from collections import Counter
from collections.abc import Iterable

import torch

from recscope import _C
from recscope._C import Use
from recscope._torch import internals

_MOST_OPTIMIZERS = 4096

_is_on = False
_steps: Counter[int] = Counter()  # By the id of an optimizer.


def _note(values: Iterable[object], use: Use, are_earlier: bool = False) -> None:
    tensors = internals.with_inner_tensors(values)
    _C.note_use(internals.addresses_of(tensors), use, are_earlier)


def _follow_cuda() -> None:
    if _is_on:
        devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        _C.follow_cuda([device.total_memory for device in devices])


def watch(is_on: bool) -> None:
    """Call it once the process has begun to record, or has stopped."""
    global _is_on
    _is_on = is_on
    _steps.clear()
    if is_on:
        internals.when_cuda_starts(_follow_cuda)


def note_earlier_tensors() -> None:
    """Tell the recorder of the tensors that Python held before the recording began."""
    if _is_on:
        tensors = internals.with_inner_tensors(gc.get_objects())
        _note((t for t in tensors if isinstance(t, torch.nn.Parameter)), Use.PARAMETERS, True)
        _note(tensors, Use.OTHER, True)


def note_model(model: torch.nn.Module) -> None:
    if _is_on:
        _note(internals.parameters_of(model), Use.PARAMETERS)


def note_optimizer(optimizer: torch.optim.Optimizer) -> None:
    """Tell the recorder which tensors are an optimizer's state, parameters and gradients.

    Call it after each step. Those tensors hardly ever move, so it looks only when the number of
    steps is a power of two.
    """
    if not _is_on or (len(_steps) == _MOST_OPTIMIZERS and id(optimizer) not in _steps):
        return
    _steps[id(optimizer)] += 1
    if _steps[id(optimizer)].bit_count() != 1:
        return
    parameters = [p for group in getattr(optimizer, "param_groups", ()) for p in group["params"]]
    states = [each for each in getattr(optimizer, "state", {}).values() if isinstance(each, dict)]
    values = [value for state in states for value in state.values()]
    values += [item for value in values if isinstance(value, list | tuple) for item in value]
    _note(values, Use.OPTIMIZER_STATE)
    _note(parameters, Use.PARAMETERS)
    _note(internals.wrapped_gradients_of(parameters), Use.GRADIENTS)
