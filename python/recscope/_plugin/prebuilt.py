"""The plugins that came with the package, each in a directory of its own."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path

from recscope._plugin.libtorch import LibTorch, minor_of, release_of

PLUGIN = "librecscope.so"
_VERSION = "torch_version.txt"
_HEADERS = "torch_headers.json"

# These headers hold only torch's version and which optional parts were built, so they may differ.
_OF_ONE_BUILD = ("version.h", "cmake_macros.h", "Config.h")
_OF_TORCH = ("ATen", "c10", "caffe2", "torch")


def _checksum(header: Path) -> int | None:
    try:
        return zlib.crc32(header.read_bytes())
    except OSError:
        return None


def describe(directory: Path, torch: LibTorch, included: Iterable[Path]) -> None:
    """Write down what the plugin in `directory` was compiled against."""
    root = torch.include.resolve()
    names = (path.relative_to(root) for path in included if path.is_relative_to(root))
    checksums = {
        str(name): _checksum(root / name)
        for name in sorted(names)
        if name.parts[0] in _OF_TORCH and name.name not in _OF_ONE_BUILD
    }
    (directory / _HEADERS).write_text(json.dumps(checksums, indent=0), encoding="utf-8")
    (directory / _VERSION).write_text(torch.version, encoding="utf-8")


def _has_the_same_layout(directory: Path, torch: LibTorch) -> bool:
    """Whether every header that the compiler read is the same in `torch`."""
    if not (directory / _HEADERS).exists():
        return False
    checksums, root = json.loads((directory / _HEADERS).read_bytes()), torch.include
    return bool(checksums) and all(_checksum(root / k) == v for k, v in checksums.items())


def find(parent: Path, torch: LibTorch) -> Path | None:
    """Return the plugin for this release, or else one for another patch with the same layout.

    The choice comes before any is loaded, because a plugin for another layout can crash outright.
    """
    version = torch.version
    built_for = {
        file.parent: file.read_text(encoding="utf-8").strip()
        for file in sorted(parent.glob(f"*/{_VERSION}"))
    }
    for directory, other in built_for.items():
        if release_of(other) == release_of(version):
            return directory / PLUGIN
    for directory, other in built_for.items():
        if minor_of(other) == minor_of(version) and _has_the_same_layout(directory, torch):
            return directory / PLUGIN
    return None
