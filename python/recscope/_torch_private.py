"""Every use of PyTorch's private interfaces from Python, and every difference
between its releases."""

from collections.abc import Callable
from typing import Any

import torch

Future: Any = torch._C.Future

# If a module has this attribute, `module(...)` calls it in place of hooks and
# `forward`. It is None on the class, and `Module.compile` sets it on an instance.
MODULE_CALL_OVERRIDE = "_compiled_call_impl"


def call_with_hooks(module: torch.nn.Module) -> Callable[..., Any]:
    """Return what `module(...)` runs when it has no override."""
    return module._call_impl


def uncompiled(module: torch.nn.Module) -> torch.nn.Module:
    """Return the module that `torch.compile` wrapped, if `module` is its wrapper."""
    inner: torch.nn.Module = getattr(module, "_orig_mod", module)
    return inner


def check_value_on_wait(future: Any, check: Callable[[object], None]) -> None:
    """Run `check`, which may raise, whenever Python reads the future's value."""
    future._set_unwrap_func(check)
