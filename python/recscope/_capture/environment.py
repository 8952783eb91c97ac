"""The fixed list of facts by which `recscope diff` tells two runs apart.

The other variables of the environment and the command's arguments may hold secrets, and so are
never read.
"""

import contextlib
import functools
import os
import platform
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

_LONGEST_VALUE = 60
_LIBRARIES = (
    *("numpy", "torchvision", "triton", "flash_attn", "transformers", "datasets", "accelerate"),
    *("lightning", "pytorch_lightning", "deepspeed"),
)
_VARIABLES = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"),
    *("NVIDIA_TF32_OVERRIDE", "CUDA_DEVICE_MAX_CONNECTIONS", "TORCHDYNAMO_DISABLE"),
    *("TORCH_COMPILE_DISABLE", "NCCL_P2P_DISABLE", "NCCL_IB_DISABLE", "NCCL_ALGO"),
)
_backends: Any = torch.backends
_SWITCHES: dict[str, Callable[[], object]] = {
    "float32 matmul precision": torch.get_float32_matmul_precision,
    "cuda.matmul.fp32_precision": lambda: _backends.cuda.matmul.fp32_precision,
    "cudnn.conv.fp32_precision": lambda: _backends.cudnn.conv.fp32_precision,
    "cudnn.enabled": lambda: _backends.cudnn.enabled,
    "cudnn.benchmark": lambda: _backends.cudnn.benchmark,
    "cudnn.deterministic": lambda: _backends.cudnn.deterministic,
    "mkldnn.enabled": lambda: _backends.mkldnn.enabled,
    "flash attention": _backends.cuda.flash_sdp_enabled,
    "deterministic algorithms": torch.are_deterministic_algorithms_enabled,
    "default dtype": torch.get_default_dtype,
}


def _commit_in(git: Path) -> str:
    """Read the commit of HEAD from git's files, since running git would send the job a SIGCHLD."""
    if git.is_file():  # In a worktree or a submodule, .git is a file that names the directory.
        git = git.parent / git.read_text().removeprefix("gitdir:").strip()
    head = (git / "HEAD").read_text().strip()
    if head.startswith("ref:"):
        if (git / "commondir").exists():
            git /= (git / "commondir").read_text().strip()
        name = head.removeprefix("ref:").strip()
        if (git / name).exists():
            head = (git / name).read_text()
        else:
            lines = (git / "packed-refs").read_text().splitlines()
            head = next((line for line in lines if line.endswith(f" {name}")), "")
    return head[:12] if re.match(r"[0-9a-f]{40}", head) else ""


def _commit() -> str:
    """Return the commit of the main script's repository. If the script is part of an installed
    package or is in no repository, return that of the working directory."""
    script = getattr(sys.modules.get("__main__"), "__file__", None) or "_"
    for start in (Path(script).absolute(), Path.cwd() / "_"):
        for directory in () if start.is_relative_to(sys.prefix) else start.parents:
            if (directory / ".git").exists():
                return _commit_in(directory / ".git")
    return ""


def _processor() -> str:
    with open("/proc/cpuinfo") as lines:
        return next((x.partition(":")[2].strip() for x in lines if x.startswith("model name")), "")


@functools.cache
def _lasting() -> dict[str, object]:
    """Return the facts that are read only once. For example, checking out another commit while the
    job runs does not change the code that it has loaded."""
    facts: dict[str, object] = {"Python": platform.python_version(), "torch": torch.__version__}
    facts |= {"CUDA": torch.version.cuda, "host": os.uname().nodename}
    for name, read in (("git commit", _commit), ("processor", _processor)):
        with contextlib.suppress(OSError, ValueError):
            facts[name] = read()
    return facts


def _facts() -> Iterator[tuple[str, object]]:
    yield from _lasting().items()
    # This reads __dict__, since a lazy module would answer getattr by importing.
    for name in _LIBRARIES:
        yield name, getattr(sys.modules.get(name), "__dict__", {}).get("__version__")
    yield from ((name, os.environ.get(name)) for name in _VARIABLES)
    for name, read in _SWITCHES.items():
        # Some raise if the job has mixed the old switches for TF32 with the new.
        with contextlib.suppress(AttributeError, RuntimeError):
            yield name, read()


def facts() -> dict[str, str]:
    """Return the facts that have a value."""
    return {name: str(x)[:_LONGEST_VALUE] for name, x in _facts() if x is not None and x != ""}
