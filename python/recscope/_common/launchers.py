"""What the environment says of the launcher that started this process. It imports no torch."""

import hashlib
import os
import time
from pathlib import Path
from typing import NamedTuple

# Where a job is recorded by default. recording/publish/directory.cpp knows the name too.
RUNS = Path("recscope-runs")

# For Open MPI and Slurm: the variables that hold the rank, the number of ranks, and the id of the
# launch. SLURM_STEP_NUM_TASKS is set only under srun, and not in a batch script that asked for
# several tasks.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ("PMIX_NAMESPACE",)),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ("SLURM_JOB_ID", "SLURM_STEP_ID")),
)
# The id of a launch can repeat on another cluster, or in each container that mpirun starts in.
# These variables tell such launches apart.
_QUALIFIERS = ("SLURM_CLUSTER_NAME", "OMPI_MCA_orte_precondition_transports")


class Task(NamedTuple):
    rank: int
    size: int
    launch: str  # The id of the launch, which is the same in each task. It may be empty.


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


def _torchrun_agent_id() -> str | None:
    """Return an id for the parent process if that is torchrun's agent, or else None.

    The id is unique across hosts and over time.
    """
    if (run_id := os.environb.get(b"TORCHELASTIC_RUN_ID")) is None:
        return None
    parent = Path(f"/proc/{os.getppid()}")
    try:
        # A parent that has this variable too is a rank itself, and may start one job after another.
        if b"TORCHELASTIC_RUN_ID=" + run_id in (parent / "environ").read_bytes().split(b"\0"):
            return None
        started = (parent / "stat").read_bytes().rpartition(b")")[2].split()[19]
        boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
        return _digest(run_id, boot, os.readlink("/proc/self/ns/pid"), parent, started)
    except OSError:  # The first process of a container has no parent in its /proc.
        return None


def unique_name(program: str) -> str:
    """Return the name of a directory that no other job gets."""
    return f"{program}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"


def name_of_launch(program: str) -> str:
    """Return a directory name that is unique to the job, and the same in all ranks of a launch.

    The ranks derive it from their launcher, so they need not communicate.
    """
    if agent := _torchrun_agent_id():
        return f"{program}-{agent}"
    if (own := task()) and own.launch:
        qualifiers = list(filter(None, map(os.environ.get, _QUALIFIERS)))
        suffix = f"-{_digest(*qualifiers)}" if qualifiers else ""
        return f"{program}-{own.launch.replace('/', '-')}{suffix}"
    return unique_name(program)
