"""The thread that steps is ready to run, and gets no CPU."""

from collections.abc import Iterator

from recscope._analysis.claims import Claim, Side, whole
from recscope._analysis.cores import advise_on_crowding
from recscope._analysis.facts import Facts
from recscope._analysis.parts import parts_of
from recscope._analysis.sums import SECOND, spread_back, total_of
from recscope._reading.phases import Phase
from recscope._reading.steps import Group

_LEAST_SHARE = 0.15


def find(facts: Facts) -> Iterator[Claim]:
    for groups, least_ns in parts_of(facts, _LEAST_SHARE, SECOND):
        if (ns := total_of(groups, "queued_ns")) < least_ns:
            continue
        shares: dict[tuple[Group, Phase], float] = {}
        for group, share in spread_back(groups, "queued_ns"):
            costly = whole([group], side=Side.IDLE)
            share = min(share * sum(group.phases) / max(sum(costly.values()), 1), 1)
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
            advise_on_crowding(facts) + " Or raise the container's CPU limit." * is_throttled,
            shares,
            step=facts.onset({group: total_of([group], "queued_ns") for group in groups}),
            least_ns=least_ns / 2,
            side=Side.IDLE,
        )
