"""Finds the processes of a job, and what stands in the way of attaching to one. It only reads."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
_LAUNCHES = ("MASTER_ADDR", "MASTER_PORT", "PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID")
_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")


class Refusal(ValueError):
    """A process cannot be recorded. The message, in which "it" is the process, says what to do."""


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _proc(process: psutil.Process, name: str) -> bytes:
    return Path(f"/proc/{process.pid}/{name}").read_bytes()


def find(pid: int) -> psutil.Process:
    """Return the process `pid`. A thread's id, as `top -H` shows it, stands for its process."""
    try:
        status = Path(f"/proc/{pid}/status").read_bytes()
        process = psutil.Process(int(status.partition(b"\nTgid:")[2].split()[0]))
    except (FileNotFoundError, psutil.NoSuchProcess):
        process = None
    if process is None or not is_alive(process):
        raise Refusal("there is no such process on this host")
    return process


def check_permission(process: psutil.Process) -> None:
    """Raise Refusal unless this user may debug the process.

    Opening its memory needs the same rights as a debugger, and does nothing to it.
    """
    try:
        os.close(os.open(f"/proc/{process.pid}/mem", os.O_RDONLY))
    except PermissionError:
        scope = _YAMA.read_text().strip() if _YAMA.exists() else "0"
        if os.geteuid() == 0:
            why = "even root may not debug it here. A container needs --cap-add SYS_PTRACE"
        elif process.uids().effective != os.geteuid():
            why = f"it belongs to {process.username()}. Attach as that user, or with sudo"
        elif scope != "0":
            why = f"kernel.yama.ptrace_scope is {scope}, which forbids it. Attach with sudo"
        else:
            why = "the system does not let you debug it. Attach with sudo"
        raise Refusal(f"no permission: {why}, or start the job under `recscope run`") from None


def has_debugger(process: psutil.Process) -> bool:
    return b"\nTracerPid:\t0\n" not in _proc(process, "status")


def is_python(process: psutil.Process) -> bool:
    return b"/libpython3" in _proc(process, "maps") or "python" in Path(process.exe()).name


def torch_of(process: psutil.Process) -> Path | None:
    """Return the library through which it uses torch, if it has imported that."""
    found = re.search(rb"(?m) (/.*/libtorch_python\.so)( \(deleted\))?$", _proc(process, "maps"))
    if found and found[2]:
        raise Refusal(
            "its torch has been replaced on disk since it started, so no plugin is sure to fit. "
            "Start the job under `recscope run`"
        )
    return Path(os.fsdecode(found[1])) if found else None


def is_loader_worker(process: psutil.Process) -> bool:
    return _proc(process, "comm").strip() == b"pt_data_worker"


def _launch_of(process: psutil.Process) -> tuple[object, object]:
    """Return what the ranks of the process's job have in common, and what tells them apart.

    The first is None if the process is not a rank. The second is needed because the scripts that
    one batch job starts all have the same launch and the same rank.
    """
    variables = process.environ()
    if "--multiprocessing-fork" in process.cmdline():
        return True, process.pid
    ranks = [variables.get(name) for name in _RANKS]
    return [variables.get(name) for name in _LAUNCHES] if any(ranks) else None, ranks


def _fellow_ranks(process: psutil.Process) -> Iterator[psutil.Process]:
    (launch, rank), parent = _launch_of(process), process.parent()
    for other in parent.children() if launch and parent else ():
        with contextlib.suppress(psutil.Error):
            its_launch, its_rank = _launch_of(other)
            if its_launch == launch and its_rank != rank:
                yield other


def job_of(process: psutil.Process) -> list[psutil.Process]:
    """Return the process, the other ranks on this host, and all of their descendants.

    A loader's worker stands for the process that it loads for, which then comes first.
    """
    if is_loader_worker(process):
        process = process.parent() or process
    found = [
        each
        for rank in (process, *_fellow_ranks(process))
        for each in (rank, *rank.children(recursive=True))
    ]
    return [each for each in dict.fromkeys(found) if each.pid != os.getpid()]


def is_compile_worker(process: psutil.Process) -> bool:
    return any("compile_worker" in word for word in process.cmdline())


def is_under_run(process: psutil.Process) -> bool:
    return "/_capture/startup" in process.environ().get("PYTHONPATH", "")


def name_program(process: psutil.Process) -> str:
    scripts = (Path(word).stem for word in process.cmdline() if word.endswith(".py"))
    return next(scripts, f"pid{process.pid}")
