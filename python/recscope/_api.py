"""Loads torch and the plugin, and gathers the public names."""

from recscope._library import include_path, library_path, load_plugin

load_plugin()

# These link against the plugin or look up its operators.
from recscope import _compilers, _tasks  # noqa: E402
from recscope._C import Event, record_function  # noqa: E402
from recscope._compilers import fence_compiled_scopes  # noqa: E402
from recscope._legacy.handles import (  # noqa: E402
    forbid_legacy_ops,
    legacy_uses,
    to_object_handle,
    to_tensor_handle,
)
from recscope._legacy.migration import migrate  # noqa: E402
from recscope._modules import ModuleLabels, label_modules  # noqa: E402
from recscope._observe import Observer, observe  # noqa: E402
from recscope._record import Recording, record  # noqa: E402
from recscope._run import PathStats, RecordedEvent, Run, load  # noqa: E402
from recscope._strip import strip_labels  # noqa: E402

_compilers.install()
_tasks.install()

__all__ = [
    "Event",
    "ModuleLabels",
    "Observer",
    "PathStats",
    "RecordedEvent",
    "Recording",
    "Run",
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
    "strip_labels",
    "to_object_handle",
    "to_tensor_handle",
]
