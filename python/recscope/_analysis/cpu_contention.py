"""The thread that steps is ready to run, and gets no CPU."""

from collections.abc import Iterator

from recscope._analysis.facts import MS, Facts
from recscope._reading.rows import Finding
from recscope._reading.words import format_duration

_LEAST_SHARE = 0.15
_LEAST_COST_NS = 1000 * MS


def find(facts: Facts) -> Iterator[Finding]:
    ns = sum(profile.starved_ns for profile in facts.profiles)
    if ns < max(_LEAST_COST_NS, _LEAST_SHARE * facts.wall_ns):
        return
    ns = min(ns, facts.wall_ns)
    is_throttled = 2 * sum(profile.throttled_ns for profile in facts.profiles) > ns
    step = facts.onset(lambda profile: profile.starved_ns)
    since = facts.describe_onset(step)
    what = "was throttled by its cgroup's quota" if is_throttled else "waited for a free CPU"
    yield Finding(
        "cpu_contention",
        f"The job {what}{since}, which cost {format_duration(ns)} "
        f"({ns / max(facts.wall_ns, 1):.0%}).",
        "Raise the container's CPU limit, or lower OMP_NUM_THREADS and num_workers to fit it."
        if is_throttled
        else "More threads want to run than there are cores: look for other processes, or lower "
        "OMP_NUM_THREADS and num_workers.",
        ns,
        step=step,
    )
