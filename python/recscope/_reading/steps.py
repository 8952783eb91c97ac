"""The steps, history and stack samples of one process, with names for their fields."""

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from recscope._reader import StepFacts
from recscope._reading.close_ups import CloseUp, close_up_of
from recscope._reading.frames import Frame as Frame
from recscope._reading.kernel_times import KernelTimes
from recscope._reading.memory import Device, device_of
from recscope._reading.notes import Notes
from recscope._reading.phases import Phase


class Stage(enum.IntEnum):
    """Where a sample was taken, as in recording/format/steps.h."""

    OPEN = 0
    WARM_UP = 1
    STEPS = 2
    STARTUP = 4
    BETWEEN_STEPS = 5
    SHUTDOWN = 6
    DEVICE_IDLE = 7  # A part of STEPS.


@dataclass(frozen=True, eq=False)
class Group:
    """Steps of one window that are alike, added together. One with no steps stands for the sampled
    time of a stage outside them."""

    phases: Sequence[float]  # By Phase. They are the device's, where it was timed.
    series: Mapping[str, int] = field(default_factory=dict)  # See recording/format/series.h.
    steps: int = 0
    place: tuple[int, int] = (-1, -1)  # Its window, and its index there.
    kind: int = 0
    first_step: int = 0
    host_phases: Sequence[int] = ()
    idle_phases: Sequence[float] | None = None  # The part of `phases` in which the device idled.
    slowest_step: int = 0
    slowest_ns: int = 0
    slowest_args: str = ""

    @property
    def is_on_device(self) -> bool:
        return bool(self.series.get("device_steps"))

    @property
    def costly_phases(self) -> Sequence[float]:
        """The most that the host's own work can have cost."""
        return self.idle_phases or self.phases

    def steps_with(self, phase: Phase) -> int:
        counted = {Phase.CHECKPOINT: "saves", Phase.COMPILE: "compilations"}.get(phase)
        return self.series.get(counted, 0) if counted else self.steps


def _group(place: tuple[int, int], row: tuple[Any, ...]) -> Group:
    kind, steps, first_step, host, device, idle, series, *slowest = row
    timed, probed = series["device_steps"], series["probed_steps"]
    phases = [ns * steps / timed for ns in device] if timed else host
    idle = [min(ns * steps / probed, phases[i]) for i, ns in enumerate(idle)] if probed else None
    return Group(phases, series, steps, place, kind, first_step, host, idle, *slowest)


def _idle_times(
    phases: Sequence[float], idle_phases: Sequence[float], shares: Sequence[float]
) -> list[float]:
    """Return them, if only those shares of the rest of each phase were work."""
    parts = zip(phases, idle_phases, shares, strict=True)
    return [ns - (ns - idle_ns) * share for ns, idle_ns, share in parts]


class Window(NamedTuple):
    """Consecutive steps."""

    first_step: int
    start_ns: int
    end_ns: int
    series: Mapping[str, int]
    groups: Sequence[Group]

    @property
    def steps(self) -> int:
        return sum(group.steps for group in self.groups)

    @property
    def phases(self) -> list[float]:
        return list(map(sum, zip(*(group.phases for group in self.groups), strict=True)))

    @property
    def host_phases(self) -> list[int]:
        return list(map(sum, zip(*(group.host_phases for group in self.groups), strict=True)))

    @property
    def device_idle_ns(self) -> float | None:
        known = [sum(group.idle_phases) for group in self.groups if group.idle_phases]
        return sum(known) if known else None

    @property
    def max_step_ns(self) -> int:
        return max(group.slowest_ns for group in self.groups)

    @property
    def rss_bytes(self) -> int:
        return self.series["rss_bytes"]


class GroupLine(NamedTuple):
    frame: int
    phase: int
    ns: float
    native_ns: float


class Breakdown(NamedTuple):
    scopes: list[tuple[int, bool, float]]  # A node, whether in backward, and its time.
    lines: list[GroupLine]


class SampledLine(NamedTuple):
    """See recording/analysis/samples.h, for the next three too."""

    frame: int
    stage: int
    phase: int
    is_idle: bool
    is_import: bool
    ns: int
    operator_ns: int


class Operators(enum.IntEnum):
    NONE = 0
    OF_LIBRARIES = 1
    ALL = 2


class Loading(NamedTuple):
    frame: int
    phase: int
    is_fetch: bool
    ns: int
    waiting_ns: int


class Spot(NamedTuple):
    call: int
    frame: int
    phase: int
    node: int
    ns: int
    waiting_ns: int


