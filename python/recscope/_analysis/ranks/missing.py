"""Which ranks a run lacks."""

from recscope._reading.snapshot import Snapshot


def missing_ranks(snapshot: Snapshot) -> set[int]:
    # Bounded, since the size comes from a file.
    world_size = min(max(process.world_size for process in snapshot.processes), 2**20)
    ranks = snapshot.rank_processes
    return set(range(world_size)) - set(ranks) if ranks else set()
