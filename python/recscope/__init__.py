"""record_function for PyTorch, cheap and safe enough to leave on."""

from recscope._library import include_path, library_path, load_plugin

load_plugin()

# These link against the plugin or look up its operators.
from recscope import _compilers  # noqa: E402
from recscope._C import record_function  # noqa: E402
from recscope._compilers import fence_compiled_scopes  # noqa: E402
from recscope._legacy.handles import (  # noqa: E402
    forbid_legacy_ops,
    legacy_uses,
    to_object_handle,
    to_tensor_handle,
)
from recscope._legacy.migration import migrate  # noqa: E402
from recscope._modules import ModuleLabels, label_modules  # noqa: E402
from recscope._strip import strip_labels  # noqa: E402

_compilers.install()
del load_plugin

__version__ = "0.1.0"
__all__ = [
    "ModuleLabels",
    "fence_compiled_scopes",
    "forbid_legacy_ops",
    "include_path",
    "label_modules",
    "legacy_uses",
    "library_path",
    "migrate",
    "record_function",
    "strip_labels",
    "to_object_handle",
    "to_tensor_handle",
]
