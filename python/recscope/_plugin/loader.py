"""Chooses the plugin for the installed torch, and loads it."""

import contextlib
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recscope._plugin.builder import Effort

_PACKAGE = Path(__file__).absolute().parent.parent
_PREBUILT = _PACKAGE / "prebuilt"
_EFFORTS: dict[str, "Effort"] = {"": "once", "always": "once", "never": "none"}

_loaded: Path | None = None
_failure: str | None = None
_effort: "Effort | None" = None  # Set by `build_plugin`, for the load inside the import of torch.


def describe_for_run(plugin: Path) -> str:
    """Return what `recscope run` tells its processes in RECSCOPE_RUN."""
    from recscope._plugin import libtorch

    torch = libtorch.installed()
    assert torch is not None
    return f"{_PACKAGE}\n{torch.root}\n{plugin}"


def _plugin_of_run(torch_root: Path) -> Path | None:
    """Return the plugin that `recscope run` has found, if it is for this package and this torch.

    Asking the cache again would start a process, and so send the job a SIGCHLD.
    """
    with contextlib.suppress(KeyError, ValueError):
        package, root, plugin = map(Path, os.environ["RECSCOPE_RUN"].split("\n"))
        if (package, root) == (_PACKAGE, torch_root) and plugin.exists():
            return plugin
    return None


def find_plugin(effort: "Effort | None" = None, refusal: str | None = None) -> Path:
    """Return the prebuilt plugin that fits, or else the cache's. It raises Unavailable.

    `refusal` is why the prebuilt one did not load.
    """
    from recscope._plugin import libtorch, prebuilt  # Reading a recording needs neither.

    policy = os.environ.get("RECSCOPE_BUILD", "").strip().lower()
    if policy not in _EFFORTS:
        raise libtorch.Unavailable(f"RECSCOPE_BUILD must be always or never, not {policy!r}")
    if (torch := libtorch.installed()) is None:
        raise libtorch.Unavailable("recording needs torch, and this Python has none. Install it")
    if libtorch.minor_of(torch.version) < libtorch.OLDEST:
        raise libtorch.Unavailable(f"recording needs torch 2.9 or later, not {torch.version}")
    if effort is None and refusal is None and (plugin := _plugin_of_run(torch.root)):
        return plugin
    may_be_prebuilt = policy != "always" and refusal is None
    if may_be_prebuilt and (plugin := prebuilt.find(_PREBUILT, torch)):
        if effort == "force":
            raise ValueError(
                "the plugin that came with recscope fits, so one in the cache would not be used. "
                "To use your own, set RECSCOPE_BUILD=always here and in the job"
            )
        return plugin

    from recscope._plugin import builder

    try:
        return builder.provide(torch, effort or _effort or _EFFORTS[policy])
    except libtorch.Unavailable as error:
        lack = f"the prebuilt plugin does not load ({refusal})" if refusal else "there is no plugin"
        raise libtorch.Unavailable(f"for torch {torch.version}, {lack}, and {error}") from None


def library_path() -> str:
    """Return the path of librecscope.so, for `torch.ops.load_library` or a linker.

    It is the one for the installed torch, and is built first if there is none. If that cannot be
    done, this raises ImportError with the reason.
    """
    return str(_loaded or find_plugin())


def include_path() -> str:
    """Return the directory in which a C++ compiler finds <recscope/recscope.h>."""
    return str(_PACKAGE / "include")


def _load(plugin: Path) -> str | None:
    """Load `plugin`. Return None, or the reason why it does not load."""
    import torch

    global _loaded
    try:
        torch.ops.load_library(str(plugin))  # type: ignore[no-untyped-call]
    except OSError as error:
        return str(error.__cause__ or error)
    _loaded = plugin
    return None


def load_plugin() -> None:
    """Load the plugin, or raise Unavailable. After one failure, later calls raise at once."""
    from recscope._plugin.libtorch import Unavailable

    global _failure
    if _loaded is None and _failure is None:
        try:
            plugin = find_plugin()
            refusal = _load(plugin)
            # A torch that was built from source can have a release's number and another ABI.
            if refusal is not None and plugin.is_relative_to(_PREBUILT):
                refusal = _load(find_plugin(refusal=refusal))
            if refusal is not None:
                _failure = f"the plugin does not load ({refusal}). Run `recscope build --force`"
        except Unavailable as error:
            _failure = str(error)
    if _failure is not None:
        raise Unavailable(_failure)


def build_plugin(is_forced: bool) -> str:
    """Return the path of a plugin that will load, so that no later import has to build one."""
    global _effort
    plugin = find_plugin("force" if is_forced else "again")
    if not plugin.is_relative_to(_PREBUILT):
        return str(plugin)
    _effort = "again"
    with warnings.catch_warnings():
        # If the plugin fails, the warning on import would only repeat the error.
        warnings.simplefilter("ignore")
        import torch  # noqa: F401
    load_plugin()
    return library_path()
