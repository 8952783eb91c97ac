"""Narrows some time down to the line and the scope that explain most of it."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from recscope._analysis.facts import Facts
from recscope._reading.formatting import escape, format_path
from recscope._reading.phases import Phase
from recscope._reading.snapshot import ROOT
from recscope._reading.steps import Frame, Group, SampledLine, ScopeTime

# The share of the time that a scope or a calling line needs to be blamed for all of it.
_MOST = 0.6
_LEAST_SHARE_OF_A_LINE = 0.35
_MOST_LINES = 256


class Blame(NamedTuple):
    """The line and the scope that are responsible for some time or memory, where known."""

    frame: Frame | None = None
    path: tuple[str, ...] | None = None
    native_share: float = 0  # The share of the time in operators and other compiled code.
    is_most: bool = True  # False if the line has the largest part, but less than half.

    @property
    def location(self) -> str | None:
        return None if self.frame is None else self.frame.location

    @property
    def words(self) -> str:
        """Return "at FILE:LINE in FUNCTION, in PATH", or as much of it as is known."""
        parts = [f"at {name_line(self.frame)}"] if self.frame else []
        return ", ".join(parts + ([f"in {format_path(self.path)}"] if self.path else []))

    @property
    def clause(self) -> str:
        """Return the same as the end of a sentence, such as ", mostly at train.py:7"."""
        how = "mostly" if self.is_most else "partly"
        return f", {how} {self.words}" if self.words else ""


def name_place(frame: Frame) -> str:
    """Return "FILE:LINE". A library has many files of one name, so they get their directory."""
    directory, name = os.path.split(frame.file)
    file = (
        os.path.join(os.path.basename(directory), name)
        if frame.is_library or name == "__init__.py"
        else name
    )
    return escape(f"{file}:{frame.line}")


def name_line(frame: Frame) -> str:
    function = "" if frame.function == "<module>" else f" in {frame.function}"
    return name_place(frame) + escape(function)


def own_frame(stack: Sequence[Frame]) -> Frame | None:
    """Return the innermost frame of the user's own code, or the innermost if there is none."""
    return next((f for f in reversed(stack) if not f.is_library), stack[-1] if stack else None)


def busiest(stacks: Iterable[tuple[Sequence[Frame], float]]) -> Blame:
    """Blame the innermost line with the most time. If the time is spread over too many lines for
    that, blame the innermost line of the user's code that calls most of them.

    A stack's time is negative if it belongs to a baseline that is subtracted.
    """
    at: dict[str, float] = defaultdict(float)
    through: dict[str, float] = defaultdict(float)
    frames: dict[str, tuple[int, Frame]] = {}
    for stack, ns in stacks:
        own = {
            f.location: (i, f) for i, f in enumerate(stack) if not f.is_library or f is stack[-1]
        }
        frames |= own
        at[stack[-1].location] += ns
        for location in own:
            through[location] += ns
    total = sum(ns for ns in at.values() if ns > 0)
    if not total:
        return Blame()
    if at[most := max(at, key=at.__getitem__)] >= _LEAST_SHARE_OF_A_LINE * total:
        return Blame(frames[most][1], is_most=2 * through[most] > total)
    enough = [frames[location] for location, ns in through.items() if ns >= _MOST * total]
    return Blame(max(enough)[1] if enough else None)


def deepest_scope(
    times: Mapping[int, float], total_ns: float, depth_of: Callable[[int], int]
) -> int | None:
    """Return the node of the deepest scope that has most of `total_ns`. The `times` are by node,
    and each includes the scope's children."""
    enough = [node for node, ns in times.items() if ns and ns >= _MOST * total_ns and node != ROOT]
    return max(enough, key=lambda node: (depth_of(node), times[node]), default=None)


def deepest_path(
    facts: Facts, scopes: Iterable[ScopeTime], is_backward: bool, ns: float
) -> tuple[str, ...] | None:
    """Return the path of the deepest scope that has most of `ns` in one pass. `scopes` are those of
    a `Breakdown`, or of several."""
    times: dict[int, float] = defaultdict(float)
    for node, in_backward, part_ns in scopes:
        if in_backward == is_backward:
            times[node] += part_ns
    deepest = deepest_scope(times, ns, lambda node: len(facts.path_of(node)))
    return None if deepest is None else facts.path_of(deepest)


def blame(
    facts: Facts, weighted: Iterable[tuple[Group, float]], phases: Collection[int], ns: float
) -> Blame:
    """Blame a line and a scope for `ns`, which the `weighted` groups spend in `phases`.

    Groups with negative weights are a baseline to subtract. The first of `phases` is the largest.
    """
    parts = facts.steps.break_down(weighted)
    lines = [line for line in parts.lines if line.phase in phases]
    largest = sorted(lines, key=lambda line: -abs(line.ns))[:64]
    sampled_ns = sum(line.ns for line in lines)
    # Samples only see the host. If they cover little of the time, it passed on a device.
    is_seen = sampled_ns >= ns / 3 and sampled_ns > 0
    path = deepest_path(facts, parts.scopes, next(iter(phases)) == Phase.BACKWARD, ns)
    if not is_seen:
        return Blame(None, path, native_share=1)
    where = busiest((facts.steps.stack(line.frame), line.ns) for line in largest)
    return where._replace(path=path, native_share=sum(x.native_ns for x in lines) / sampled_ns)


def blame_lines(facts: Facts, lines: Sequence[SampledLine]) -> Blame:
    """Blame a line for some samples, which must be sorted with the largest first."""
    return busiest((facts.steps.stack(x.frame), x.ns) for x in lines[:_MOST_LINES] if x.frame)


def line_of_phase(facts: Facts, groups: Sequence[Group], phase: Phase) -> Blame:
    """Blame a line, but no scope, for a phase that can interrupt any scope, such as garbage
    collection."""
    lines = facts.steps.break_down((group, 1) for group in groups).lines
    stacks = [(x.frame, x.ns) for x in lines if x.phase == phase]
    for group in groups:
        if not group.steps:
            stacks += [(x.frame, x.ns) for x in facts.outside.lines_of(group) if x.phase == phase]
    return busiest((facts.steps.stack(frame), ns) for frame, ns in stacks if frame)
