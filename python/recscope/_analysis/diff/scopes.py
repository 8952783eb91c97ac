"""Compares the scopes, the memory and the mean steps of two runs, and judges `--fail-above`."""

from collections.abc import Sequence
from typing import NamedTuple

from recscope._analysis.diagnosis import diagnose
from recscope._analysis.steps.totals import groups_of, steps_in, time_in
from recscope._reading.phases import Phase, by_name
from recscope._reading.snapshot import Snapshot

# A path, and what is measured of it: "cpu", or the heading of another column.
Key = tuple[tuple[str, ...], str]

STEP: Key = ("step",), "cpu"


class Figure(NamedTuple):
    """One measure of one path in one run. `ns` is the statistic that is compared."""

    ns: float
    count: int  # type: ignore[assignment]
    total_ns: int
    share: float  # Its share of the largest total of that measure in the run.


class Change(NamedTuple):
    path: tuple[str, ...]
    measure: str
    old: Figure | None
    new: Figure | None

    @property
    def percent(self) -> float | None:
        if self.old is None or self.new is None or self.old.ns == 0:
            return None
        return 100 * (self.new.ns - self.old.ns) / self.old.ns

    @property
    def effect_ns(self) -> float:
        """The time that the change adds to the new run."""
        if self.new is None:
            return -self.old.total_ns if self.old else 0
        if self.old is None or self.new.ns == 0:
            return self.new.total_ns
        return self.new.total_ns * (1 - self.old.ns / self.new.ns)


class MemoryChange(NamedTuple):
    path: tuple[str, ...]
    measure: str
    old_bytes: int | None
    new_bytes: int | None

    @property
    def gain(self) -> int:
        return (self.new_bytes or 0) - (self.old_bytes or 0)

    @property
    def percent(self) -> float | None:
        is_known = self.old_bytes and self.new_bytes is not None
        return 100 * self.gain / (self.old_bytes or 1) if is_known else None


class Verdict(NamedTuple):
    slower: list[Change]
    added: list[Change]  # New outermost scopes, whose time no parent shows.
    too_small: int  # How many more were slower, but too small a share to count.


def figures_of(snapshot: Snapshot, nodes: Sequence[int], by: str) -> dict[Key, Figure]:
    """Return each path's CPU time, and each time that is charged to it, such as backward time.

    `by` is "mean", "total" or a percentile. Charged times have no percentiles, and are then left
    out.
    """
    is_percentile = by not in ("mean", "total")
    figures = {}
    for column in snapshot.columns:
        is_own = column.name == "total_ns"
        if not is_own and (is_percentile or column.sum != "charged" or column.unit != "ns"):
            continue
        largest = max((getattr(s, column.whole) or 0 for s in snapshot.scopes.values()), default=0)
        for scope in map(snapshot.scopes.__getitem__, nodes):
            total_ns = scope[column]
            if not scope.count or total_ns is None:
                continue
            ns = total_ns if by == "total" else total_ns / scope.count
            if is_percentile:
                ns = getattr(scope, f"{by}_ns") or ns
            key = snapshot.path(scope.node), "cpu" if is_own else column.heading
            figures[key] = Figure(ns, scope.count, total_ns, total_ns / max(largest, 1))
    return figures


def compare(old: dict[Key, Figure], new: dict[Key, Figure]) -> list[Change]:
    """Return the change of every path, the largest first."""
    changes = (Change(*key, old.get(key), new.get(key)) for key in old | new)
    return sorted(changes, key=lambda change: -abs(change.effect_ns))


def bytes_of(snapshot: Snapshot, nodes: Sequence[int], by: str) -> dict[Key, int]:
    """Return each path's figures of memory. Allocations are per call, unless `by` is "total"."""
    figures = {}
    for column in (column for column in snapshot.columns if column.unit == "bytes"):
        is_per_call = column.name == "allocated_bytes" and by != "total"
        for scope in map(snapshot.scopes.__getitem__, nodes):
            if scope.count or not is_per_call:
                size = scope[column] // (scope.count if is_per_call else 1)
                figures[snapshot.path(scope.node), column.heading] = size
    return figures


def compare_bytes(old: dict[Key, int], new: dict[Key, int]) -> list[MemoryChange]:
    """Return the changes, the largest first, or none unless both runs tracked their memory."""
    changes = (MemoryChange(*key, old.get(key), new.get(key)) for key in old | new)
    return sorted(changes, key=lambda change: -abs(change.gain)) if old and new else []


def judge(changes: list[Change], fail_above: float, min_share: float) -> Verdict:
    slower = [change for change in changes if (change.percent or 0) > fail_above]
    failed = [c for c in slower if c.new and 100 * c.new.share >= min_share]
    outermost = [c for c in changes if c.new and len(c.path) == 1 and c.measure == "cpu"]
    known_ns = sum(change.new.total_ns for change in outermost if change.new and change.old)
    added = [
        change
        for change in outermost
        if change.old is None and 100 * change.effect_ns > max(fail_above, min_share) * known_ns
    ]
    return Verdict(failed, added, len(slower) - len(failed))


class Batches(NamedTuple):
    steps: int
    samples: float  # In a mean step after the warm-up, or 0 if that is unknown.


def batches_of(snapshot: Snapshot) -> Batches:
    facts = diagnose(snapshot).leader
    groups = groups_of(facts.shown_windows)
    return Batches(steps_in(facts.all_groups), facts.samples_in(groups) / max(steps_in(groups), 1))


def for_equal_samples(
    old: dict[Key, Figure], new: dict[Key, Figure], before: Batches, after: Batches
) -> dict[Key, Figure]:
    """For runs with different batch sizes: return `new`, with the time of each call scaled to the
    samples that an old call had. Paths that run in under half of the steps stay as they are."""

    def scaled(figure: Figure, peer: Figure | None) -> Figure:
        if peer is None or min(peer.count / before.steps, figure.count / after.steps) < 0.5:
            return figure
        old_samples = before.samples * before.steps / peer.count
        new_samples = after.samples * after.steps / figure.count
        return figure._replace(ns=figure.ns * old_samples / new_samples)

    return {key: scaled(figure, old.get(key)) for key, figure in new.items()}


def step_figures_of(snapshot: Snapshot) -> dict[Key, Figure]:
    """Return the mean of a step after the warm-up, and of each of its phases."""
    facts = diagnose(snapshot).leader
    if not (windows := facts.shown_windows):
        return {}
    steps = sum(window.steps for window in windows)
    phases = by_name([time_in(groups_of(windows), [phase]) for phase in Phase])
    whole_ns = sum(phases.values())
    totals: dict[tuple[str, ...], int] = {("step",): whole_ns}
    totals |= {("step", name): ns for name, ns in phases.items() if ns}
    return {
        (path, "cpu"): Figure(ns / steps, steps, ns, ns / max(whole_ns, 1))
        for path, ns in totals.items()
    }
