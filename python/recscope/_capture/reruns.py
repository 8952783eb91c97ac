"""Tells the recorder in which scope an activation checkpoint began, when backward recomputes it.

A reentrant checkpoint is an autograd node of its own, from which the recorder learns the scope. A
non-reentrant one is recomputed inside whichever node first needs a saved tensor.
"""

import functools
from collections.abc import Callable
from typing import Any

from recscope import _C
from recscope._common.import_hook import when_imported
from recscope._torch import patching

_MODULE = "torch.utils.checkpoint"


def _begin_region(
    original: Callable[..., None], frame: object, recompute_fn: Any, *args: Any, **kwargs: Any
) -> None:
    if origin := _C.current_origin():
        recompute_fn = functools.partial(_C.rerun, origin, recompute_fn)
    original(frame, recompute_fn, *args, **kwargs)


def install() -> None:
    target = f"{_MODULE}:_CheckpointFrame.__init__"
    patches = [patching.Patch(target, "self, recompute_fn, ...", _begin_region)]

    def apply() -> None:
        patching.apply("the exact scopes of a checkpoint's rerun", patches)

    when_imported(_MODULE, apply)
