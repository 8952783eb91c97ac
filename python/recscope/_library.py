"""Finds the compiled plugin, and loads it if it fits the installed torch."""

from pathlib import Path

_PACKAGE = Path(__file__).absolute().parent
_REBUILD = (
    "Rebuild it against the installed torch:\n"
    "    pip install --no-build-isolation --no-deps --no-cache-dir --force-reinstall SOURCE\n"
    "where SOURCE is recscope's checkout, sdist or git URL."
)


def library_path() -> str:
    """Return the path of librecscope.so, for `torch.ops.load_library` or a linker."""
    return str(_PACKAGE / "librecscope.so")


def include_path() -> str:
    """Return the directory in which a C++ compiler finds <recscope/recscope.h>."""
    return str(_PACKAGE / "include")


def load_plugin() -> None:
    import torch

    # Checked first, because loading against another ABI can crash outright.
    try:
        built_for = (_PACKAGE / "torch_version.txt").read_text().strip()
    except FileNotFoundError:
        raise ImportError(f"recscope in {_PACKAGE} has not been built. {_REBUILD}") from None
    if _release(built_for) != _release(torch.__version__):
        raise ImportError(
            f"recscope was built for torch {built_for}, "
            f"but torch {torch.__version__} is installed. {_REBUILD}"
        )
    try:
        torch.ops.load_library(library_path())  # type: ignore[no-untyped-call]
    except OSError as error:
        raise ImportError(
            f"recscope cannot load with torch {torch.__version__}: "
            f"{error.__cause__ or error}. {_REBUILD}"
        ) from error


def _release(version: str) -> str:
    """Drop the build's tag: 2.9.1+cpu and 2.9.1+cu128 have one C++ interface."""
    return version.partition("+")[0]
