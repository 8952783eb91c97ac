"""Finds what a straggler does for longer than a typical rank: the phase, the scope and the line."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from recscope._analysis.blame import Blame, busiest, deepest_path, own_frame
from recscope._analysis.facts import Facts
from recscope._analysis.loaders.fetches import into_workers
from recscope._analysis.processes import facts_of
from recscope._analysis.ranks.straggler_detection import Stragglers
from recscope._analysis.steps.totals import WORK, groups_of, scaled, steps_in, total_of
from recscope._reading.phases import Phase
from recscope._reading.ranks import Basis, RankComparison
from recscope._reading.snapshot import COLLECTIVES, ROOT, Snapshot
from recscope._reading.steps import Frame, Group, Steps, StoredWindow

_MOST_RANKS = 8
_MOST_LINES = 64
_MOST_SCOPES = 256
_MOST_MISMATCH = math.log(4)

_Stacks = list[tuple[Sequence[Frame], float]]


class Cause(NamedTuple):
    where: Blame
    phase: Phase | None = None
    is_backward: bool = False
    ns: float = 0  # How much longer the straggler takes there.


def _line(own: _Stacks, other: _Stacks, ns: float) -> Blame:
    """Blame the line at which the straggler's `own` samples exceed the `other` rank's. If the
    samples explain little of `ns`, that time passed on a device, and no line is blamed."""
    stacks = [*own, *((stack, -each) for stack, each in other)]
    gains: dict[str, float] = defaultdict(float)
    for stack, each in stacks:
        gains[stack[-1].location] += each
    return busiest(stacks) if 3 * sum(max(each, 0) for each in gains.values()) >= ns else Blame()


def _late_windows(
    paces: RankComparison, savings: Sequence[float], windows: Sequence[StoredWindow]
) -> list[StoredWindow]:
    """Return the windows in which the delay was above half of its average."""
    firsts = [each.first for each in paces.rounds]

    def saving_a_step(window: StoredWindow) -> float:
        start = bisect.bisect_left(firsts, window.first_step)
        end = bisect.bisect_left(firsts, window.first_step + window.steps)
        return sum(savings[start:end]) / window.steps

    half = sum(savings) / sum(each.count for each in paces.rounds) / 2
    return [window for window in windows if saving_a_step(window) > half]


def _stacks(facts: Facts, weighted: list[tuple[Group, float]], phase: Phase) -> _Stacks:
    lines = [line for line in facts.steps.break_down(weighted).lines if line.phase == phase]
    largest = sorted(lines, key=lambda line: -line.ns)[:_MOST_LINES]
    return [(facts.steps.stack(line.frame), line.ns) for line in largest]


def _in_steps(snapshot: Snapshot, stragglers: Stragglers) -> Cause:
    paces = snapshot.paces
    excesses = {
        late: paces.native.excess_by_phase(late, stragglers.peer)
        for late in stragglers.late[: _MOST_RANKS if stragglers.is_in_turns else 1]
        if late != stragglers.peer
    }
    phase = max((*WORK, Phase.GC), key=lambda each: sum(x[each] for x in excesses.values()))
    late = max(excesses, key=lambda each: excesses[each][phase])
    ns = excesses[late][phase]
    facts, peer = (facts_of(snapshot, paces.ranks[i].process) for i in (late, stragglers.peer))
    savings = paces.native.saving([late] if stragglers.is_in_turns else stragglers.late)
    windows = _late_windows(paces, savings, facts.steps.windows)
    firsts = {window.first_step for window in windows}
    own = groups_of(windows)
    same = groups_of(window for window in peer.steps.windows if window.first_step in firsts)
    if not own or not same:
        return Cause(Blame(), phase, ns=ns)
    # Ranks that take turns look alike in a window of several steps. So no baseline is subtracted
    # there, and the line is the busiest of the phase.
    is_mixed = stragglers.is_in_turns and steps_in(own) > len(windows)
    ours, theirs = scaled(own, steps_in(own)), scaled(same, 0 if is_mixed else steps_in(own))
    where = _line(_stacks(facts, ours, phase), _stacks(peer, theirs, phase), ns)
    if phase is Phase.DATA and facts.workers.number:
        return Cause(into_workers(facts, where, ns), phase, ns=ns)
    is_backward, path = phase is Phase.BACKWARD, None
    if phase is not Phase.GC and not is_mixed:
        scopes = facts.steps.break_down(ours).scopes
        scopes += [x._replace(ns=-x.ns) for x in peer.steps.break_down(theirs).scopes]
        path = deepest_path(facts, scopes, is_backward, ns)
    if path and path[-1].startswith("enumerate(DataLoader)"):  # That scope only repeats the phase.
        path = path[:-1] or None
    return Cause(where._replace(path=path), phase, is_backward, ns)


def _all_stacks(snapshot: Snapshot, process: int) -> _Stacks:
    steps = Steps(snapshot.reader.stacks(process))
    # The imports and the set-up are the same on every rank, and so cancel out.
    samples = [x for x in steps.facts.samples() if x[0] and x[1] != Phase.COMMUNICATION]

    def stacks() -> Iterator[tuple[Sequence[Frame], float]]:
        for frame, *_, ns in sorted(samples, key=lambda each: -each[-1])[: 4 * _MOST_LINES]:
            stack = steps.stack(frame)
            yield stack[: stack.index(own_frame(stack) or stack[-1]) + 1], ns

    return list(stacks())


def _in_whole_run(snapshot: Snapshot, stragglers: Stragglers) -> Cause:
    """Find the cause for a job with no steps, from the scopes and samples of the whole run."""
    late, peer = (snapshot.paces.ranks[i] for i in (stragglers.late[0], stragglers.peer))
    ns = late.excess_ns
    theirs = {each.node: each for each in snapshot.scopes_of(peer.process, _MOST_SCOPES)}
    # Take the scope whose difference is closest to the excess. A far larger one, such as a save at
    # the end, kept nobody waiting.
    best = _MOST_MISMATCH, Cause(Blame())
    for own in snapshot.scopes_of(late.process, _MOST_SCOPES):
        other = theirs.get(own.node, own._replace(self_ns=0, backward_ns=0))
        if own.node == ROOT or snapshot.names[own.node].startswith(COLLECTIVES):
            continue
        for is_backward, lost_ns in (
            (False, own.self_ns - other.self_ns),
            (True, own.backward_ns - other.backward_ns),
        ):
            if (mismatch := abs(math.log(max(lost_ns, 1) / ns))) < best[0]:
                where = Blame(path=snapshot.path(own.node))
                best = mismatch, Cause(where, None, is_backward, lost_ns)
    line = _line(_all_stacks(snapshot, late.process), _all_stacks(snapshot, peer.process), ns)
    return best[1]._replace(where=line._replace(path=best[1].where.path))


def is_for_lack_of_a_cpu(snapshot: Snapshot, stragglers: Stragglers) -> bool:
    """Whether the late ranks were ready to run, with no CPU, for much of their excess."""
    late = [snapshot.paces.ranks[i] for i in stragglers.late[:_MOST_RANKS]]
    groups = (each for pace in late for each in facts_of(snapshot, pace.process).groups)
    return 2 * total_of(groups, "queued_ns") > sum(pace.excess_ns for pace in late)


def causes_of(snapshot: Snapshot, stragglers: Stragglers) -> list[tuple[Cause, list[int]]]:
    """Return the distinct causes among the latest few ranks, each with the ranks that have it."""
    find = _in_steps if snapshot.paces.basis is Basis.STEPS else _in_whole_run
    if stragglers.is_in_turns:
        return [(find(snapshot, stragglers), stragglers.late)]
    found: dict[object, tuple[Cause, list[int]]] = {}
    for late in stragglers.late[:_MOST_RANKS]:
        others = [each for each in stragglers.late if each != late]
        cause = find(snapshot, stragglers._replace(late=[late, *others]))
        found.setdefault((cause.phase, cause.where.location), (cause, []))[1].append(late)
    return list(found.values())
