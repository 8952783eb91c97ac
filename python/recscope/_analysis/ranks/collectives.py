"""The names that users know collectives by."""

_NAMES = {
    "allgather": "all_gather",
    "allreduce": "all_reduce",
    "alltoall": "all_to_all",
    "reduce_scatter": "reduce_scatter",
}


def name_collective(operator: str) -> str:
    """Return torch.distributed's name for an operator of c10d, such as "_allgather_base_"."""
    name = operator.removeprefix("c10d::").strip("_")
    return next((shown for start, shown in _NAMES.items() if name.startswith(start)), name)
