"""Tells the recorder which files of Python are libraries', and so not the user's."""

import contextlib
import os
import site
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from recscope import _C

_searched: list[str] = []


def _installed_in(directory: str) -> Iterator[str]:
    """Yield the packages that are installed in `directory`, as by `pip install --target`."""
    for record in Path(directory).glob("*.dist-info/RECORD"):
        with contextlib.suppress(OSError):
            files = (line.partition(",")[0] for line in record.read_text(errors="replace").split())
            yield from {"".join(file.partition("/")[:2]) for file in files if file.endswith(".py")}


def _roots() -> Iterator[tuple[str, str]]:
    """Yield pairs of a directory that modules are imported from and a prefix. The files whose paths
    within the directory begin with the prefix belong to libraries."""
    # torch 2.9 has not imported sysconfig, so importing that could run a file of the job's.
    sites = site.getsitepackages()
    own = {os.path.dirname(os.__file__), site.getusersitepackages(), *sites}
    own |= {os.path.normpath(f"{each}/../../../bin") for each in sites}  # Such as torchrun.
    entries = {os.path.abspath(each) for each in _searched}
    # The script's own directory is the user's, whatever it is called.
    own |= {
        each
        for each in map(os.path.abspath, _searched[1:])
        if os.path.basename(each) in ("site-packages", "dist-packages")
    }
    yield from ((directory, "") for directory in own)
    for directory in entries - own:
        yield from ((directory, name) for name in _installed_in(directory))
    # torch and recscope are libraries even when they run from their checkouts.
    for package in (os.path.dirname(torch.__file__), os.path.dirname(os.path.dirname(__file__))):
        yield os.path.dirname(package), f"{os.path.basename(package)}/"


def note_roots() -> None:
    """Tell the recorder where the libraries are, if sys.path has changed since the last call."""
    path = [each for each in sys.path if isinstance(each, str)]
    if path != _searched:
        _searched[:] = path
        roots = [(os.fsencode(os.path.join(root, "")), os.fsencode(x)) for root, x in _roots()]
        _C.set_library_roots([(root + start, len(root)) for root, start in roots])
