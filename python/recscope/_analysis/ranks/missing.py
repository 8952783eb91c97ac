"""Finds the ranks that have no file in a recording."""

from recscope._reading.snapshot import Snapshot


def missing_ranks(snapshot: Snapshot) -> set[int]:
    # The size is bounded, since a damaged file may hold any number.
    world_size = min(max(process.world_size for process in snapshot.processes), 2**20)
    ranks = snapshot.rank_processes
    return set(range(world_size)) - set(ranks) if ranks else set()
