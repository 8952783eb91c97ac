"""Ranks wait in a collective at which others have not arrived, or did until they were killed.

The members of a group launch the same collectives in the same order, so one that has launched fewer
than another has not arrived.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from recscope._analysis import hang, loops, waits
from recscope._analysis.blame import Blame, name_line, own_frame
from recscope._analysis.claims import Claim
from recscope._analysis.facts import Facts
from recscope._analysis.processes import facts_of
from recscope._analysis.ranks import missing_ranks
from recscope._analysis.sums import SECOND
from recscope._reading.notes import LoaderSettings
from recscope._reading.phases import Phase
from recscope._reading.ranks import Membership, Waiting
from recscope._reading.snapshot import Process, Snapshot, State
from recscope._reading.steps import Frame
from recscope._reading.words import capital, count_of, escape, format_duration, name_ranks

_MESSAGE = "a send or a receive"
# A wait that ended in an error cannot have been a step that was only slow.
_LEAST_FAILED_NS = 2 * SECOND
_MOST_NAMED = 3
# A process may have lived for so long after its file was last written.
_LONGEST_LAG_NS = 10 * SECOND

_NAMES = {
    "allgather": "all_gather",
    "allreduce": "all_reduce",
    "alltoall": "all_to_all",
    "reduce_scatter": "reduce_scatter",
}


class Standstill(NamedTuple):
    waiting: dict[str, list[int]]  # The ranks, by what they wait in.
    absent: list[int]  # Those that have not arrived, and wait for nobody.
    ended: list[int]  # Those that had ended by then.
    missing: list[int]  # Those that have no file.
    ns: int
    has_failed: bool  # The longest wait has ended without its collective.


def _name(group: Membership, ranks: int) -> str:
    """Name a collective as torch.distributed does."""
    name = group.latest_collective.strip("_")
    name = next((shown for start, shown in _NAMES.items() if name.startswith(start)), name)
    return escape(name) + f" of a group of {group.size:,}" * (group.size < ranks)


def _waited_ns(snapshot: Snapshot, index: int, waiting: Waiting, is_ahead: bool) -> int | None:
    process = snapshot.processes[index]
    if waiting.since_ns and not waiting.until_ns:
        return process.last_ns - waiting.since_ns
    if waiting.has_failed:
        return waiting.until_ns - waiting.since_ns
    if not is_ahead:
        return None
    if snapshot.pulse_of(index).uses_device and process.state != State.STOPPED:
        # The host has gone on, as far as the next line that needs a result.
        return process.last_ns - max(group.latest_ns for group in waiting.groups)
    return None


def _has_ended_first(process: Process, start_ns: int, end_ns: int, has_failed: bool) -> bool:
    """Whether it was gone early in another rank's wait."""
    # Hosts' clocks differ a little, and a rank that dies has its last heartbeat before that.
    if process.state == State.RUNNING or process.last_ns >= (start_ns + end_ns + SECOND) // 2:
        return False
    is_sure = process.behind_ns is None or has_failed
    return is_sure or end_ns - max(start_ns, process.last_ns) > _LONGEST_LAG_NS


def of(snapshot: Snapshot) -> Standstill | None:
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
            by_name[_MESSAGE if is_message else _name(latest, len(indices) + len(missing))].append(
                rank
            )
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
    wait, processes = waitings[longest], snapshot.processes
    end_ns = wait.until_ns or processes[indices[longest]].last_ns
    start_ns = end_ns - waited[longest]
    members = {rank: processes[indices[rank]] for group, _ in awaited for rank in counts[group]}
    gone = {
        rank
        for rank, process in members.items()
        if _has_ended_first(process, start_ns, end_ns, wait.has_failed)
    }
    # Nothing is known of a rank after its file was written, so the wait counts only until then.
    known_ns = [
        process.last_ns
        for rank, process in members.items()
        if process.behind_ns is not None and rank not in gone and not wait.has_failed
    ]
    return Standstill(
        dict(by_name),
        sorted(behind - gone),
        sorted(behind & gone),
        missing,
        max(min([end_ns, *known_ns]) - start_ns, 0),
        wait.has_failed,
    )


def is_hang(snapshot: Snapshot, standstill: Standstill) -> bool:
    if standstill.has_failed or standstill.ended:
        return standstill.ns >= _LEAST_FAILED_NS
    if standstill.ns < hang.LEAST_NS:
        return False
    for rank in standstill.absent[:_MOST_NAMED]:
        # The others may wait for one rank to evaluate, save or compile.
        facts = facts_of(snapshot, snapshot.rank_processes[rank])
        if facts.pulse.has_steps and facts.pulse.idle_ns < hang.least_idle_ns(facts):
            return False
    return True


def lines_of(snapshot: Snapshot, ranks: list[int]) -> dict[Frame | None, list[int]]:
    """Group ranks by the line that they are on, or were last seen on."""
    by_line = defaultdict(list)
    for rank in ranks:
        index = snapshot.rank_processes[rank]
        has_stopped = snapshot.processes[index].state == State.STOPPED
        frame = None if has_stopped else own_frame(snapshot.latest_stack(index))
        by_line[frame and frame._replace(parent=0)].append(rank)
    return by_line


