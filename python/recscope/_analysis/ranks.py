"""Which ranks a run has, lacks and waits in."""

from recscope._reading.snapshot import Snapshot, State, is_collective


def missing_ranks(snapshot: Snapshot) -> set[int]:
    # Bounded, since the size comes from a file.
    world_size = min(max(process.world_size for process in snapshot.processes), 2**20)
    ranks = snapshot.rank_processes
    return set(range(world_size)) - set(ranks) if ranks else set()


def stuck_ranks(snapshot: Snapshot) -> list[int]:
    """Those in a collective that has lasted longer than any that ended, or never will end."""
    return [
        process.rank
        for process, events in zip(snapshot.processes, snapshot.open_events, strict=True)
        for event in events
        if process.rank is not None
        and is_collective(event.name)
        and (
            process.state == State.GONE
            or process.last_ns - event.start_ns > max(snapshot.scopes[event.node].max_ns or 0, 1e9)
        )
    ]
