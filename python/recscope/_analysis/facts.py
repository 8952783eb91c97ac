"""What a rule is given: the facts of one process."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

from recscope._analysis.close_ups.mean_step import MeanStep
from recscope._analysis.steps import source_loops
from recscope._analysis.steps.stages import TAIL, OutsideSteps, Stages
from recscope._analysis.steps.step_kinds import SLOW, StepKind, step_kinds_of
from recscope._analysis.steps.totals import (
    OWN_WORK,
    SECOND,
    WORK,
    groups_of,
    mean_of,
    quantile,
    steps_in,
    time_in,
    total_of,
)
from recscope._analysis.steps.trend import onset_of
from recscope._reading.notes import Death
from recscope._reading.phases import Phase, by_name
from recscope._reading.snapshot import Snapshot, State
from recscope._reading.steps import Frame, Group, Life, SampledLine, Stage, Window

# As kWarmUpSteps and kUnmergedWindows in C++.
LEAST_WARM_UP, _MOST_WARM_UP = 2, 8
_LEAST_WINDOWS, _LEAST_WINDOWS_TO_COMPARE = 3, 5
_MOST_STACKS = 8

# Some time of each of some phases of some steps.
ClaimedTime = Mapping[tuple[Group, Phase], float]


class Workers(NamedTuple):
    """Some of the workers of a process's loaders, and how many there have been."""

    sampled: Sequence["Facts"] = ()
    number: int = 0
    fetching: Frame | None = None  # Where one that has not stopped was last seen loading.


class Peers(NamedTuple):
    """What is known of the job's other processes on the same host."""

    # For each that steps: when it began to, when it ended, and whether it is a rank.
    spans: Sequence[tuple[int, int, bool]] = ()
    deaths: Mapping[int, Death] = MappingProxyType({})  # Of the children that have ended, by pid.


