"""Finds ranks that wait in a collective for other ranks, or did so until they were killed.

The members of a process group launch the same collectives in the same order. So a rank that has
launched fewer than another has not arrived.
"""

from collections import defaultdict
from typing import NamedTuple

from recscope._analysis.hangs import progress
from recscope._analysis.processes import facts_of
from recscope._analysis.ranks.collectives import name_collective
from recscope._analysis.ranks.missing import missing_ranks
from recscope._analysis.steps.totals import SECOND
from recscope._reading.formatting import escape, format_duration, name_ranks
from recscope._reading.ranks import Membership, Waiting
from recscope._reading.snapshot import Process, Snapshot, State

_MESSAGE = "a send or a receive"
# A wait that ended in an error was no slow step, so a shorter one counts as a hang.
_LEAST_FAILED_NS = 2 * SECOND
MOST_NAMED = 3
# A process may have lived for so long after its file was last written.
_LONGEST_LAG_NS = 10 * SECOND


class CollectiveWait(NamedTuple):
    waiting: dict[str, list[int]]  # The ranks, by what they wait in.
    absent: list[int]  # Ranks that have not arrived, and wait for nobody themselves.
    ended: list[int]  # Ranks that had ended before they arrived.
    missing: list[int]  # Ranks that have no file.
    ns: int
    has_failed: bool  # The longest wait ended in an error, such as a timeout.


def _name(group: Membership, ranks: int) -> str:
    name = escape(name_collective(group.latest_collective))
    return f"{name} of a group of {group.size:,}" if group.size < ranks else name


def _waited_ns(snapshot: Snapshot, index: int, waiting: Waiting, is_ahead: bool) -> int | None:
    """Return how long a rank has waited, or None if it does not wait. It `is_ahead` if it has
    launched a collective that another rank has not."""
    process = snapshot.processes[index]
    if waiting.since_ns and not waiting.until_ns:
        return process.last_ns - waiting.since_ns
    if waiting.has_failed:
        return waiting.until_ns - waiting.since_ns
    if not is_ahead:
        return None
    if snapshot.pulse_of(index).uses_device and process.state != State.STOPPED:
        # A device waits in the host's place, and the host blocks at some later line. So the wait
        # counts from the launch.
        return process.last_ns - max(group.latest_ns for group in waiting.groups)
    return None


def _has_ended_first(process: Process, start_ns: int, end_ns: int, has_failed: bool) -> bool:
    """Whether a process had ended early in another rank's wait, which lasted from `start_ns` to
    `end_ns`."""
    # Allow half of the wait, since hosts' clocks differ and a last heartbeat is inexact.
    if process.state == State.RUNNING or process.last_ns >= (start_ns + end_ns + SECOND) // 2:
        return False
    is_sure = process.behind_ns is None or has_failed
    return is_sure or end_ns - max(start_ns, process.last_ns) > _LONGEST_LAG_NS


def find_wait(snapshot: Snapshot) -> CollectiveWait | None:
    """Return which ranks wait and for which others, or None if no rank waits."""
    indices = snapshot.rank_processes
    waitings = {rank: snapshot.waiting_of(index) for rank, index in indices.items()}
    counts: dict[int, dict[int, int]] = defaultdict(dict)
    for rank, waiting in waitings.items():
        for group in waiting.groups:
            counts[group.group][rank] = group.collectives
    least = {group: min(members.values()) for group, members in counts.items()}

    by_name, waited, awaited = defaultdict(list), {}, set()
    missing = sorted(missing_ranks(snapshot))
    for rank, waiting in waitings.items():
        ahead = [group for group in waiting.groups if group.collectives > least[group.group]]
        latest = max(ahead or waiting.groups, key=lambda each: each.latest_ns, default=None)
        ns = _waited_ns(snapshot, indices[rank], waiting, bool(ahead))
        if latest is not None and latest.latest_ns and ns is not None:
            is_message = not ahead and latest.is_latest_a_message
            name = _MESSAGE if is_message else _name(latest, len(indices) + len(missing))
            by_name[name].append(rank)
            waited[rank] = ns
            awaited.add((latest.group, None if is_message else latest.collectives))
    if not waited:
        return None
    behind = {
        rank
        for group, count in awaited
        for rank, launched in counts[group].items()
        if rank not in waited and (count is None or launched < count)
    }
    longest = max(waited, key=waited.__getitem__)
    longest_wait, processes = waitings[longest], snapshot.processes
    end_ns = longest_wait.until_ns or processes[indices[longest]].last_ns
    start_ns = end_ns - waited[longest]
    members = {rank: processes[indices[rank]] for group, _ in awaited for rank in counts[group]}
    gone = {
        rank
        for rank, process in members.items()
        if _has_ended_first(process, start_ns, end_ns, longest_wait.has_failed)
    }
    # Nothing is known of a rank after its file was written, so the wait counts only until then.
    known_ns = [
        process.last_ns
        for rank, process in members.items()
        if process.behind_ns is not None and rank not in gone and not longest_wait.has_failed
    ]
    return CollectiveWait(
        dict(by_name),
        sorted(behind - gone),
        sorted(behind & gone),
        missing,
        max(min([end_ns, *known_ns]) - start_ns, 0),
        longest_wait.has_failed,
    )


def is_hang(snapshot: Snapshot, wait: CollectiveWait) -> bool:
    if wait.has_failed or wait.ended:
        return wait.ns >= _LEAST_FAILED_NS
    if wait.ns < progress.LEAST_NS:
        return False
    for rank in wait.absent[:MOST_NAMED]:
        # The others may wait for one rank to evaluate, save or compile.
        facts = facts_of(snapshot, snapshot.rank_processes[rank])
        if facts.pulse.has_steps and facts.pulse.idle_ns < progress.least_idle_ns(facts):
            return False
    return True


def list_waits(wait: CollectiveWait) -> str:
    parts = [f"{name_ranks(ranks)} in {name}" for name, ranks in wait.waiting.items()]
    return "; ".join(parts[:MOST_NAMED]) + ("; and others" if len(parts) > MOST_NAMED else "")


def describe_wait(wait: CollectiveWait) -> str | None:
    """Describe a wait that is no hang, or not yet. Waits under a second happen in every step, and
    get no sentence."""
    if not wait.absent or wait.ns < SECOND:
        return None
    return (
        f"Waiting for {format_duration(wait.ns)}: {list_waits(wait)}. "
        f"Not there: {name_ranks(wait.absent)}."
    )
