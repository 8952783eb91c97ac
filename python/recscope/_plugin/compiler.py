"""Compiles the package's three binaries, for pip's build, for a release and for the cache.

Each binary is one translation unit, so that the headers of LibTorch and pybind11 are read once.
That makes its build one call of the compiler.
"""

import hashlib
import os
import re
import runpy
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from recscope._plugin import cuda_headers, prebuilt
from recscope._plugin.libtorch import LibTorch, Unavailable

_PACKAGE = Path(__file__).absolute().parent.parent
# An editable install has no copy of the sources, and lies in their checkout.
SOURCES = _PACKAGE / "sources" if (_PACKAGE / "sources").exists() else _PACKAGE.parent.parent

_FLAGS = "tools/bazel/flags.bzl"

# The directories of each binary.
_STORAGE = ("recording/format", "recording/live", "recording/read", "recording/publish")
_PLUGIN = (
    *("include", "classes", "ops", "legacy_compat", "observers", "interface"),
    *(*_STORAGE, "recording/write"),
)
EXTENSIONS = {
    "recscope._reader": ("python/reader", *_STORAGE, "recording/analysis", "recording/export"),
    "recscope._C": ("python/csrc", "recording/format", "recording/live"),
}


class Failed(Exception):
    """The compiler failed. The message is the command, and what that printed."""


def _files_in(directories: Iterable[str]) -> list[Path]:
    files = (file for name in directories for file in (SOURCES / name).rglob("[!.]*"))
    return sorted(file.relative_to(SOURCES) for file in files if file.suffix in (".cpp", ".h"))


def source_files() -> list[Path]:
    """Return all that a build of the plugin reads, relative to SOURCES."""
    if not (SOURCES / _FLAGS).exists():
        raise Unavailable("this copy of recscope lacks its C++ sources. Install it again with pip")
    return [Path(_FLAGS), *_files_in(_PLUGIN)]


def digest_of_sources() -> bytes:
    digest = hashlib.sha256()
    for file in source_files():
        digest.update(os.fsencode(file) + (SOURCES / file).read_bytes())
    return digest.digest()


def _flags(kind: str) -> list[str]:
    """Return "COPTS" or "PLUGIN_LINKOPTS", which Bazel uses too."""
    chosen: list[str] = runpy.run_path(str(SOURCES / _FLAGS))[kind]
    return chosen


def find_compiler() -> list[str]:
    given = os.environ.get("CXX", "").strip() or "c++"
    is_one_word = os.path.isfile(os.path.expanduser(given)) or " " not in given
    name, *options = [given] if is_one_word else shlex.split(given)
    if (program := shutil.which(os.path.expanduser(name))) is None:
        raise Unavailable(
            f"there is no C++ compiler ({name}). Install one, as with `apt-get install g++`, "
            "or set CXX. Then run `recscope build`"
        )
    return [os.path.abspath(program), *options]


def _build(
    directories: Sequence[str], output: Path, options: list[str], link_options: list[str]
) -> set[Path]:
    """Compile `directories` into `output`. Return the headers from elsewhere that it included."""
    unit = "".join(f'#include "{file}"\n' for file in _files_in(directories) if file.suffix != ".h")
    command = [*find_compiler(), "-shared", "-o", str(output.absolute()), "-O2"]
    command += [*options, *_flags("COPTS"), "-DNDEBUG", "-fPIC", "-pthread", "-pipe", "-H"]
    command += ["-I.", "-Iinclude", "-xc++", "-", "-xnone", *link_options, "-ldl"]
    result = subprocess.run(command, input=unit.encode(), cwd=SOURCES, capture_output=True)
    if result.returncode != 0:
        # -H lists each header after some dots, and some of them again at the end.
        listing = rb"(?m)^\.+ .*\n|^Multiple include guards.*\n([^\n:]*\n)*"
        said = re.sub(listing, b"", result.stdout + result.stderr)
        raise Failed(f"{shlex.join(command)}\n{said.decode(errors='replace')}")
    headers = set(re.findall(rb"(?m)^\.+ (/.*)$", result.stderr))
    return {Path(os.fsdecode(name)).resolve() for name in headers}


def build_extension(name: str, output: Path, includes: Iterable[str]) -> None:
    """`includes` has the directories of Python's headers and of pybind11's."""
    options, link_options = (shlex.split(os.environ.get(k, "")) for k in ("CXXFLAGS", "LDFLAGS"))
    options += [f"-isystem{path}" for path in includes]
    _build(EXTENSIONS[name], output, options, link_options)


def build_plugin(torch: LibTorch, directory: Path) -> list[str]:
    """Write the plugin and its description into `directory`.

    Returns the parts of CUDA that it was built without, for lack of their headers. It ignores
    CXXFLAGS, since hosts with other processors may share the result.
    """
    cuda = cuda_headers.find(torch.root.parent, find_compiler())
    options = [*(f"-isystem{path}" for path in torch.include_directories), *cuda.flags()]
    # The plugin needs no run-time path to LibTorch, which the process has loaded by then. libstdc++
    # comes first, because some builds of LibTorch export parts of it and others do not.
    linked = ["-lstdc++", f"-L{torch.library.parent}", "-ltorch_cpu", "-lc10"]
    output = directory / prebuilt.PLUGIN
    included = _build(_PLUGIN, output, options, [*_flags("PLUGIN_LINKOPTS"), *linked])
    prebuilt.describe(directory, torch, included)
    return cuda.missing