class Facts:
    def __init__(
        self,
        snapshot: Snapshot,
        index: int,
        find_workers: Callable[[], Workers] = Workers,
        find_peers: Callable[[], Peers] = Peers,
    ) -> None:
        self.steps = snapshot.steps_of(index)
        # Rules count steps by their index, and pass it through this for their sentences.
        self.number = snapshot.numbering_of(index)
        self.path_of = snapshot.path
        self._life = snapshot.life_of(index)
        self.pulse = snapshot.pulse_of(index)
        self.pressure = snapshot.pressure_of(index)
        self.accelerators = snapshot.accelerators_of(index)
        self.kernels = snapshot.kernels_of(index)
        self.rank = snapshot.processes[index].rank
        self.has_stopped = snapshot.processes[index].state == State.STOPPED
        self._find_workers, self._find_peers = find_workers, find_peers

    @cached_property
    def life(self) -> Life:
        """A process that was killed may have ended steps since its last heartbeat."""
        ends = (window.end_ns for window in self.steps.windows)
        return self._life._replace(last_ns=max([self._life.last_ns, *ends]))

    @property
    def life_ns(self) -> int:
        return max(self.life.last_ns - self.life.birth_ns, 1)

    @cached_property
    def workers(self) -> Workers:
        return self._find_workers()

    @cached_property
    def peers(self) -> Peers:
        return self._find_peers()

    @cached_property
    def all_groups(self) -> list[Group]:
        return groups_of(self.steps.windows)

    @cached_property
    def is_on_device(self) -> bool:
        """Whether the job's clock is that of a device."""
        later = groups_of(self.steps.windows[LEAST_WARM_UP:]) or self.all_groups
        return 2 * time_in(group for group in later if group.is_on_device) > time_in(later)

    @cached_property
    def knows_idleness(self) -> bool:
        return self.is_on_device and any(group.idle_phases for group in self.all_groups)

    def _windows_from(self, first: int) -> list[Window]:
        """Leave out the steps that only the host has timed, if the job's clock is a device's."""
        windows = self.steps.windows[first:]
        if self.is_on_device:
            windows = [w._replace(groups=[g for g in w.groups if g.is_on_device]) for w in windows]
        return [window for window in windows if window.groups]

    @cached_property
    def trains(self) -> bool:
        return time_in(self.all_groups, [Phase.BACKWARD, Phase.OPTIMIZER]) > 0

    @cached_property
    def typical_ns(self) -> float:
        """The median step, without its evaluation, saving and the like."""
        groups = groups_of(self._windows_from(LEAST_WARM_UP)) or self.all_groups
        return quantile(groups, lambda group: time_in([group], (*WORK, Phase.COMMUNICATION)))

    @cached_property
    def warm_up(self) -> list[Window]:
        """It lasts for as long as the first steps are slow."""
        windows, count = self.steps.windows, LEAST_WARM_UP
        while count < min(_MOST_WARM_UP, len(windows) // 4) and (
            mean_of(windows[count].groups) > SLOW * self.typical_ns
        ):
            count += 1
        return windows[:count]

    @property
    def shown_windows(self) -> list[Window]:
        """Those that stand for the run, which in a very short one are its warm-up."""
        return self._windows_from(len(self.warm_up)) or self.warm_up

    @cached_property
    def windows(self) -> list[Window]:
        """Those after the warm-up, if they are enough to judge by."""
        windows = self._windows_from(len(self.warm_up))
        return windows if len(windows) >= _LEAST_WINDOWS else []

    @cached_property
    def groups(self) -> list[Group]:
        return groups_of(self.windows)

    @cached_property
    def step_kinds(self) -> list[StepKind]:
        return step_kinds_of(self.groups) if len(self.windows) >= _LEAST_WINDOWS_TO_COMPARE else []

    @cached_property
    def usual_groups(self) -> list[Group]:
        slow = {excess.group for kind in self.step_kinds for excess in kind.excesses}
        return [group for group in self.groups if group not in slow]

    @cached_property
    def mean_step(self) -> MeanStep:
        return MeanStep(self.steps.close_ups, self.usual_groups or groups_of(self.shown_windows))

    @cached_property
    def total_ns(self) -> float:
        """The durations of those steps, added up even where they overlap."""
        return max(time_in(self.groups), 1)

    @cached_property
    def outside(self) -> OutsideSteps:
        return OutsideSteps(
            self.life, self.steps.windows, self.steps.lines, self.trains, self.has_left_the_steps
        )

    @cached_property
    def wall_share(self) -> float:
        """What a step's time is in wall time, which steps that overlap share."""
        return min(self.outside.busy_ns / max(time_in(self.all_groups), 1), 1)

    @cached_property
    def stuck_stack(self) -> list[Frame]:
        return self.steps.stack(self.pulse.stuck_frame or self.pulse.latest_frame)

    @cached_property
    def has_left_the_steps(self) -> bool:
        lines = self.steps.lines
        if self.steps.notes.is_attached and self.steps.windows:
            return False
        if self.has_stopped or any(line.stage == Stage.SHUTDOWN for line in lines):
            return True
        tail = (x.ns for x in lines if x.stage in TAIL and (self.trains or not x.is_idle))
        if not self.steps.windows or sum(tail) < SECOND:
            return False
        inside = [x.frame for x in lines if x.stage in (Stage.STEPS, Stage.WARM_UP)]
        stacks = map(self.steps.stack, inside[:_MOST_STACKS])
        return source_loops.has_left_the_loop(self.stuck_stack, stacks)

    @cached_property
    def stages(self) -> Stages:
        stages, (setup, _) = self.outside.stages(), self.setup_in_warm_up
        ns = min(self.cost(setup), self.outside.busy_ns)
        return stages._replace(startup=stages.startup + ns, steps=stages.steps - ns)

    @cached_property
    def setup_in_warm_up(self) -> tuple[ClaimedTime, list[SampledLine]]:
        """What the first steps spend on preparations, and on which lines. A job may call its model
        once, and only then prepare the rest."""
        groups = groups_of(self.steps.windows[:LEAST_WARM_UP])
        later = groups_of(self.steps.windows[LEAST_WARM_UP:]) or groups[1:]
        calls = max(total_of(later, "calls") / max(steps_in(later), 1), 1)
        size = sum(max(group.series["calls"] / calls, 1) for group in groups)
        times: dict[tuple[Group, Phase], float] = {}
        lines = []
        # A loader's workers start with imports of their own.
        for phase in (x for x in OWN_WORK if x is not Phase.DATA or not self.workers.number):
            own = [x for x in self.outside.lines_in([Stage.WARM_UP]) if x.phase == phase]
            ns = sum(line.ns for line in own) - 2 * size * mean_of(later, [phase])
            if later and ns > 0 and (total_ns := time_in(groups, [phase])):
                share = min(ns / total_ns, 1)
                times |= {(g, phase): g.phases[phase] * share for g in groups if g.phases[phase]}
                lines += own
        return times, lines

    @cached_property
    def phase_totals(self) -> dict[str, int]:
        """The wall time of each phase in the stage `steps`."""
        others = [self.outside.between]
        if not self.has_left_the_steps:
            others.append(self.outside.tail)
        setup, _ = self.setup_in_warm_up

        def total_ns(phase: Phase) -> float:
            setup_ns = self.cost({part: ns for part, ns in setup.items() if part[1] is phase})
            in_steps_ns = time_in(self.all_groups, [phase]) * self.wall_share
            return in_steps_ns + time_in(others, [phase]) - setup_ns

        return by_name([total_ns(phase) for phase in Phase])

    def samples_in(self, groups: Sequence[Group]) -> float:
        return total_of(groups, "samples") * self.mean_step.samples_per_row

    def cost(self, times: ClaimedTime) -> int:
        """Return their wall time."""
        return round(sum(ns * (self.wall_share if g.steps else 1) for (g, _), ns in times.items()))

    def onset(self, amounts: Mapping[Group, float]) -> int | None:
        """Return the step from which they have been large: that before which they were furthest
        behind half of their average."""
        if not any(group.steps for group in amounts):
            return None
        half = sum(amounts.values()) / max(steps_in(self.groups), 1) / 2
        index = onset_of(
            sum(amounts.get(group, 0) - half * group.steps for group in window.groups)
            for window in self.windows
        )
        return self.windows[index].first_step if index else 0
