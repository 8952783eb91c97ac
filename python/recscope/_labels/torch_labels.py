"""Makes PyTorch's own labels as cheap as recscope's. python/csrc/torch_label.h says how."""

import functools
import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from recscope import _C
from recscope._common.names import printable
from recscope._labels import datapipes
from recscope._torch import internals, patching

# The class is looked up now, since a job may later give this name to another class.
_LABEL: Any = torch.autograd.profiler.record_function
_METHODS = {
    "__init__": ["self", "name", "args"],
    "__enter__": ["self"],
    "__exit__": ["self", "exc_type", "exc_value", "traceback"],
}
_IS_PROFILING = "_is_profiler_enabled"


class Stock(NamedTuple):
    """What the extension needs to know of PyTorch's class."""

    owner: type
    attributes: dict[str, object]  # What __init__ sets, after the name and the args.
    globals: dict[str, Any]  # Its module's globals, which say whether torch.profiler runs.
    needs_operators: Callable[[], bool]  # Asked while there is a TorchDispatchMode.
    take_handle: Callable[[Any], object]  # Makes PyTorch's handle for the scope on offer.
    ended_handle: object  # The `record` of every label that has exited.


def _needs_operators() -> bool:
    # A selective checkpoint raises if its rerun has an operator that the first run lacked, and
    # FSDP2 opens some labels in only one of the two runs.
    return not internals.is_in_selective_checkpoint()


def _take_handle(label: Any) -> object:
    args = label.args if isinstance(label.args, str | bytes) else None
    return internals.take_offered_scope(printable(str(label.name)) or "", printable(args))


def _check_methods() -> None:
    for name, parameters in _METHODS.items():
        method = vars(_LABEL)[name]
        if not inspect.isfunction(method) or method.__globals__ is not _globals():
            raise TypeError(f"something else has replaced record_function.{name}")
        if list(inspect.signature(method).parameters) != parameters:
            raise TypeError(f"record_function.{name} takes {inspect.signature(method)}")


def _globals() -> dict[str, Any]:
    return vars(sys.modules[_LABEL.__module__])


@functools.cache
def _replacements() -> dict[str, object]:
    attributes = dict(vars(_LABEL("name", "args")))
    is_known = (
        (attributes.pop("name"), attributes.pop("args")) == ("name", "args")
        and {"record", "run_callbacks_on_exit"} <= attributes.keys()
        and all(value is None or isinstance(value, int) for value in attributes.values())
        and isinstance(_globals()[_IS_PROFILING], bool)
    )
    if not is_known:
        raise TypeError(f"a record_function has the attributes {attributes}")
    internals.never_compile(_needs_operators, _take_handle, recursively=True)
    ended = internals.take_offered_scope("", None)
    stock = Stock(_LABEL, attributes, _globals(), _needs_operators, _take_handle, ended)
    return _C.make_torch_label_replacements(stock)


def _replace() -> None:
    with patching.optional("replacing PyTorch's labels"):
        _check_methods()
        for name, replacement in _replacements().items():
            setattr(_LABEL, name, replacement)
        _replaced.update(_replacements())
        with patching.optional("the labels of DataPipes"):
            datapipes.show_stages()


def _restore() -> None:
    datapipes.hide_stages()
    for name in _METHODS:
        if name in _replaced and vars(_LABEL).get(name) is _replaced.pop(name):
            # Looked up on the class, the descriptor returns PyTorch's own method.
            setattr(_LABEL, name, getattr(_LABEL, name))
    # An open label needs the descriptor for `record` in order to end. Leaving that in place changes
    # nothing for other labels.
    if not _C.has_open_torch_labels() and _replaced.pop("record", None) is not None:
        del _LABEL.record


# The lock guards _users and _replaced.
_lock = threading.RLock()
_users: set[object] = set()
_replaced: dict[str, object] = {}


class TorchLabels:
    """What `replace_torch_labels` returns. Also a context manager."""

    def __init__(self) -> None:
        with _lock:
            if not _users:
                _replace()
            _users.add(self)

    def remove(self) -> None:
        """Restore PyTorch's class, unless another call still wants it replaced."""
        with _lock:
            if self in _users:
                _users.remove(self)
                if not _users:
                    _restore()

    def __enter__(self) -> "TorchLabels":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.remove()


def replace_torch_labels() -> TorchLabels:
    """Make `torch.profiler.record_function` cheap, wherever it has been imported.

    It also turns on the labels that PyTorch gives the stages of a DataPipe.
    """
    return TorchLabels()
