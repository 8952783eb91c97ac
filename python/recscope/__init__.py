"""record_function for PyTorch, cheap and safe enough to leave on.

Importing it does not import torch, so that reading a recording starts at once. The plugin is
loaded as soon as the program has imported both, or uses a name that needs it.
"""

import importlib as _importlib
import sys as _sys
from typing import TYPE_CHECKING as _TYPE_CHECKING

from recscope._common.import_hook import when_imported as _when_imported
from recscope._common.warning import warn as _warn
from recscope._plugin.loader import include_path, library_path

__version__ = "0.2.0"

__all__ = [
    "Event",
    "Finding",
    "Layer",
    "Line",
    "ModuleLabels",
    "Observer",
    "Operator",
    "PathStats",
    "RecordedEvent",
    "Recording",
    "Run",
    "Step",
    "TorchLabels",
    "Window",
    "fence_compiled_scopes",
    "forbid_legacy_ops",
    "include_path",
    "label_modules",
    "legacy_uses",
    "library_path",
    "load",
    "migrate",
    "observe",
    "record",
    "record_function",
    "replace_torch_labels",
    "step",
    "strip_labels",
    "to_object_handle",
    "to_tensor_handle",
]

# Where to find the names that need no torch. The rest are in _api/job.py.
_WITHOUT_TORCH = {
    **dict.fromkeys(
        [
            *("Finding", "Layer", "Line", "Operator", "PathStats"),
            *("RecordedEvent", "Run", "Step", "Window", "load"),
        ],
        "recscope._api.run",
    ),
    "migrate": "recscope._legacy.migration",
}


def _enter_the_job() -> None:
    from recscope._plugin.libtorch import Unavailable

    try:
        job = _importlib.import_module("recscope._api.job")
    except Unavailable as error:
        from recscope._api.fallback import stand_in

        missing = [name for name in __all__ if name not in (*globals(), *_WITHOUT_TORCH)]
        globals().update({name: stand_in(name, str(error)) for name in missing})
        _warn(f"labels are PyTorch's own and nothing can be recorded: {error}", RuntimeWarning)
    else:
        globals().update({name: getattr(job, name) for name in job.__all__})


def _enter_inside_the_import_of_torch() -> None:
    try:
        _enter_the_job()
    except Exception as error:  # The job's own import must not fail for it.
        _warn(str(error))


if _TYPE_CHECKING:
    from recscope._api.job import (
        Event,
        ModuleLabels,
        Observer,
        Recording,
        TorchLabels,
        fence_compiled_scopes,
        forbid_legacy_ops,
        label_modules,
        legacy_uses,
        observe,
        record,
        record_function,
        replace_torch_labels,
        step,
        strip_labels,
        to_object_handle,
        to_tensor_handle,
    )
    from recscope._api.run import (
        Finding,
        Layer,
        Line,
        Operator,
        PathStats,
        RecordedEvent,
        Run,
        Step,
        Window,
        load,
    )
    from recscope._legacy.migration import migrate
else:

    def __getattr__(name: str) -> object:
        if name in _WITHOUT_TORCH:
            globals()[name] = getattr(_importlib.import_module(_WITHOUT_TORCH[name]), name)
        elif name in __all__:
            _importlib.import_module("torch")
            if name not in globals():
                _enter_the_job()  # Again, to raise what went wrong inside that import.
        else:
            raise AttributeError(f"module 'recscope' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


if _sys.modules.get("torch") is not None:
    _enter_the_job()
else:
    _when_imported("torch", _enter_inside_the_import_of_torch)
