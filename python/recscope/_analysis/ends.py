"""A line takes long before the steps have begun, or after they have ended."""

from collections.abc import Iterator, Sequence

from recscope._analysis.blame import blame_lines
from recscope._analysis.claims import Claim, whole
from recscope._analysis.facts import Facts, Shares
from recscope._analysis.parts import least_outside_ns
from recscope._analysis.sums import OWN_WORK, SECOND
from recscope._reading.phases import Phase
from recscope._reading.steps import Group, SampledLine, Stage

_LONGEST_USUAL_IMPORTS_NS = 30 * SECOND


def _own(lines: Sequence[SampledLine]) -> list[SampledLine]:
    return [line for line in lines if line.phase in OWN_WORK]


def _main_phase(shares: Shares) -> Phase | None:
    """Outside the steps, "other" would say nothing."""
    phase = max(OWN_WORK, key=lambda phase: sum(ns for (_, p), ns in shares.items() if p is phase))
    return None if phase is Phase.OTHER else phase


def _is_behind_steps(facts: Facts, start_ns: int, end_ns: int) -> bool:
    """Whether another process did the job's steps for most of that time, as when this one waits for
    it. A rank's steps would wait for this one."""
    return any(
        2 * (min(end_ns, last_ns) - max(start_ns, first_ns)) > end_ns - start_ns
        for first_ns, last_ns, is_rank in facts.peers.spans
        if not is_rank or facts.rank is None
    )


def _without_steps(facts: Facts) -> Iterator[Claim]:
    """Any operator may be the job's own computing."""
    groups = [facts.outside.startup, facts.outside.tail]
    lines = _own([line for group in groups for line in facts.outside.lines_of(group)])
    spare = sorted((x._replace(ns=x.ns - x.operator_ns) for x in lines), key=lambda x: -x.ns)
    where = blame_lines(facts, spare)
    here = (x for x in spare if where.location in [f.location for f in facts.steps.stack(x.frame)])
    share = sum(x.ns for x in here) / max(sum(x.ns for x in lines), 1)
    if where.frame:
        yield Claim(
            "hot_spot",
            "The job spends time {place}, which cost {cost} outside PyTorch's operators.",
            "Do it less often, or make it cheaper.",
            {part: ns * share for part, ns in whole(groups, OWN_WORK).items()},
            where=where,
            least_ns=least_outside_ns(facts),
        )


def _start(facts: Facts) -> Iterator[Claim]:
    outside, least_ns = facts.outside, least_outside_ns(facts)
    groups = [outside.startup, *([] if facts.steps.windows else [outside.tail])]
    shares, lines = facts.late_start
    shares = {**whole(groups, OWN_WORK), **shares}
    lines = lines + _own([line for group in groups for line in outside.lines_of(group)])
    lines.sort(key=lambda line: -line.ns)
    if sum(shares.values()) < least_ns or (facts.steps.notes.is_attached and facts.steps.windows):
        return
    start_ns = facts.life.birth_ns + round(outside.imports_ns)
    is_hidden = _is_behind_steps(facts, start_ns, facts.life.first_step_ns or facts.life.last_ns)
    if not is_hidden and (where := blame_lines(facts, lines)).frame:
        yield Claim(
            "slow_start",
            "Starting took {cost}{mostly}."
            if facts.steps.windows
            else "The job has spent {cost} with no step{mostly}.",
            "Do that once and keep the result, or do it while the first steps run.",
            shares,
            _main_phase(shares),
            where,
            least_ns=least_ns,
        )


def _imports(facts: Facts) -> Iterator[Claim]:
    ns = facts.outside.imports_ns
    if ns >= max(_LONGEST_USUAL_IMPORTS_NS, least_outside_ns(facts)):
        lines = [x for x in facts.steps.lines if x.is_import and x.stage == Stage.STARTUP]
        yield Claim(
            "slow_start",
            "Importing libraries took {cost}{mostly}.",
            "Keep the environment on a local disk, with its compiled files, and import less.",
            whole([Group([ns * (phase is Phase.OTHER) for phase in Phase])]),
            where=blame_lines(facts, lines),
            least_ns=0,
        )


def _end(facts: Facts) -> Iterator[Claim]:
    tail, least_ns = facts.outside.tail, least_outside_ns(facts)
    shares = whole([tail], OWN_WORK)
    if sum(shares.values()) < least_ns or not facts.has_left_the_steps:
        return
    is_hidden = _is_behind_steps(
        facts, facts.life.last_ns - facts.outside.tail_ns, facts.life.last_ns
    )
    if not is_hidden and (where := blame_lines(facts, _own(facts.outside.lines_of(tail)))).frame:
        yield Claim(
            "slow_shutdown",
            "The work after the last step took {cost}{mostly}.",
            "Make that cheaper, or leave it to a job that needs no accelerator.",
            shares,
            _main_phase(shares),
            where,
            least_ns=least_ns,
        )


def find(facts: Facts) -> Iterator[Claim]:
    yield from _imports(facts)
    if facts.steps.windows or not facts.has_left_the_steps:
        yield from _start(facts)
        yield from _end(facts)
    else:
        yield from _without_steps(facts)