class Life(NamedTuple):
    """See recording/format/steps.h. Times are in nanoseconds since 1970."""

    birth_ns: int
    last_ns: int
    first_step_ns: int | None
    suspended_ns: int
    queued_at_first_step_ns: int
    step_name: str
    has_stages: bool  # Its samples know theirs, which those of version 3 do not.


class Accelerators(NamedTuple):
    """See recording/format/steps.h."""

    number: int
    model: str
    capability: int
    uses_tf32: bool
    memory_bytes: int
    reserved_bytes: int


class RecentStep(NamedTuple):
    number: int  # Its index.
    start_ns: int
    phases: Sequence[int]
    device_phases: Sequence[int] | None
    device_idle_ns: int | None
    rows: int
    tokens: int
    rss_bytes: int

    @property
    def duration_ns(self) -> int:
        """On the device, where it was timed."""
        return sum(self.device_phases or self.phases)


class Pulse(NamedTuple):
    idle_ns: int = 0  # For how long an open step had not changed its phase at the last heartbeat.
    phase: int = 0
    stuck_frame: int = 0
    latest_frame: int = 0
    uses_device: bool = False
    has_steps: bool = False


class Numbering(NamedTuple):
    """What trainers call the steps. Each entry has an index, and the number of that step."""

    entries: Sequence[tuple[int, int]] = ()

    def __call__(self, index: int) -> int:
        shifts = (number - first for first, number in reversed(self.entries) if first <= index)
        return index + next(shifts, 0)


class Steps:
    def __init__(self, facts: StepFacts, kernels: KernelTimes | None = None) -> None:
        self.facts = facts
        self._kernels = kernels
        self._stacks: dict[int, list[Frame]] = {}

    @cached_property
    def _stored_windows(self) -> list[Window]:
        return [
            Window._make([*row, [_group((index, i), each) for i, each in enumerate(groups)]])
            for index, (*row, groups) in enumerate(self.facts.windows())
        ]

    @cached_property
    def _shares_of_work(self) -> list[float]:
        if self._kernels is None:
            return [1] * len(Phase)
        groups = [group for window in self._stored_windows for group in window.groups]
        return self._kernels.shares_of_work(
            [sum(g.phases[x] - g.idle_phases[x] for g in groups if g.idle_phases) for x in Phase]
        )

    def _corrected(self, group: Group) -> Group:
        if group.idle_phases is None or self._kernels is None:
            return group
        idle = _idle_times(group.phases, group.idle_phases, self._shares_of_work)
        return replace(group, idle_phases=idle)

    @cached_property
    def windows(self) -> list[Window]:
        return [
            x._replace(groups=list(map(self._corrected, x.groups))) for x in self._stored_windows
        ]

    @cached_property
    def recent(self) -> list[RecentStep]:
        steps = []
        for number, start_ns, host, device, idle, *rest in self.facts.recent():
            idle_ns = idle and round(sum(_idle_times(device, idle, self._shares_of_work)))
            steps.append(RecentStep(number, start_ns, host, device, idle_ns, *rest))
        return steps

    @cached_property
    def lines(self) -> list[SampledLine]:
        return list(map(SampledLine._make, self.facts.lines()))

    @cached_property
    def notes(self) -> Notes:
        return Notes(self.facts.notes())

    @cached_property
    def close_ups(self) -> list[CloseUp]:
        return list(map(close_up_of, self.facts.close_ups()))

    @cached_property
    def devices(self) -> list[Device]:
        """Those on which it has had tensors, if its memory was tracked."""
        return list(map(device_of, self.facts.devices()))

    def stack(self, frame: int) -> list[Frame]:
        """Return the frames from the outermost down to this one."""
        if frame not in self._stacks:
            frames: list[Frame] = []
            while row := self.facts.frame(frames[-1].parent if frames else frame):
                frames.append(Frame._make(row))
            self._stacks[frame] = frames[::-1]
        return self._stacks[frame]

    def break_down(self, weighted: Iterable[tuple[Group, float]]) -> Breakdown:
        """Add up the scopes and lines of groups of steps, each multiplied by its weight."""
        scopes, lines = self.facts.break_down([(*g.place, w) for g, w in weighted if g.steps])
        shown = [GroupLine._make(x) for x in lines if x[0] not in self._event_loop]
        return Breakdown(scopes, shown)

    @cached_property
    def _event_loop(self) -> set[int]:
        return self.facts.event_loop()

    def loading(self) -> list[Loading]:
        return list(map(Loading._make, self.facts.loading()))

    def spots(self, stage: Stage, operators: Operators) -> list[Spot]:
        return list(map(Spot._make, self.facts.spots(stage, operators)))
