"""The thread that steps is ready to run, and gets no CPU."""

from collections.abc import Iterator, Sequence

from recscope._analysis.claims import Claim, DeviceState, all_time_in
from recscope._analysis.facts import Facts
from recscope._analysis.loaders.advice import fetching_ns
from recscope._analysis.loaders.cores import cores_of, remedy_for_contention, threads_of
from recscope._analysis.loaders.fetches import Fetch, LoadedBy, worker_fetches
from recscope._analysis.outside_steps import stages_with_thresholds
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.totals import (
    PASSES,
    SECOND,
    share_by_group,
    steps_in,
    time_in,
    total_of,
)
from recscope._reading.phases import Phase
from recscope._reading.steps import Group

_LEAST_SHARE = 0.15


def _unavoidable_ns(facts: Facts, fetches: Sequence[Fetch]) -> float:
    """Return the delay from the workers' computing that does not fit on the spare cores. No setting
    avoids it, since that work has to be done somewhere."""
    if not facts.workers.number or not (cores := cores_of(facts)):
        return 0
    computing = [each._replace(ns=each.ns - each.waiting_ns) for each in fetches]
    own_ns = facts.total_ns - time_in(facts.groups, [Phase.DATA, Phase.EVALUATION_DATA])
    spare_ns = cores * facts.total_ns - min(threads_of(facts), cores) * own_ns
    return max(fetching_ns(facts, computing, LoadedBy.WORKERS) - spare_ns, 0) / cores


def find(facts: Facts) -> Iterator[Claim]:
    for groups, least_ns in stages_with_thresholds(facts, _LEAST_SHARE, SECOND):
        if (ns := total_of(groups, "queued_ns")) < least_ns:
            continue
        fetches = worker_fetches(facts, Phase.DATA)
        unavoidable_ns = _unavoidable_ns(facts, fetches) if steps_in(groups) else 0
        busy_workers = fetching_ns(facts, fetches, LoadedBy.WORKERS) / facts.total_ns
        remedy = remedy_for_contention(facts, busy_workers)
        running = 1 - ns / max(time_in(groups), ns)  # The groups of a start leave out its imports.
        computing_ns = time_in(groups, (*PASSES, Phase.EVALUATION)) * running
        # Count only what following the advice would give back.
        lost_ns = unavoidable_ns + computing_ns * (remedy.slowdown - 1)
        if (avoidable := 1 - lost_ns / ns) * ns < least_ns:
            continue
        claimed: dict[tuple[Group, Phase], float] = {}
        for group, share in share_by_group(groups, "queued_ns"):
            costly = all_time_in([group], device_state=DeviceState.IDLE)
            share = min(avoidable * share * sum(group.phases) / max(sum(costly.values()), 1), 1)
            claimed |= {part: part_ns * share for part, part_ns in costly.items()}
        # A cgroup sums its throttling over its CPUs, which overstates it. A throttled thread also
        # counts as queued, so the queued time bounds the loss.
        throttled = (
            min(g.series.get("throttled_ns", 0), total_of([g], "queued_ns")) for g in groups
        )
        is_throttled = 2 * sum(throttled) > ns
        what = "was throttled by its cgroup's quota" if is_throttled else "waited for a free CPU"
        yield Claim(
            "cpu_contention",
            f"The job {what}{{since}}, which cost {{cost}}.",
            remedy.advice + (" Or raise the container's CPU limit." if is_throttled else ""),
            claimed,
            step=facts.onset({group: total_of([group], "queued_ns") for group in groups}),
            least_ns=least_ns / 2,
            device_state=DeviceState.IDLE,
        )


RULE = Rule(for_each_process(find), findings=["cpu_contention"])
