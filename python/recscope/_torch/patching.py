"""The one way in which recscope extends a part of PyTorch that has no hook for it."""

import contextlib
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from recscope import _C
from recscope._common.warning import warn
from recscope._torch.internals import never_compile


class Patch(NamedTuple):
    """Turns a call of `target` into a call of `extension(original, ...)`.

    `target` is "module:Class.method" or "module:function". `extension` is a function, or a name of
    the same form if importing it needs the target's module. Without an extension, the target is
    only checked. `parameters` names the target's parameters, and ends in "..." if the extension
    passes on any further ones. Instead of an extension, `wrap(original)` may return the callable
    that replaces the target.
    """

    target: str
    parameters: str
    extension: Callable[..., Any] | str | None = None
    wrap: Callable[[Callable[..., Any]], Callable[..., Any]] | None = None


@contextlib.contextmanager
def optional(feature: str) -> Iterator[None]:
    """If the block fails, say that `feature` is off, and let the job go on."""
    try:
        yield
    except Exception as error:
        warn(f"torch {torch.__version__} has changed, so this is off: {feature} ({error})")


def apply(feature: str, patches: Iterable[Patch]) -> bool:
    """Apply all of the patches, or else none of them and warn once. Return whether they applied."""
    with optional(feature):
        changes = [change for patch in patches for change in _prepare(patch)]
        for change in changes:
            setattr(*change)
        return True
    return False


def then(after: Callable[..., object]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a `wrap` that calls `after` once the target has returned. Unlike an extension, it has
    no Python frame, so a warning of the target's still names the target's caller."""

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        both = functools.partial(_C.call_then, after, original)
        return _C.as_method(functools.update_wrapper(both, original))

    never_compile(after, recursively=True)
    return wrap


def _resolve(name: str) -> Any:
    # This avoids pkgutil.resolve_name. torch 2.9 has not imported pkgutil, so importing it could
    # run a file of the job's that has that name.
    module, _, path = name.partition(":")
    return functools.reduce(getattr, filter(None, path.split(".")), importlib.import_module(module))


def _prepare(patch: Patch) -> Iterator[tuple[object, str, object]]:
    module, _, path = patch.target.partition(":")
    holder, _, name = path.rpartition(".")
    owner = _resolve(f"{module}:{holder}")
    original = getattr(owner, name)
    _check_parameters(patch, original)
    if patch.wrap is not None:
        wrapper = patch.wrap(original)
        # The wrapper must be the same kind of callable as the original, because Dynamo goes by
        # that.
        is_pybind_method = isinstance(owner, type) and not inspect.isfunction(original)
        yield owner, name, _C.as_method(wrapper) if is_pybind_method else wrapper
        # pickle looks for a function in the module that defines it, so that is patched too.
        home = sys.modules.get(getattr(original, "__module__", ""))
        if home is not owner and getattr(home, name, None) is original:
            yield home, name, wrapper
    extension = patch.extension
    if extension is not None:
        function = _resolve(extension) if isinstance(extension, str) else extension
        extended = _extend(original, function)
        is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
        yield owner, name, staticmethod(extended) if is_static else extended


def _check_parameters(patch: Patch, original: Callable[..., Any]) -> None:
    if patch.parameters == "...":
        return
    expected = patch.parameters.split(", ")
    found = list(inspect.signature(original).parameters)
    if found != expected and (expected[-1] != "..." or found[: len(expected) - 1] != expected[:-1]):
        raise TypeError(f"{patch.target} takes ({', '.join(found)}), not ({patch.parameters})")


def _extend(original: Callable[..., Any], extension: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def extended(*args: Any, **kwargs: Any) -> Any:
        return extension(original, *args, **kwargs)

    if inspect.isfunction(original):  # getfullargspec does not follow __wrapped__.
        vars(extended)["__signature__"] = inspect.signature(original)
    never_compile(extended, recursively=True)
    return extended
