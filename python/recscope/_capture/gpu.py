"""When a process takes CUPTI, and when it gives it up."""

import atexit
import functools
from collections.abc import Callable
from typing import Any

import torch

from recscope import _C
from recscope._common.warning import warn
from recscope._torch import internals, patching


def _prepare_profiler(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _C.yield_gpu()  # torch.profiler touches CUPTI even for the CPU alone.
    return original(*args, **kwargs)


@functools.cache
def _yield_to_the_profiler() -> None:
    target = "torch.autograd.profiler:profile._prepare_trace"
    patch = patching.Patch(target, "self, ...", _prepare_profiler)
    patching.apply("handing CUPTI to torch.profiler before it starts", [patch])


def hand_back_in_time(run: int) -> None:
    """Arrange to give up CUPTI before torch.profiler needs it, and to stop the recording at exit
    while CUDA can still deliver its records."""
    _yield_to_the_profiler()
    atexit.register(_C.stop_recording, run)


def attach_when_cuda_starts() -> None:
    """Attach CUPTI once the job itself initializes CUDA. Initializing it for the job would freeze
    its list of visible devices, and break its forked children."""

    def attach() -> None:
        _yield_to_the_profiler()
        _C.attach_gpu()

    internals.when_cuda_starts(attach)


def note_if_there_was_no_gpu() -> None:
    """Warn if torch finds no GPU. This runs at exit, since counting the devices may start CUDA."""
    if torch.cuda.device_count() == 0:
        warn("measured no GPU time: torch finds no GPU")
