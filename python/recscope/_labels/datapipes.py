"""Turns on the label of each stage of a DataPipe, which PyTorch opens only for its profiler.

PyTorch's hook for DataPipes is given a stand-in for `torch`, which says that the profiler is on.
Pickling a class by value takes the hook's globals along, so each stand-in pickles as the thing that
it stands for.
"""

import importlib
from types import FunctionType
from typing import Any

import torch
from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes import _hook_iterator

from recscope._torch.internals import never_compile

_HOOKS: Any = _hook_iterator
_NAME = "_profile_name"
_is_profiling = torch._C._autograd._profiler_enabled


class _Overlay:
    """Stands in for a module, and overrides the attributes that it is given."""

    def __init__(self, module: object, **attributes: object) -> None:
        vars(self).update(attributes, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self._module.__name__,)


class _WhileShown:
    """A value that is true while stages are shown and torch.profiler is off.

    An iterator asks once whether to open labels, keeps the answer, and tests it for each item.
    Without recscope, a profiler that starts later would see no labels of that iterator, so it must
    see none with recscope either.
    """

    def __bool__(self) -> bool:
        return _HOOKS.torch is not torch and not _is_profiling()

    def __reduce__(self) -> tuple[Any, ...]:
        return bool, ()


def _should_label() -> object:
    return _is_profiling() or _WhileShown()


class _StageName:
    """Names a stage by its class and the functions that it was given.

    PyTorch's own way of naming runs the stage's properties and the `repr` of its data, and then
    stores the name in the stage.
    """

    def __get__(self, stage: object, _owner: type | None = None) -> str:
        if stage is None or _is_profiling():
            raise AttributeError(_NAME)
        given = [each.__name__ for each in vars(stage).values() if type(each) is FunctionType]
        name = type(stage).__name__.removesuffix("IterDataPipe")
        return f"{name}({', '.join(given)})" if given else name


def show_stages() -> None:
    if _HOOKS.torch is not torch:
        raise TypeError("the hook that labels them is not as it was")
    ours = _Overlay.__getattr__, _WhileShown.__bool__, _should_label, _StageName.__get__
    never_compile(*ours, recursively=True)
    setattr(IterDataPipe, _NAME, _StageName())
    _HOOKS.torch = _Overlay(
        torch, autograd=_Overlay(torch.autograd, _profiler_enabled=_should_label)
    )


def hide_stages() -> None:
    if isinstance(getattr(_HOOKS, "torch", None), _Overlay):
        _HOOKS.torch = torch
        delattr(IterDataPipe, _NAME)
