"""record_function for PyTorch, cheap and safe enough to leave on."""

from recscope._library import include_path, library_path, load_plugin

load_plugin()

from recscope._C import record_function  # noqa: E402  (links against the plugin)
from recscope._modules import ModuleLabels, label_modules  # noqa: E402

del load_plugin

__version__ = "0.1.0"
__all__ = ["ModuleLabels", "include_path", "label_modules", "library_path", "record_function"]
