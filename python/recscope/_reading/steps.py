"""The steps, history and stack samples of one process."""

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from recscope._reader import StepFacts
from recscope._reading.close_ups import CloseUp
from recscope._reading.frames import Frame as Frame
from recscope._reading.kernel_times import KernelTimes
from recscope._reading.memory import Device
from recscope._reading.notes import Notes
from recscope._reading.phases import Phase

_PAUSE_OF_FORMAT_3_NS = 9_000_000


class Stage(enum.IntEnum):
    """The part of a process's life that a sample is from, as in recording/format/steps.h."""

    OPEN = 0
    WARM_UP = 1
    STEPS = 2
    STARTUP = 4
    BETWEEN_STEPS = 5
    SHUTDOWN = 6
    DEVICE_IDLE = 7  # The time in which the device idled, which STEPS includes too.


@dataclass(frozen=True, eq=False)
class Group:
    """The sum of the steps of one window that are alike. A group with no steps stands for the
    sampled time of a stage outside the steps, such as startup."""

    phases: Sequence[float]  # By Phase. These are the device's times if it was timed.
    series: Mapping[str, int] = field(default_factory=dict)  # See recording/format/series.h.
    steps: int = 0
    place: tuple[int, int] = (-1, -1)  # The index of its window, and its index within that window.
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
    def sample_pause_ns(self) -> int:
        """The mean time between stack samples, which grows as a run gets older."""
        return self.series.get("sample_pause_ns") or _PAUSE_OF_FORMAT_3_NS

    @property
    def costly_phases(self) -> Sequence[float]:
        """By phase, the most time that the host's work can have cost. On a device that is the
        device's idle time, and otherwise the whole phase."""
        return self.idle_phases or self.phases

    def steps_with(self, phase: Phase) -> int:
        counted = {Phase.CHECKPOINT: "saves", Phase.COMPILE: "compilations"}.get(phase)
        return self.series.get(counted, 0) if counted else self.steps


class StoredWindow(NamedTuple):
    """Consecutive steps, as the history holds them. `Run.history` makes a public Window of each."""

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


class LineTime(NamedTuple):
    """The sampled time of one of the user's lines in some groups of steps."""

    frame: int
    phase: int
    ns: float
    native_ns: float  # The part in operators and other compiled code.


class ScopeTime(NamedTuple):
    """The time of a path in some groups of steps, in the forward or the backward pass."""

    node: int
    is_backward: bool
    ns: float


class Breakdown(NamedTuple):
    scopes: list[ScopeTime]
    lines: list[LineTime]


class Sample(NamedTuple):
    """The sampled time of one stack, whose innermost frame is `frame`."""

    frame: int
    phase: int
    stage: int
    is_idle: bool
    ns: int


class SampledLine(NamedTuple):
    """The samples of one line. recording/analysis/samples.h says which line a sample counts for."""

    frame: int
    stage: int
    phase: int
    is_idle: bool
    is_import: bool
    ns: int
    operator_ns: int


class Loading(NamedTuple):
    """The samples of one line that loads data."""

    frame: int
    phase: int
    is_fetch: bool  # It is inside a dataset or a collate function.
    ns: int
    waiting_ns: int


class Spot(NamedTuple):
    """A possible hot spot: a call whose time is nearly all outside the model's own computing."""

    call: int  # The call's frame.
    frame: int  # The innermost line that has most of its time.
    phase: int
    node: int
    ns: int
    waiting_ns: int


class Operators(enum.IntEnum):
    """Which operators count towards a Spot when they run outside the model's passes."""

    NONE = 0
    OF_LIBRARIES = 1
    ALL = 2


class Life(NamedTuple):
    """The moments that divide a process's life into stages, in nanoseconds since 1970."""

    birth_ns: int
    last_ns: int
    first_step_ns: int | None
    suspended_ns: int  # For how long none of its threads was allowed to run.
    queued_at_first_step_ns: int  # For how long it had waited for a CPU by then.
    step_name: str  # The name of the scope that is the step, if there is one.
    has_stages: bool  # Its samples say which stage they are from. In format 3 they do not.


