"""What the environment says of the launcher that started this process. It imports no torch."""

import hashlib
import os
import time
from pathlib import Path
from typing import NamedTuple

# Where a job is recorded by default. recording/publish/directory.cpp knows the name too.
RUNS = Path("recscope-runs")

# The variables with the rank, the number of ranks, and what tells one launch from another. Slurm's
# second is set only under srun, and not in a batch script that asked for several tasks.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ("PMIX_NAMESPACE",)),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ("SLURM_JOB_ID", "SLURM_STEP_ID")),
)
# Those numbers come round again: on another cluster, or in each container that mpirun starts in.
_QUALIFIERS = ("SLURM_CLUSTER_NAME", "OMPI_MCA_orte_precondition_transports")


class Task(NamedTuple):
    rank: int
    size: int
    launch: str  # The same in each task. It may be empty.


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]


def task() -> Task | None:
    """Return this process's place among the tasks of Open MPI or Slurm, if there are several."""
    for rank_variable, size_variable, launch in _VARIABLES:
        rank, size = os.environ.get(rank_variable, ""), os.environ.get(size_variable, "")
        if rank.isdecimal() and size.isdecimal() and int(rank) < int(size) < 2**31:
            words = filter(None, map(os.environ.get, launch))
            return Task(int(rank), int(size), "-".join(words)) if int(size) > 1 else None
    return None


def _agent() -> str | None:
    """Name torchrun's agent, as no other on any host or at any time, if that is the parent."""
    if (run_id := os.environb.get(b"TORCHELASTIC_RUN_ID")) is None:
        return None
    parent = Path(f"/proc/{os.getppid()}")
    try:
        # Then it is a rank itself, and may start one job after another.
        if b"TORCHELASTIC_RUN_ID=" + run_id in (parent / "environ").read_bytes().split(b"\0"):
            return None
        started = (parent / "stat").read_bytes().rpartition(b")")[2].split()[19]
        boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
        return _digest(run_id, boot, os.readlink("/proc/self/ns/pid"), parent, started)
    except OSError:  # The first process of a container has no parent there.
        return None


def unique_name(program: str) -> str:
    """Return the name of a directory that no other job gets."""
    return f"{program}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"


def name_of_launch(program: str) -> str:
    """The same, but on which the ranks of one launcher agree without a word."""
    if agent := _agent():
        return f"{program}-{agent}"
    if (own := task()) and own.launch:
        qualifiers = list(filter(None, map(os.environ.get, _QUALIFIERS)))
        suffix = f"-{_digest(*qualifiers)}" if qualifiers else ""
        return f"{program}-{own.launch.replace('/', '-')}{suffix}"
    return unique_name(program)
