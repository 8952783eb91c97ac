"""Finds the headers of CUPTI, NVTX and the CUDA runtime, for the builds, the linter and the tests.

RECSCOPE_CUDA=0 finds none. As a program it prints JSON, or with --flags a flag on each line.
"""

import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_PROBES = {
    "CUPTI": "#include <cupti_activity.h>\n#include <cupti_driver_cbid.h>\n"
    "#include <cupti_runtime_cbid.h>\nCUpti_ActivityKernel9 since_cuda_12;\n",
    # These two come after CUPTI, so that their directories cannot supply a part of another
    # release's CUPTI.
    "NVTX": "#include <nvtx3/nvToolsExt.h>\n",
    "CUDA_RUNTIME": "#include <cuda.h>\n#include <cuda_runtime.h>\n",
}


class Found(NamedTuple):
    defines: list[str]
    directories: list[str]
    headers: dict[str, str]  # By the name under which each is included.
    missing: list[str]

    def flags(self) -> list[str]:
        return [f"-D{name}" for name in self.defines] + [f"-isystem{d}" for d in self.directories]


def _installations(packages: Path) -> Iterator[list[Path]]:
    def toolkit(root: Path) -> list[Path]:
        return [root / "include", root / "extras/CUPTI/include", *root.glob("targets/*/include")]

    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if os.environ.get(variable):
            yield toolkit(Path(os.environ[variable]).expanduser())
    wheels = sorted(packages.glob("nvidia/*/include"))
    yield wheels
    yield sorted(Path(sys.prefix).glob("targets/*/include"))
    if nvcc := shutil.which("nvcc"):
        yield toolkit(Path(nvcc).resolve().parent.parent)
    yield toolkit(Path("/usr/local/cuda"))
    # Triton has the crt/ directory that NVIDIA's wheels lack.
    yield [*wheels, packages / "triton/backends/nvidia/include"]


def _headers_used(
    compiler: list[str], source: str, directories: list[Path]
) -> dict[str, str] | None:
    """Return the headers from `directories` that `source` uses, or None if it does not compile.

    Only compiling tells, since an installation may have a header but not what that includes.
    """
    result = subprocess.run(
        [*compiler, "-fsyntax-only", "-H", "-xc++", "-", *(f"-isystem{d}" for d in directories)],
        input=source.encode(),
        capture_output=True,
        check=False,
    )
    if result.returncode != 0:
        return None
    used = {Path(os.fsdecode(p)).resolve() for p in re.findall(rb"(?m)^\.+ (.*)$", result.stderr)}
    return {
        str(header.relative_to(directory)): str(header)
        for directory in reversed(directories)
        for header in sorted(used)
        if header.is_relative_to(directory)
    }


def find(packages: Path | None = None, compiler: list[str] | None = None) -> Found:
    """`packages` is the directory that holds torch. By default it is this Python's."""
    compiler = compiler or shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if packages is None:
        torch = importlib.util.find_spec("torch")
        packages = Path(torch.origin).parent.parent if torch and torch.origin else Path(sys.prefix)
    found = Found([], [], {}, [])
    existing = (
        [path.resolve() for path in paths if path.is_dir()] for paths in _installations(packages)
    )
    choices = [*filter(None, existing), []]  # Last, the compiler's own directories.
    for part, source in _PROBES.items():
        for directories in [] if os.environ.get("RECSCOPE_CUDA") == "0" else choices:
            if (headers := _headers_used(compiler, source, directories)) is not None:
                found.defines.append(f"RECSCOPE_HAS_{part}")
                found.directories[:] = dict.fromkeys([*found.directories, *map(str, directories)])
                found.headers.update(headers)
                break
        else:
            found.missing.append(part)
    return found


if __name__ == "__main__":
    print("\n".join(find().flags()) if "--flags" in sys.argv else json.dumps(find()._asdict()))
