"""Tensors keep growing, or resident memory does. The rule in `kept_graphs.py` reports these."""

import bisect
import copy
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from recscope._analysis.claims import Claim
from recscope._analysis.facts import Facts
from recscope._analysis.memory import growth, holders
from recscope._analysis.memory.growth import Growth, Point
from recscope._reading.formatting import format_bytes
from recscope._reading.memory import Device, Floor, Holding, Limit, size_of
from recscope._reading.phases import Phase

_LEAST_RESIDENT_BYTES = 48 << 20
# Tensors are counted exactly, so their threshold can be lower.
_LEAST_TENSOR_BYTES = 8 << 20
_LEAST_SHARE_OF_THE_PEAK = 0.01
_LEAST_FLOORS = 8

_KEEPS = "a list or a cache that keeps something of each step"


def _without_the_end(points: list[Point]) -> list[Point]:
    """Drop the last point if it fell, since a job may free everything as it ends."""
    return points[:-1] if len(points) > 1 and points[-1].size < points[-2].size else points


def _totals(device: Device, periods: Sequence[Floor]) -> list[Point]:
    """Return the least that the device held in each period during which it was watched."""
    points = []
    edges = [(each.start_ns - device.start_ns) // max(device.period_ns, 1) for each in periods]
    edges.append(len(device.levels))
    for period, (first, last) in zip(periods, itertools.pairwise(edges), strict=True):
        if first >= 0 and (levels := device.levels[first : last + 1]):
            points.append(Point(period.first_step, period.start_ns, min(levels)[0]))
    return _without_the_end(points)


def _gains(before: Floor, after: Floor) -> list[Holding]:
    sizes: Counter[Holding] = Counter()
    for sign, floor in ((-1, before), (1, after)):
        for holding in floor.holdings:
            sizes[holding._replace(size=0)] += sign * holding.size
    return [holding._replace(size=size) for holding, size in (+sizes).items()]


def _leak_in(points: Sequence[Point], device: Device, may_be_late: bool) -> Growth | None:
    if len(points) < _LEAST_FLOORS or growth.was_cleared(points) or growth.has_levelled_off(points):
        return None
    least = max(_LEAST_TENSOR_BYTES, _LEAST_SHARE_OF_THE_PEAK * device.peak_bytes)
    return growth.steady(points, least) or (growth.late(points, least) if may_be_late else None)


def _leak_of_holders(device: Device) -> tuple[Growth, list[Holding]] | None:
    """Find a leak among the holders that have grown. Others may have freed more meanwhile, and
    would hide the leak in the total."""
    floors = device.floors
    every = _without_the_end([Point(f.first_step, f.start_ns, size_of(f.holdings)) for f in floors])
    if len(every) < _LEAST_FLOORS:
        return None
    floors = floors[: len(every)]
    ever, lately = (
        {each._replace(size=0) for each in _gains(floors[start], floors[-1])} for start in (0, -4)
    )
    grown = ever & lately
    points = [
        point._replace(size=size_of([h for h in floor.holdings if h._replace(size=0) in grown]))
        for point, floor in zip(every, floors, strict=True)
    ]
    found = _leak_in(points, device, may_be_late=True)
    # Memory that only moves from one line to another is no leak, so the total must grow too.
    if found is None or 2 * (every[-1].size - every[-4].size) < points[-1].size - points[-4].size:
        return None
    gains = _gains(floors[points.index(found.first)], floors[-1])
    return found, [each for each in gains if each._replace(size=0) in grown]


def _leak_of_total(device: Device, periods: Sequence[Floor]) -> tuple[Growth, list[Holding]] | None:
    """Find a leak in a device's total. That catches a tensor that is reallocated on several lines
    as it grows, and a worker, which has no figures by step."""
    found = _leak_in(_totals(device, periods), device, may_be_late=False)
    return (found, holders.others(device.peak.holdings)) if found and device.peak else None


def _limits_on(facts: Facts, device: Device | None) -> dict[str, Limit]:
    if device is None or device.is_host:
        return {f"the {name}": limit for name, limit in facts.pressure.limits.items()}
    # A step needs room for its peak, and not only for the tensors that outlive it.
    limit = Limit(device.capacity_bytes, device.peak_bytes)
    return {device.name: limit} if limit.size else {}


def _describe(
    facts: Facts, subject: str, found: Growth, gains: list[Holding], limits: dict[str, Limit]
) -> Claim:
    where, makers = holders.blame(facts, gains), holders.describe_makers(facts, gains)
    return Claim(
        "memory_growth",
        f"{subject} have {found.describe(facts.number)}."
        + (f" They are{makers.removeprefix(',')}." if makers else "")
        + found.describe_time_left(limits),
        f"Look for {_KEEPS} from there. Keep loss.item() in place of a loss, and .detach() a "
        "tensor so that its graph is freed.",
        phase=holders.phase_of(gains),
        where=where,
        step=found.first.step,
    )


def _find_in_tensors(facts: Facts) -> Iterator[Claim]:
    for device in facts.steps.devices:
        if leak := _leak_of_holders(device) or _leak_of_total(device, device.floors):
            subject = f"Tensors that outlive a step on {device.name}"
            yield _describe(facts, subject, *leak, _limits_on(facts, device))


def _find_in_workers(facts: Facts) -> Iterator[Claim]:
    """A worker has no steps, so its memory is read at those of its parent. A worker that lives for
    less than half of those steps gives too few points to judge."""
    if not facts.pressure.tracks_tensors:
        return
    starts = [window.first_step for window in facts.windows]
    steps = (starts[0] + part * (starts[-1] - starts[0]) / 16 for part in range(16))
    windows = (facts.windows[i] for i in sorted({bisect.bisect_left(starts, s) for s in steps}))
    periods = [Floor(window.first_step, window.start_ns, ()) for window in windows]
    for worker in facts.workers.sampled:
        for device in worker.steps.devices:
            if leak := _leak_of_total(device, periods):
                subject = "The tensors of a DataLoader's worker"
                of_worker = copy.copy(worker)
                of_worker.number = facts.number
                yield _describe(of_worker, subject, *leak, {})._replace(phase=Phase.DATA)
                return


def _collects_results(facts: Facts, found: Growth) -> bool:
    """Whether the job is one pass of inference that keeps its results. That is no leak, if they
    will still be small at the end of the pass."""
    loaders = facts.steps.notes.loaders
    if facts.trains or not loaders or any(x.starts > 1 or not x.batches for x in loaders):
        return False
    steps = sum(each.batches or 0 for each in loaders) + len(loaders)
    return found.last.step <= steps and found.bytes_a_step * steps < found.first.size


def _find_in_resident_memory(facts: Facts) -> Iterator[Claim]:
    points = [Point(w.first_step, w.start_ns, w.rss_bytes) for w in facts.windows if w.rss_bytes]
    if len(points) < 3 * growth.PARTS or growth.was_cleared(points):
        return
    found = growth.steady(points, _LEAST_RESIDENT_BYTES)
    if found is None or _collects_results(facts, found):
        return
    text = f"Resident memory has {found.describe(facts.number)}"
    advice = f"Look for {_KEEPS}. With --memory, recscope names the line if those are tensors."
    if facts.pressure.tracks_tensors:
        sizes = [p.size for d in facts.steps.devices if d.is_host for p in _totals(d, d.floors)]
        gain = max(sizes) - min(sizes) if sizes else 0
        if 2 * gain > found.gain:
            return  # The tensors' own figures tell better whether that is a leak.
        text += f", and its tensors {f'by only {format_bytes(gain)}' if gain >> 20 else 'have not'}"
        advice = (
            f"Look for {_KEEPS} that is no tensor, such as Python objects, NumPy arrays or "
            "autograd graphs. memray or tracemalloc can name the line."
        )
    text += f".{found.describe_time_left(_limits_on(facts, None))}"
    yield Claim("memory_growth", text, advice, step=found.first.step)


def find(facts: Facts) -> Iterator[Claim]:
    if facts.step_kinds:
        yield from _find_in_tensors(facts)
        yield from _find_in_workers(facts)
        yield from _find_in_resident_memory(facts)
