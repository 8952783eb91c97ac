"""Loads the plugin, and gathers the public names that need it. Import torch before this."""

from recscope._plugin.loader import load_plugin

load_plugin()

# These imports must follow load_plugin, since they look up the plugin or its operators.
from recscope._C import Event, record_function  # noqa: E402
from recscope._capture.observe import Observer, observe  # noqa: E402
from recscope._capture.phases import step  # noqa: E402
from recscope._capture.record import Recording, record  # noqa: E402
from recscope._compile import install as _compilers  # noqa: E402
from recscope._compile.fence import fence_compiled_scopes  # noqa: E402
from recscope._compile.strip import strip_labels  # noqa: E402
from recscope._labels import tasks as _tasks  # noqa: E402
from recscope._labels.modules import ModuleLabels, label_modules  # noqa: E402
from recscope._labels.torch_labels import TorchLabels, replace_torch_labels  # noqa: E402
from recscope._legacy.handles import (  # noqa: E402
    forbid_legacy_ops,
    legacy_uses,
    to_object_handle,
    to_tensor_handle,
)

_compilers.install()
_tasks.install()

__all__ = [
    "Event",
    "ModuleLabels",
    "Observer",
    "Recording",
    "TorchLabels",
    "fence_compiled_scopes",
    "forbid_legacy_ops",
    "label_modules",
    "legacy_uses",
    "observe",
    "record",
    "record_function",
    "replace_torch_labels",
    "step",
    "strip_labels",
    "to_object_handle",
    "to_tensor_handle",
]
