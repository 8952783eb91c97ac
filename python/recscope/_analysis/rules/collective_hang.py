"""Ranks hang in a collective. This names the ranks that are absent, and where they are."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from recscope._analysis.blame import Blame, name_line, own_frame
from recscope._analysis.claims import Claim
from recscope._analysis.facts import Facts
from recscope._analysis.hangs import progress, stuck_threads
from recscope._analysis.hangs.collective_wait import (
    MOST_NAMED,
    CollectiveWait,
    find_wait,
    is_hang,
    list_waits,
)
from recscope._analysis.processes import facts_of
from recscope._analysis.rule import Rule
from recscope._analysis.rules import hang
from recscope._analysis.steps import source_loops
from recscope._reading.formatting import capital, count_of, format_duration, name_ranks
from recscope._reading.notes import LoaderSettings
from recscope._reading.phases import Phase
from recscope._reading.snapshot import Snapshot, State
from recscope._reading.steps import Frame


def _by_line(snapshot: Snapshot, ranks: list[int]) -> dict[Frame | None, list[int]]:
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


def _absences(snapshot: Snapshot, wait: CollectiveWait) -> Iterator[tuple[str, Blame]]:
    """Yield a sentence for each group of ranks that ended, never arrived or has no file."""
    for ranks, verb in ((wait.ended, "ended first"), (wait.absent, "never arrived")):
        groups = sorted(_by_line(snapshot, ranks).items(), key=lambda pair: len(pair[1]))
        for frame, same in groups[:MOST_NAMED]:
            where = _blame(snapshot, frame, same[0])
            seen = f", last seen {where.words}" if where.words else ""
            facts = facts_of(snapshot, snapshot.rank_processes[same[0]])
            more = stuck_threads.describe(facts)[0] if verb == "never arrived" else ""
            yield f"{capital(name_ranks(same))} {verb}{seen}. {more}".rstrip(), where
        if rest := sum(len(same) for _, same in groups[MOST_NAMED:]):
            yield f"So did {count_of(rest, 'more rank')}, on other lines.", Blame()
    if wait.missing:
        yield f"There is no file from {name_ranks(wait.missing)}.", Blame()


def _describe_waiting_lines(snapshot: Snapshot, wait: CollectiveWait) -> Iterator[str]:
    for ranks in list(wait.waiting.values())[:MOST_NAMED]:
        frame, same = max(_by_line(snapshot, ranks).items(), key=lambda pair: len(pair[1]))
        if frame:
            verb = "are" if len(same) > 1 else "is"
            yield f"{capital(name_ranks(same))} {verb} at {name_line(frame)}."


def _is_inside(facts: Facts, loader: LoaderSettings) -> bool:
    """Whether the rank may be stuck in a pass over that loader."""
    return loader.line is None or source_loops.may_be_inside(facts.stuck_stack, loader.line)


def _difference(snapshot: Snapshot, wait: CollectiveWait) -> tuple[str, str]:
    """Return a sentence on why ranks wait in different collectives, and advice."""
    ranks = [each[0] for each in wait.waiting.values()][:2]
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


def describe(snapshot: Snapshot, wait: CollectiveWait) -> Claim:
    absences = list(_absences(snapshot, wait))
    where = absences[0][1] if absences else Blame()
    rank = next(iter(wait.ended + wait.absent + wait.missing), None)
    phase = step = None
    when = ""
    if rank in snapshot.rank_processes:
        facts = facts_of(snapshot, snapshot.rank_processes[rank])
        if facts.pulse.has_steps:
            phase, step = Phase(facts.pulse.phase), progress.open_step(facts)
            when = f" at step {facts.number(step):,}"
    texts = [text for text, _ in absences] or ["No rank was absent."]
    if not absences and len(wait.waiting) > 1:
        difference, advice = _difference(snapshot, wait)
        texts = [*_describe_waiting_lines(snapshot, wait), difference]
    elif not absences:
        advice = "Check that every rank calls the same collectives in one order, and the network."
    elif wait.absent and not wait.ended:
        advice = hang.ADVICE
    else:
        advice = "Look in that rank's output, and in its host's log, for why it is gone."
    return Claim(
        "hang",
        f"The job {'has stood' if snapshot.is_running else 'stood'} still for "
        f"{format_duration(wait.ns)}{when}, with "
        f"{list_waits(wait)}. {' '.join(texts)}",
        advice,
        phase=phase,
        where=where,
        step=step,
        cost_ns=wait.ns,
        rank=rank,
    )


def find(snapshot: Snapshot, examined: Sequence[Facts]) -> Iterator[tuple[Facts, Claim]]:
    if not snapshot.rank_processes or not (wait := find_wait(snapshot)):
        return
    if is_hang(snapshot, wait):
        claim = describe(snapshot, wait)
        index = None if claim.rank is None else snapshot.rank_processes.get(claim.rank)
        claimed = {part: ns for facts in examined for part, ns in progress.open_time(facts).items()}
        facts = examined[0] if index is None else facts_of(snapshot, index)
        yield facts, claim._replace(claimed=claimed)
    elif wait.absent:
        # The absent rank may be evaluating or saving. A claim of no kind keeps the rule for single
        # processes from reporting the others' wait as a hang.
        for facts in examined:
            if facts.pulse.phase == Phase.COMMUNICATION:
                yield facts, Claim(None, claimed=progress.open_time(facts))


RULE = Rule(find, findings=["hang"])