class Accelerators(NamedTuple):
    """How many accelerators a process computes on, and what the first of them is like."""

    number: int
    model: str
    capability: int  # It is 90 for CUDA's 9.0.
    uses_tf32: bool
    memory_bytes: int
    reserved_bytes: int


class RecentStep(NamedTuple):
    number: int  # Its index, from 0.
    start_ns: int
    phases: Sequence[int]
    device_phases: Sequence[int] | None
    idle_phases: Sequence[float] | None  # The part of `device_phases` in which the device idled.
    rows: int
    tokens: int
    rss_bytes: int

    @property
    def duration_ns(self) -> int:
        """Its duration on the device if it was timed there, and otherwise on the host."""
        return sum(self.device_phases or self.phases)

    @property
    def device_idle_ns(self) -> int | None:
        return round(sum(self.idle_phases)) if self.idle_phases else None


class Pulse(NamedTuple):
    """What a process was doing at its latest heartbeat."""

    idle_ns: int = 0  # For how long an open step had been in the same phase.
    phase: int = 0
    stuck_frame: int = 0  # Where most of its samples had been in that time, or 0.
    latest_frame: int = 0
    uses_device: bool = False
    has_steps: bool = False


class Numbering(NamedTuple):
    """Maps a step's index to the number that its trainer gave it."""

    # Each entry has a step's index and its number. The steps after it count on from there.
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
    def _stored_windows(self) -> list[StoredWindow]:
        return self.facts.windows()

    @cached_property
    def _shares_of_work(self) -> list[float] | None:
        """The share of each phase's busy time in which kernels ran, if they were recorded."""
        if self._kernels is None:
            return None
        groups = [group for window in self._stored_windows for group in window.groups]
        return self._kernels.shares_of_work(
            [sum(g.phases[x] - g.idle_phases[x] for g in groups if g.idle_phases) for x in Phase]
        )

    def _corrected(
        self, phases: Sequence[float] | None, idle_phases: Sequence[float] | None
    ) -> Sequence[float] | None:
        """Add to a device's idle times the busy time in which no kernel ran."""
        if not (phases and idle_phases and self._shares_of_work):
            return idle_phases
        parts = zip(phases, idle_phases, self._shares_of_work, strict=True)
        return [ns - (ns - idle_ns) * share for ns, idle_ns, share in parts]

    @cached_property
    def windows(self) -> list[StoredWindow]:
        if self._kernels is None:
            return self._stored_windows

        def correct(group: Group) -> Group:
            return replace(group, idle_phases=self._corrected(group.phases, group.idle_phases))

        return [x._replace(groups=list(map(correct, x.groups))) for x in self._stored_windows]

    @cached_property
    def recent(self) -> list[RecentStep]:
        steps = self.facts.recent()
        if self._kernels is None:
            return steps
        return [
            x._replace(idle_phases=self._corrected(x.device_phases, x.idle_phases)) for x in steps
        ]

    @cached_property
    def lines(self) -> list[SampledLine]:
        return self.facts.lines()

    @cached_property
    def notes(self) -> Notes:
        return Notes(self.facts.notes())

    @cached_property
    def close_ups(self) -> list[CloseUp]:
        return self.facts.close_ups()

    @cached_property
    def devices(self) -> list[Device]:
        """The devices on which the process has had tensors, if its memory was tracked."""
        return self.facts.devices()

    def stack(self, frame: int) -> list[Frame]:
        """Return the frames from the outermost down to this one."""
        if frame not in self._stacks:
            frames: list[Frame] = []
            while row := self.facts.frame(frames[-1].parent if frames else frame):
                frames.append(row)
            self._stacks[frame] = frames[::-1]
        return self._stacks[frame]

    def break_down(self, weighted: Iterable[tuple[Group, float]]) -> Breakdown:
        """Add up the scopes and lines of groups of steps, each multiplied by its weight."""
        scopes, lines = self.facts.break_down([(*g.place, w) for g, w in weighted if g.steps])
        return Breakdown(scopes, [line for line in lines if line.frame not in self._event_loop])

    @cached_property
    def _event_loop(self) -> set[int]:
        return self.facts.event_loop()

    def loading(self) -> list[Loading]:
        return self.facts.loading()

    def spots(self, stage: Stage, operators: Operators) -> list[Spot]:
        return self.facts.spots(stage, operators)