def _blame(snapshot: Snapshot, frame: Frame | None, rank: int) -> Blame:
    index = snapshot.rank_processes[rank]
    if (pulse := snapshot.pulse_of(index)).has_steps and pulse.phase == Phase.DATA:
        frame = facts_of(snapshot, index).workers.fetching or frame
    pid = snapshot.processes[index].pid
    events = [event for event in snapshot.open_events[index] if event.tid == pid]
    return Blame(frame, snapshot.path(events[-1].node) if events else None)


def _absences(snapshot: Snapshot, standstill: Standstill) -> Iterator[tuple[str, Blame]]:
    for ranks, verb in ((standstill.ended, "ended first"), (standstill.absent, "never arrived")):
        groups = sorted(lines_of(snapshot, ranks).items(), key=lambda pair: len(pair[1]))
        for frame, same in groups[:_MOST_NAMED]:
            where = _blame(snapshot, frame, same[0])
            seen = f", last seen {where.words}" if where.words else ""
            facts = facts_of(snapshot, snapshot.rank_processes[same[0]])
            more = waits.describe(facts)[0] if verb == "never arrived" else ""
            yield f"{capital(name_ranks(same))} {verb}{seen}. {more}".rstrip(), where
        if rest := sum(len(same) for _, same in groups[_MOST_NAMED:]):
            yield f"So did {count_of(rest, 'more rank')}, on other lines.", Blame()
    if standstill.missing:
        yield f"There is no file from {name_ranks(standstill.missing)}.", Blame()


def _list_waits(standstill: Standstill) -> str:
    parts = [f"{name_ranks(ranks)} in {name}" for name, ranks in standstill.waiting.items()]
    return "; ".join(parts[:_MOST_NAMED]) + "; and others" * (len(parts) > _MOST_NAMED)


def describe_wait(standstill: Standstill) -> str | None:
    """For a wait that is no hang, or not yet. Ranks wait for a moment in every step."""
    if not standstill.absent or standstill.ns < SECOND:
        return None
    return (
        f"Waiting for {format_duration(standstill.ns)}: {_list_waits(standstill)}. "
        f"Not there: {name_ranks(standstill.absent)}."
    )


def _sides(snapshot: Snapshot, standstill: Standstill) -> Iterator[str]:
    for ranks in list(standstill.waiting.values())[:_MOST_NAMED]:
        frame, same = max(lines_of(snapshot, ranks).items(), key=lambda pair: len(pair[1]))
        if frame:
            verb = "are" if len(same) > 1 else "is"
            yield f"{capital(name_ranks(same))} {verb} at {name_line(frame)}."


def _is_inside(facts: Facts, loader: LoaderSettings) -> bool:
    """Whether the rank may be stuck in a pass over that loader."""
    return loader.line is None or loops.may_be_inside(facts.stuck_stack, loader.line)


def _difference(snapshot: Snapshot, standstill: Standstill) -> tuple[str, str]:
    """For ranks that wait in different collectives. Return a sentence, and advice."""
    ranks = [each[0] for each in standstill.waiting.values()][:2]
    one, other = (facts_of(snapshot, snapshot.rank_processes[rank]) for rank in ranks)
    loaders = [facts.steps.notes.loaders for facts in (one, other)]
    sizes = [[each.batches for each in its] for its in loaders]
    uneven = [
        (x.batches, y.batches)
        for x, y in zip(*loaders, strict=False)
        if x.batches and y.batches and x.batches != y.batches
        if (_is_inside(one, x) if x.batches > y.batches else _is_inside(other, y))
    ]
    advice = (
        "Give every rank the same number of batches, as DistributedSampler does, or train under "
        "DDP's join()."
    )
    if uneven:
        counts = (f"{count:,} on rank {rank}" for count, rank in zip(uneven[0], ranks, strict=True))
        return f"Their loaders have different numbers of batches: {' and '.join(counts)}.", advice
    elsewhere = "for a collective, or a call of the model, under a condition that differs by rank."
    if all(any(each) for each in sizes):
        return (
            "Their batches do not explain that, so one runs code that the other does not.",
            f"Look {elsewhere}",
        )
    return (
        "They have uneven batches, or one runs code that the other does not.",
        f"{advice} Otherwise look {elsewhere}",
    )


def describe(snapshot: Snapshot, standstill: Standstill) -> Claim:
    absences = list(_absences(snapshot, standstill))
    where = absences[0][1] if absences else Blame()
    rank = next(iter(standstill.ended + standstill.absent + standstill.missing), None)
    phase = step = None
    when = ""
    if rank in snapshot.rank_processes:
        facts = facts_of(snapshot, snapshot.rank_processes[rank])
        if facts.pulse.has_steps:
            phase, step = Phase(facts.pulse.phase), hang.open_step(facts)
            when = f" at step {facts.number(step):,}"
    texts = [text for text, _ in absences] or ["No rank was absent."]
    if not absences and len(standstill.waiting) > 1:
        difference, advice = _difference(snapshot, standstill)
        texts = [*_sides(snapshot, standstill), difference]
    elif not absences:
        advice = "Check that every rank calls the same collectives in one order, and the network."
    elif standstill.absent and not standstill.ended:
        advice = hang.ADVICE
    else:
        advice = "Look in that rank's output, and in its host's log, for why it is gone."
    return Claim(
        "hang",
        f"The job {'has stood' if snapshot.is_running else 'stood'} still for "
        f"{format_duration(standstill.ns)}{when}, with "
        f"{_list_waits(standstill)}. {' '.join(texts)}",
        advice,
        phase=phase,
        where=where,
        step=step,
        cost_ns=standstill.ns,
        rank=rank,
    )
