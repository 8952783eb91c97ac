"""What the environment says of the launcher that started this process. It imports no torch."""

import os
from pathlib import Path
from typing import NamedTuple

# Where a job is recorded by default.
RUNS = Path("recscope-runs")

# The variables with the rank, the number of ranks, and what tells one launch from another. Slurm's
# second is set only under srun, and not in a batch script that asked for several tasks.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ("PMIX_NAMESPACE",)),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ("SLURM_JOB_ID", "SLURM_STEP_ID")),
)


class Task(NamedTuple):
    rank: int
    size: int
    launch: str  # The same in each task. It may be empty.


def task() -> Task | None:
    """Return this process's place among the tasks of Open MPI or Slurm, if there are several."""
    for rank_variable, size_variable, launch in _VARIABLES:
        rank, size = os.environ.get(rank_variable, ""), os.environ.get(size_variable, "")
        if rank.isdecimal() and size.isdecimal() and int(rank) < int(size) < 2**31:
            words = filter(None, map(os.environ.get, launch))
            return Task(int(rank), int(size), "-".join(words)) if int(size) > 1 else None
    return None
