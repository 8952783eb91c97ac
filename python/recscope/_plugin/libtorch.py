"""An installation of torch, as its files describe it."""

import importlib.util
import re
import sys
from pathlib import Path
from typing import NamedTuple

OLDEST = (2, 9)


class Unavailable(ImportError):
    """There is no plugin for this torch. The message says what is missing, and how to get it."""


def minor_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def release_of(version: str) -> str:
    """Drop the build's tag: 2.9.1+cpu and 2.9.1+cu128 have one C++ interface."""
    return version.partition("+")[0]


class LibTorch(NamedTuple):
    root: Path  # The directory of the Python package.

    @property
    def version(self) -> str:
        text = (self.root / "version.py").read_text(encoding="utf-8")
        if not (match := re.search(r"(?m)^__version__ = ['\"](.+)['\"]", text)):
            raise Unavailable(f"{self.root / 'version.py'} does not give torch's version")
        return match[1]

    @property
    def library(self) -> Path:
        """The real path of libtorch_cpu.so.

        conda-forge's package has only a link to it. The library lies in the prefix, as the headers
        do.
        """
        return (self.root / "lib/libtorch_cpu.so").resolve()

    @property
    def include(self) -> Path:
        own = self.root / "include"
        return own if (own / "ATen").exists() else self.library.parent.parent / "include"

    @property
    def include_directories(self) -> list[Path]:
        every = [self.root / "include", self.include, self.include / "torch/csrc/api/include"]
        return list(dict.fromkeys(every))


def installed() -> LibTorch | None:
    """Return the torch that this process has imported, or would import."""
    origin = getattr(sys.modules.get("torch"), "__file__", None)
    if origin is None and "torch" not in sys.modules:
        spec = importlib.util.find_spec("torch")
        origin = spec and spec.origin
    if not origin or not (root := Path(origin).parent).joinpath("version.py").exists():
        return None
    return LibTorch(root)
