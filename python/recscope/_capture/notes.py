"""Notes the facts by which findings tell the causes of a problem apart. _reading/notes.py says what
each fact means."""

import json
import math
import os
import sys
import traceback
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from types import CodeType, FrameType

import torch

from recscope import _C
from recscope._capture import environment, models
from recscope._torch import internals, patching

_Line = tuple[str, int, str]
_FEATURE = "advice that fits a DataLoader's settings"
_LONGEST_TEXT = 200
_MOST_LOOKS, _MOST_LOADERS = 24, 48
_STEPS_IN_A_BURST, _FIRST_BURST = 8, 16

_starts: Counter[str] = Counter()  # How often each loader was started, by the key of its note.
_hooks: list[int] = []
_graphs: list[list[int]] = []
_switches: set[str] = set()
_steps = _new_models = _parameters = 0


def note(key: str, **value: object) -> None:
    _C.note(key, json.dumps(value, separators=(",", ":")))


def _line(code: CodeType, number: int) -> _Line:
    return code.co_filename, number, code.co_name[:_LONGEST_TEXT]


def own_line(frames: Iterable[tuple[FrameType, int]]) -> _Line | None:
    """Return the innermost line of the user's code. `frames` has the innermost frame first."""
    lines = (_line(frame.f_code, number) for frame, number in frames)
    return next((each for each in lines if not _C.is_library(os.fsencode(each[0]))), None)


def _note_start(iterator: object, loader: object) -> None:
    _note_loader(iterator, own_line(traceback.walk_stack(sys._getframe())))


def note_running_loaders() -> None:
    """Note the loaders that are being iterated already. The lines that started them are unknown."""
    with patching.optional(_FEATURE):
        for iterator in internals.loader_iterators():
            _note_loader(iterator, None)


def _note_loader(iterator: object, line: _Line | None) -> None:
    settings = internals.settings_of(iterator)
    # The key comes from the line and the settings, since a job may make its loader anew for each
    # epoch.
    key = f"loader:{zlib.crc32(ascii([line, settings]).encode()):x}"
    if key in _starts or len(_starts) < _MOST_LOADERS:
        _starts[key] += 1
        note(key, line=line, starts=_starts[key], **settings)


def _note_switches() -> None:
    is_on = {
        "anomaly detection": torch.is_anomaly_enabled(),
        "CUDA_LAUNCH_BLOCKING": os.environ.get("CUDA_LAUNCH_BLOCKING") == "1",
        "PYTORCH_NO_CUDA_MEMORY_CACHING": os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING") == "1",
        "TORCH_DISTRIBUTED_DEBUG": os.environ.get("TORCH_DISTRIBUTED_DEBUG") == "DETAIL",
    }
    # A switch stays noted once it was seen, since the job may turn it on for only one block.
    _switches.update(name for name, value in is_on.items() if value)
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    note(
        "settings",
        switches=sorted(_switches),
        threads=torch.get_num_threads(),
        local_ranks=int(ranks) if ranks.isdecimal() else 1,
        reduced_bytes=internals.reduced_bytes_of(models.layers()),
        parameters=_parameters,
    )
    note("environment", facts=environment.facts())


def _note_hooks() -> None:
    tables = [table for layer in models.layers() for table in internals.hooks_of(layer)]
    _hooks.append(sum(map(len, tables)))
    del _hooks[:-_MOST_LOOKS]
    if tables:
        hook = next(reversed(max(tables, key=len).values()))
        code = getattr(getattr(hook, "func", hook), "__code__", None)
        line = _line(code, code.co_firstlineno) if isinstance(code, CodeType) else None
        note("hooks", counts=_hooks, line=line)


def look_at_models(new_shapes: Sequence[Sequence[int]]) -> None:
    """Note the job's settings and its models' hooks.

    Call it with the shapes of a new model's parameters, and with no shapes each time that the
    number of calls of all models has doubled.
    """
    global _new_models, _parameters
    has_new_one = bool(new_shapes)
    _new_models += has_new_one
    _parameters = max(_parameters, sum(map(math.prod, new_shapes)))
    if has_new_one:
        _hooks.clear()
    # Later new models are looked at ever more rarely, since a job may make one for each request.
    if not has_new_one or _new_models <= _FIRST_BURST or _new_models.bit_count() == 1:
        _note_switches()
        _note_hooks()


def after_step(parameter: torch.Tensor | None) -> None:
    """Count the live autograd nodes that lead to `parameter`, after a few steps in a row each time
    that the number of steps has doubled."""
    global _steps
    _steps += 1
    if _steps == 1:  # A job with no modules never reaches look_at_models.
        _note_switches()
    place = _steps - (1 << (_steps.bit_length() - 1))
    if _steps < _FIRST_BURST or place >= _STEPS_IN_A_BURST or parameter is None:
        return
    if place == 0:
        _graphs[:] = [*_graphs[-1:], []]
    _graphs[-1].append(_C.count_graph_edges(*internals.addresses_of([parameter])))
    if place == _STEPS_IN_A_BURST - 1:
        note("graphs", bursts=_graphs)
        _note_switches()


def install() -> None:
    target = "torch.utils.data.dataloader:_BaseDataLoaderIter.__init__"
    patch = patching.Patch(target, "self, loader", wrap=patching.then(_note_start))
    patching.apply(_FEATURE, [patch])


def watch() -> None:
    """Call it once the process has begun to record."""
    global _steps, _new_models, _parameters
    _steps = _new_models = _parameters = 0
    for each in (_starts, _hooks, _graphs, _switches):
        each.clear()
