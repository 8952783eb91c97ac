"""Divides a process's wall time among the lines of its code."""

from collections import Counter
from collections.abc import Collection, Iterator

from recscope._analysis.facts import Facts
from recscope._analysis.loaders.fetches import LoadedBy, loading_line, worker_fetches
from recscope._analysis.steps.stages import TAIL
from recscope._analysis.steps.totals import groups_of, steps_in
from recscope._reading.phases import Phase
from recscope._reading.rows import Line
from recscope._reading.steps import Frame, Stage


def _sampled(facts: Facts, wanted: Collection[Stage]) -> Iterator[tuple[Frame, str, float]]:
    """Yield each sampled line with its phase and its time. A wait for a DataLoader's workers is
    divided among the lines that those workers ran."""
    served = {}
    for phase in (Phase.DATA, Phase.EVALUATION_DATA):
        if facts.workers.number and loading_line(facts, phase)[1] is LoadedBy.WORKERS:
            fetches = worker_fetches(facts, phase)
            total_ns = sum(each.ns for each in fetches)
            served[phase] = [(x.stack[-1], x.ns / total_ns) for x in fetches if x.ns]
    stages = {Stage.STARTUP: "startup"}
    if facts.life.has_stages and facts.has_left_the_steps:
        stages |= dict.fromkeys(TAIL, "shutdown")
    shares = {stage: facts.outside.wall_share(stage) for stage in Stage}
    # The host's time costs only while the device idles. Where that is known, only the samples that
    # were taken then count.
    wanted = set(wanted) - {Stage.STEPS if facts.knows_idleness else Stage.DEVICE_IDLE}
    for line in facts.steps.lines:
        if (
            not line.frame
            or line.is_import
            or line.stage not in wanted
            or facts.outside.is_idle(line)
        ):
            continue
        phase, stage = Phase(line.phase), Stage(line.stage)
        name = stages.get(stage, phase.shown) if phase is Phase.OTHER else phase.shown
        is_in_steps = stage in (Stage.WARM_UP, Stage.STEPS, Stage.DEVICE_IDLE)
        ns = line.ns * (facts.wall_share if is_in_steps else shares[stage])
        for frame, share in served.get(phase) or [(facts.steps.stack(line.frame)[-1], 1.0)]:
            yield frame, name, ns * share


def _launched(facts: Facts) -> Iterator[tuple[Frame, str, float]]:
    """Yield the device's time by the line that launched the work. A gradient's time goes to the
    line of its forward operator."""
    step, steps = facts.mean_step, steps_in(groups_of(facts.shown_windows))
    for call in step.calls if facts.knows_idleness and step.is_on_device else ():
        if call.frame:
            yield call.frame, call.phase.shown, call.ns * steps * facts.wall_share


def frames_of(
    facts: Facts, stages: Collection[Stage] = tuple(Stage)
) -> list[tuple[Frame, str, int]]:
    """Return each line with a phase and its wall time there, the costliest first."""
    launched = _launched(facts) if Stage.STEPS in stages else ()
    sums: Counter[tuple[Frame, str]] = Counter()
    for frame, phase, ns in (*_sampled(facts, stages), *launched):
        sums[frame._replace(parent=0), phase] += round(ns)
    return [(frame, phase, ns) for (frame, phase), ns in sums.most_common() if ns]


def idle_frame(facts: Facts) -> Frame | None:
    """Return the user's line at which the job mostly waited for work, if there is one."""
    sums: Counter[Frame] = Counter()
    for line in filter(facts.outside.is_idle, facts.steps.lines):
        if line.frame and not (frame := facts.steps.stack(line.frame)[-1]).is_library:
            sums[frame._replace(parent=0)] += line.ns
    most = [frame for frame, ns in sums.most_common(1) if 2 * ns > facts.stages.idle]
    return most[0] if most else None


def lines_of(facts: Facts) -> list[Line]:
    return [
        Line(frame.location, frame.function, phase, ns) for frame, phase, ns in frames_of(facts)
    ]
