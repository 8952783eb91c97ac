"""Marks the phases that PyTorch gives no label, and turns on the sampling of stacks."""

import atexit
import functools
import gc
import os
import sys
import threading
from collections.abc import Callable
from typing import Protocol

import torch

from recscope import _C
from recscope._C import Phase
from recscope._capture import deaths, device, libraries, memory, models, notes, reruns
from recscope._common.warning import warn
from recscope._labels import modules
from recscope._torch import internals, patching

# The functions of torch whose calls are a phase. Each key names the feature that is lost if its
# functions cannot be patched.
_IN_TORCH = {
    "the phase checkpoint": (
        Phase.CHECKPOINT,
        ["torch.serialization:_save", "torch.serialization:_legacy_save"],
    ),
    "opening and closing a checkpoint as a part of it": (
        Phase.CHECKPOINT,
        [
            "torch.serialization:_open_zipfile_writer",
            "torch.serialization:_open_zipfile_writer_file.__exit__",
            "torch.serialization:_open_zipfile_writer_buffer.__exit__",
        ],
    ),
    "the start of a DataLoader as data": (
        Phase.DATA,
        ["torch.utils.data:DataLoader._get_iterator"],
    ),
    "DDP's broadcast of buffers as communication": (
        Phase.COMMUNICATION,
        ["torch.nn.parallel:DistributedDataParallel._distributed_broadcast_coalesced"],
    ),
    "steps that a gradient scaler skips": (
        Phase.OPTIMIZER_STEP,
        ["torch.amp:GradScaler._maybe_opt_step"],
    ),
}

_OPTIMIZER_IS_MADE = "torch.optim:Optimizer._patch_step_function"

# The functions of other libraries that save a checkpoint, by module. They are patched once a model
# is called, since the job has imported the libraries that it uses by then.
_unmarked_savers = {
    "safetensors.torch": "serialize_file",
    "torch.distributed.checkpoint.state_dict_saver": "_save_state_dict",
    "transformers.trainer": "Trainer._save_checkpoint",
    "lightning.pytorch.trainer.trainer": "Trainer.save_checkpoint",
    "pytorch_lightning.trainer.trainer": "Trainer.save_checkpoint",
}


class Trainer(Protocol):
    """The part of Training, in training.py, that this module uses."""

    def is_over(self) -> bool: ...
    def end(self) -> None: ...


# While a trainer's integration is training, this is set, and only that trainer ends the steps.
trainer: Trainer | None = None

_first_optimizer: int | None = None  # The id of the first optimizer that has stepped.


def _is_training() -> bool:
    if trainer is not None and trainer.is_over():
        trainer.end()
    return trainer is not None


def step() -> None:
    """End a step of the job. As long as the job keeps calling this, nothing else ends a step.

    It does nothing unless the process is recording. It also does nothing if a scope is the step, or
    if a trainer's integration ends the steps.
    """
    if not _is_training():
        _C.end_step()


def _mark(feature: str, phase: Phase, targets: list[str]) -> None:
    wrap = functools.partial(_C.InPhase, phase)
    patching.apply(feature, [patching.Patch(target, "...", wrap=wrap) for target in targets])


def _mark_savers() -> None:
    for module in _unmarked_savers.keys() & sys.modules.keys():
        if function := _unmarked_savers.pop(module, None):
            _mark(f"saving with {module} as a phase", Phase.CHECKPOINT, [f"{module}:{function}"])


def _look_at(model: torch.nn.Module, is_new: bool) -> int | None:
    """Note a model's devices, memory and settings.

    The extension calls this at each model's first call, and then ever more rarely. For a new model
    that has parameters, it returns a hash of their shapes.
    """
    shapes = internals.shapes_of(model) if is_new else ()
    if is_new and not shapes:  # A job may make a new loss function for each step.
        device.use_any_with_tensors()
        return None
    _mark_savers()
    libraries.note_roots()
    memory.note_model(model)
    if is_new:
        models.add(model)
        device.note_model(model)
    else:  # The models may have moved, and their memory has grown.
        device.use_those_of(models.parameters())
    notes.look_at_models(shapes)
    return hash(shapes) if is_new else None


def _after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    global _first_optimizer
    if torch.compiler.is_compiling():
        return
    _is_training()  # This ends a training that has raised, so that optimizers end the steps again.
    groups = getattr(optimizer, "param_groups", ())
    parameter = next((p for group in groups for p in group["params"]), None)
    # ZeRO steps one optimizer several times in a round, each time with other parameters.
    _C.note_optimizer(id(optimizer) + id(parameter))
    memory.note_optimizer(optimizer)
    device.note_optimizer_step()
    if _first_optimizer == id(optimizer):
        notes.after_step(parameter)
    elif _first_optimizer is None:  # A job with no modules never reaches _look_at.
        _first_optimizer = id(optimizer)
        _mark_savers()
        device.use_those_of(p for group in groups for p in group["params"])


def _make_optimizer(original: Callable[[object], None], optimizer: object) -> None:
    original(optimizer)
    _C.expect_optimizer()


def _start_thread(original: Callable[[object], None], thread: threading.Thread) -> None:
    original(thread)
    _C.note_thread(bool(thread.daemon))
    deaths.watch_thread(thread)


@functools.cache
def install() -> None:
    """Call it before the process begins to record."""
    internals.never_compile(_look_at, _after_step, recursively=True)
    with patching.optional("the phase backward"):
        engine, name = internals.backward_method()
        _C.set_on_native_class(engine, name, _C.InPhase(Phase.BACKWARD, getattr(engine, name)))
    for feature, target, extension in (
        ("waiting for a first step of the optimizer", _OPTIMIZER_IS_MADE, _make_optimizer),
        ("sampling a server's threads", "threading:Thread._set_native_id", _start_thread),
    ):
        patching.apply(feature, [patching.Patch(target, "self", extension)])
    for feature, (phase, targets) in _IN_TORCH.items():
        _mark(feature, phase, targets)
    with patching.optional("telling several optimizers apart"):
        internals.after_every_optimizer_step(_after_step)
    with patching.optional("the sizes of a model's inputs"):
        example = internals.example_tensor()
        if not _C.learn_tensor_layout(example, *internals.addresses_of([example])):
            raise AttributeError("a tensor does not hold its TensorImpl")
    modules.install()
    reruns.install()
    device.install()
    notes.install()
    deaths.install()
    os.register_at_fork(before=_C.before_fork, after_in_parent=_C.after_fork_in_parent)
    # The sampler reads the interpreter's list of threads, so it must end before the interpreter
    # does.
    atexit.register(_C.end_sampling)
    if obstacle := _C.enable_sampling():
        warn(f"stack sampling is off, so findings name no lines: {obstacle}")


def watch() -> None:
    """Call it once the process has begun to record."""
    global _first_optimizer
    _first_optimizer = None
    if internals.has_made_an_optimizer():
        _C.expect_optimizer()
    device.watch()
    models.forget()
    notes.watch()
    _C.mark_outermost_calls(_look_at)
    if _C.on_collection not in gc.callbacks:
        gc.callbacks.append(_C.on_collection)


def unwatch() -> None:
    """Remove the hooks that would slow the job while nothing records."""
    _C.mark_outermost_calls(None)
    if _C.on_collection in gc.callbacks:
        gc.callbacks.remove(_C.on_collection)
