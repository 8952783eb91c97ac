"""The thread that steps is ready to run, and gets no CPU."""

from collections.abc import Iterator

from recscope._analysis.claims import Claim, Side, whole
from recscope._analysis.cores import cores_of, relieve_crowding, threads_of
from recscope._analysis.facts import Facts
from recscope._analysis.loader_advice import fetching_ns
from recscope._analysis.loaders import Loader, worker_fetches
from recscope._analysis.parts import parts_of
from recscope._analysis.sums import PASSES, SECOND, spread_back, time_in, total_of
from recscope._reading.phases import Phase
from recscope._reading.steps import Group

_LEAST_SHARE = 0.15


def _busy_workers(facts: Facts) -> float:
    return fetching_ns(facts, worker_fetches(facts, Phase.DATA), Loader.WORKERS) / facts.total_ns


def _unavoidable_ns(facts: Facts) -> float:
    """Return the delay from the computing of its workers for which no core is spare. That has to be
    done with any settings."""
    if not facts.workers.number or not (cores := cores_of(facts)):
        return 0
    fetches = [x._replace(ns=x.ns - x.waiting_ns) for x in worker_fetches(facts, Phase.DATA)]
    own_ns = facts.total_ns - time_in(facts.groups, [Phase.DATA, Phase.EVALUATION_DATA])
    spare_ns = cores * facts.total_ns - min(threads_of(facts), cores) * own_ns
    return max(fetching_ns(facts, fetches, Loader.WORKERS) - spare_ns, 0) / cores


def find(facts: Facts) -> Iterator[Claim]:
    for groups, least_ns in parts_of(facts, _LEAST_SHARE, SECOND):
        if (ns := total_of(groups, "queued_ns")) < least_ns:
            continue
        unavoidable_ns = _unavoidable_ns(facts) if any(group.steps for group in groups) else 0
        relief = relieve_crowding(facts, _busy_workers(facts))
        computing_ns = time_in(groups, (*PASSES, Phase.EVALUATION)) * (1 - ns / time_in(groups))
        lost_ns = unavoidable_ns + max(computing_ns, 0) * (relief.slowdown - 1)
        if (avoidable := 1 - lost_ns / ns) * ns < least_ns:
            continue
        shares: dict[tuple[Group, Phase], float] = {}
        for group, share in spread_back(groups, "queued_ns"):
            costly = whole([group], side=Side.IDLE)
            share = min(avoidable * share * sum(group.phases) / max(sum(costly.values()), 1), 1)
            shares |= {part: part_ns * share for part, part_ns in costly.items()}
        # A cgroup's figure is a sum over its CPUs. A throttled thread counts as queued, so that is
        # all that the job can have lost.
        throttled = (
            min(g.series.get("throttled_ns", 0), total_of([g], "queued_ns")) for g in groups
        )
        is_throttled = 2 * sum(throttled) > ns
        what = "was throttled by its cgroup's quota" if is_throttled else "waited for a free CPU"
        yield Claim(
            "cpu_contention",
            f"The job {what}{{since}}, which cost {{cost}}.",
            relief.advice + " Or raise the container's CPU limit." * is_throttled,
            shares,
            step=facts.onset({group: total_of([group], "queued_ns") for group in groups}),
            least_ns=least_ns / 2,
            side=Side.IDLE,
        )
