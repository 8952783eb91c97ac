"""The facts of one process, which are all that most rules look at."""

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
from recscope._reading.steps import Frame, Group, Life, SampledLine, Stage, StoredWindow

# The warm-up's length in steps. These match kWarmUpSteps and kUnmergedWindows in C++.
LEAST_WARM_UP, _MOST_WARM_UP = 2, 8
_LEAST_WINDOWS, _LEAST_WINDOWS_TO_COMPARE = 3, 5
_MOST_STACKS = 8

# Nanoseconds, for each phase of each group of steps.
ClaimedTime = Mapping[tuple[Group, Phase], float]


class Workers(NamedTuple):
    """A sample of the workers of a process's DataLoaders, and how many there have been in all."""

    sampled: Sequence["Facts"] = ()
    number: int = 0
    fetching: Frame | None = None  # The line at which a live worker was last seen fetching.


class Peers(NamedTuple):
    """What is known of the job's other processes on the same host."""

    # For each process that steps: the time of its first step, its end, and whether it is a rank.
    spans: Sequence[tuple[int, int, bool]] = ()
    deaths: Mapping[int, Death] = MappingProxyType({})  # Of the children that have ended, by pid.


class Facts:
    """One process of a recording, with what is derived from it. Each part is computed on first use.

    The history of steps is a list of windows, and a window has groups of similar steps. The time
    outside the steps forms groups too, in `outside`.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        index: int,
        find_workers: Callable[[], Workers] = Workers,
        find_peers: Callable[[], Peers] = Peers,
    ) -> None:
        self.steps = snapshot.steps_of(index)
        # Turns a step's index, by which rules count, into the number that the trainer gave it.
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
        """The process's life, extended to any steps that ended after its last heartbeat."""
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
        """Whether most of the steps' time was measured on a device, and not only on the host."""
        later = groups_of(self.steps.windows[LEAST_WARM_UP:]) or self.all_groups
        return 2 * time_in(group for group in later if group.is_on_device) > time_in(later)

    @cached_property
    def knows_idleness(self) -> bool:
        """Whether the device's idle time was measured."""
        return self.is_on_device and any(group.idle_phases for group in self.all_groups)

    def _windows_from(self, first: int) -> list[StoredWindow]:
        """Return the windows from `first` on. In a job that is timed on a device, leave out the
        steps that only the host has timed, since the two clocks cannot be compared."""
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
    def warm_up(self) -> list[StoredWindow]:
        """The first windows, of one step each, for as long as they are slower than is typical."""
        windows, count = self.steps.windows, LEAST_WARM_UP
        while count < min(_MOST_WARM_UP, len(windows) // 4) and (
            mean_of(windows[count].groups) > SLOW * self.typical_ns
        ):
            count += 1
        return windows[:count]

    @property
    def shown_windows(self) -> list[StoredWindow]:
        """The windows that views summarize: those after the warm-up, or the warm-up itself if the
        run has no more."""
        return self._windows_from(len(self.warm_up)) or self.warm_up

    @cached_property
    def windows(self) -> list[StoredWindow]:
        """The windows that rules judge: those after the warm-up, or none if they are too few."""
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
        """The groups after the warm-up that are not slow for their kind of step."""
        slow = {excess.group for kind in self.step_kinds for excess in kind.excesses}
        return [group for group in self.groups if group not in slow]

    @cached_property
    def mean_step(self) -> MeanStep:
        return MeanStep(self.steps.close_ups, self.usual_groups or groups_of(self.shown_windows))

    @cached_property
    def total_ns(self) -> float:
        """The sum of the durations of the steps after the warm-up, even where they overlap."""
        return max(time_in(self.groups), 1)

    @cached_property
    def outside(self) -> OutsideSteps:
        return OutsideSteps(
            self.life, self.steps.windows, self.steps.lines, self.trains, self.has_left_the_steps
        )

    @cached_property
    def wall_share(self) -> float:
        """The wall time for each nanosecond of a step. It is below 1 if steps run concurrently."""
        return min(self.outside.busy_ns / max(time_in(self.all_groups), 1), 1)

    @cached_property
    def stuck_stack(self) -> list[Frame]:
        return self.steps.stack(self.pulse.stuck_frame or self.pulse.latest_frame)

    @cached_property
    def has_left_the_steps(self) -> bool:
        """Whether the job is past its last step, and not merely inside a long one."""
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
        """The time that the first steps spend on setup beyond twice what later steps do, and the
        lines of that time. A job may call its model once, which ends a step, and only then set up
        the rest."""
        groups = groups_of(self.steps.windows[:LEAST_WARM_UP])
        later = groups_of(self.steps.windows[LEAST_WARM_UP:]) or groups[1:]
        calls = max(total_of(later, "calls") / max(steps_in(later), 1), 1)
        size = sum(max(group.series["calls"] / calls, 1) for group in groups)
        times: dict[tuple[Group, Phase], float] = {}
        lines = []
        # The first wait for a DataLoader's workers is their own start, and no setup of the job's.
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
        """Return the wall time of some claimed time."""
        return round(sum(ns * (self.wall_share if g.steps else 1) for (g, _), ns in times.items()))

    def onset(self, amounts: Mapping[Group, float]) -> int | None:
        """Return the index of the step from which the amounts have been large. It is 0 if they
        always were, and None if they are all outside the steps."""
        if not any(group.steps for group in amounts):
            return None
        half = sum(amounts.values()) / max(steps_in(self.groups), 1) / 2
        index = onset_of(
            sum(amounts.get(group, 0) - half * group.steps for group in window.groups)
            for window in self.windows
        )
        return self.windows[index].first_step if index else 0
