"""A minority of steps take far longer than the others of their kind."""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from recscope._analysis.blame import blame
from recscope._analysis.claims import Claim
from recscope._analysis.facts import Facts
from recscope._analysis.loaders.fetches import into_workers
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.step_kinds import Excess
from recscope._analysis.steps.totals import MS, PASSES, WORK, steps_in, time_in, total_of
from recscope._reading.close_ups import whole_steps
from recscope._reading.phases import Phase
from recscope._reading.steps import Frame, Group

_LEAST_SHARE = 0.05
_LEAST_COST_NS = 400 * MS
# Shorter stalls must add up to more, since every job saves and logs now and then.
_LONG_NS = 150 * MS
_LEAST_SHARE_OF_SHORT_ONES = 0.12
# Operators take longer on a larger batch and on a busy machine, so a stall inside them must
# multiply the step's time by this.
_LEAST_FACTOR_IN_OPERATORS = 4
_LEAST_SAMPLES = 9  # Fewer do not tell a stall's line.

SENTENCE = "{stalls} The time is in {phase}{mostly}."
_IN_DATA = "Look for slow samples, or for work at the start of each pass over the data."
_ELSEWHERE = "Look at what those steps do or wait for that the others do not."


class _Stall(NamedTuple):
    excess: Excess
    gains: dict[Phase, float]
    ns: float  # The excess, less any wait for a CPU and the overhead of a close-up.

    @property
    def ns_a_step(self) -> float:
        return self.ns / self.excess.group.steps


def least_ns(facts: Facts, mean_ns: float) -> float:
    """Return the least cost that is worth a finding, for stalls that last `mean_ns` each."""
    share = _LEAST_SHARE if mean_ns >= _LONG_NS else _LEAST_SHARE_OF_SHORT_ONES
    return max(_LEAST_COST_NS, share * facts.total_ns)


def _without_small_ones(stalls: Sequence[_Stall]) -> list[_Stall]:
    """Drop the stalls that are much shorter than those which make up most of the cost. They would
    blur the count and the first step."""
    longest_first = sorted(stalls, key=lambda each: -each.ns_a_step)
    sums = list(itertools.accumulate(each.ns for each in longest_first))
    last_that_matters = longest_first[bisect.bisect_left(sums, 0.8 * sums[-1])]
    return [each for each in stalls if each.ns_a_step >= last_that_matters.ns_a_step / 5]


def _launcher(facts: Facts, phase: Phase, ns: float) -> Frame | None:
    """Return the line whose work on the device explains most of a stall of `ns`, by comparing the
    slowest close-up with the fastest."""
    lines: Counter[Frame] = Counter()
    close_ups = [each for each in whole_steps(facts.steps.close_ups) if each.is_timed_on_device]
    ranked = sorted(close_ups, key=lambda each: each.work_in([phase]))
    if len(ranked) < 2:
        return None
    for sign, close_up in ((-1, ranked[0]), (1, ranked[-1])):
        for row in close_up.operators:
            if row.line and row.phase == phase:
                lines[Frame(0, *close_up.lines[row.line - 1])] += sign * row.device_ns
    return next((frame for frame, gain_ns in lines.most_common(1) if 2 * gain_ns > ns), None)


def _claim(facts: Facts, phase: Phase, stalls: Sequence[_Stall]) -> Claim | None:
    stalls = _without_small_ones(stalls)
    groups = [each.excess.group for each in stalls]
    ns, steps = sum(each.ns for each in stalls), steps_in(groups)
    if ns < (least := least_ns(facts, ns / steps)) or 2 * steps > steps_in(facts.groups):
        return None
    weighted = [pair for each in stalls for pair in each.excess.weighted]
    where = blame(facts, weighted, [phase], sum(each.gains[phase] for each in stalls))
    if not where.frame and facts.is_on_device:
        where = where._replace(frame=_launcher(facts, phase, ns / steps))
    is_small = time_in(groups, WORK) < _LEAST_FACTOR_IN_OPERATORS * (time_in(groups, WORK) - ns)
    if phase in PASSES and where.native_share > 0.5 and is_small:
        return None
    claimed: dict[tuple[Group, Phase], float] = {}
    for excess, gains, own_ns in stalls:
        share = own_ns / sum(gain for gain in gains.values() if gain > 0)
        claimed |= {(excess.group, each): gain * share for each, gain in gains.items() if gain > 0}
    # Periodic work, such as logging, may run once more after the last step.
    tail = facts.outside.tail
    lines = (x for x in facts.outside.lines_of(tail) if x.phase == phase and x.frame)
    same = (x.ns for x in lines if facts.steps.stack(x.frame)[-1].location == where.location)
    claimed[tail, phase] = sum(same) if steps > 1 and facts.has_left_the_steps else 0
    return Claim(
        "stall",
        SENTENCE,
        _IN_DATA if phase is Phase.DATA else _ELSEWHERE,
        claimed,
        phase,
        into_workers(facts, where, ns) if phase is Phase.DATA else where,
        min(group.first_step for group in groups),
        least,
    )


def _clear_line(facts: Facts, phase: Phase, stall: _Stall) -> str | None:
    """Return the line that has nearly all of one stall, if there is such a line."""
    if stall.gains[phase] < _LEAST_SAMPLES * stall.excess.group.sample_pause_ns:
        return None
    for line in facts.steps.break_down(stall.excess.weighted).lines:
        if line.phase == phase and line.ns >= 0.75 * stall.gains[phase]:
            return facts.steps.stack(line.frame)[-1].location
    return None


def _by_cause(facts: Facts, phase: Phase, stalls: Sequence[_Stall]) -> Iterator[Claim]:
    """Yield a claim for each line whose stalls are worth a finding, and one for all the rest."""
    by_line = defaultdict(list)
    for stall in stalls:
        by_line[_clear_line(facts, phase, stall)].append(stall)
    rest = by_line.pop(None, [])
    found = {}
    for line, own in by_line.items():
        if claim := _claim(facts, phase, own):
            found[line] = claim
        else:
            rest += own
    if rest and (claim := _claim(facts, phase, rest)):
        # The rest may be shorter stalls on a line that has a claim already, and then join that.
        same = next(
            (x for x in found if claim.where.location in (None, found[x].where.location)), None
        )
        if same is None:
            yield claim
        else:
            found[same] = _claim(facts, phase, by_line[same] + rest) or found[same]
    yield from found.values()


def find(facts: Facts) -> Iterator[Claim]:
    by_phase = defaultdict(list)
    for excess in (excess for kind in facts.step_kinds for excess in kind.excesses):
        gains = {phase: excess.of(phase) for phase in WORK}
        ns = (
            sum(gains.values())
            - min(total_of([excess.group], "queued_ns"), sum(excess.group.costly_phases))
            - total_of([excess.group], "close_up_ns")
        )
        # A step that mostly compiles is left to the rule `recompiles`.
        if ns > excess.group.phases[Phase.COMPILE]:
            by_phase[max(WORK, key=gains.__getitem__)].append(_Stall(excess, gains, ns))
    for phase, stalls in by_phase.items():
        if sum(each.ns for each in stalls) >= least_ns(facts, _LONG_NS):
            yield from _by_cause(facts, phase, stalls)


RULE = Rule(for_each_process(find), findings=["stall"])
