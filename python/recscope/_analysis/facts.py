"""What a rule is given: the facts of one process that steps, and the sums that rules share."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from recscope._reading.memory import Pressure
from recscope._reading.steps import Frame, Numbering, Phase, Profile, Pulse, Span, Steps, by_name
from recscope._reading.words import format_duration

_Item = TypeVar("_Item")

MS = 1_000_000
SECOND = 1000 * MS

# The phases whose time should be the same from step to step. Of the rest, garbage collection and
# compiling have rules of their own, and communication is mostly a wait for another rank's fault.
WORK = (Phase.DATA, Phase.FORWARD, Phase.BACKWARD, Phase.OPTIMIZER, Phase.OTHER)

# As kFirstWarmStep and kUnmergedWindows in C++.
LEAST_WARM_UP, _MOST_WARM_UP = 2, 8


def time_in(profiles: Iterable[Profile], phases: Iterable[int] = tuple(Phase)) -> float:
    return sum(profile.phases[phase] for profile in profiles for phase in phases)


def steps_in(profiles: Iterable[Profile]) -> int:
    return sum(profile.steps for profile in profiles)


def mean_of(profiles: Sequence[Profile], phases: Iterable[int] = WORK) -> float:
    return time_in(profiles, phases) / max(steps_in(profiles), 1)


def profiles_of(windows: Iterable[Span]) -> list[Profile]:
    return [profile for each in windows for profile in (each.usual, each.slow) if profile.steps]


def typical_of(window: Span) -> Profile:
    return window.usual if window.usual.steps else window.slow


def in_parts(items: Sequence[_Item], most: int) -> list[Sequence[_Item]]:
    """Cut `items` into at most so many runs of about one length."""
    count = min(len(items), most)
    return [items[i * len(items) // count : (i + 1) * len(items) // count] for i in range(count)]


class Workers(NamedTuple):
    """Some of the workers of a process's loaders, and how many there have been."""

    sampled: Sequence[Steps] = ()
    number: int = 0
    fetching: Frame | None = None  # Where one that has not stopped was last seen loading.


class Facts:
    def __init__(
        self,
        steps: Steps,
        path_of: Callable[[int], tuple[str, ...]],
        pulse: Pulse = Pulse(),  # noqa: B008
        has_stopped: bool = True,
        find_workers: Callable[[], Workers] = Workers,
        pressure: Pressure = Pressure(),  # noqa: B008
        number: Numbering = Numbering(),  # noqa: B008
    ) -> None:
        self.steps = steps
        # Rules count steps by their index, and pass it through this for their sentences.
        self.number = number
        self.path_of = path_of
        self.pulse = pulse
        self.pressure = pressure
        self.has_stopped = has_stopped
        self._find_workers = find_workers

    @cached_property
    def workers(self) -> Workers:
        return self._find_workers()

    @cached_property
    def typical_ns(self) -> float:
        """The median step, without its evaluation, saving and the like."""
        windows = self.steps.windows[LEAST_WARM_UP:] or self.steps.windows
        phases = (*WORK, Phase.COMMUNICATION)
        return statistics.median([mean_of([typical_of(each)], phases) for each in windows] or [0])

    @cached_property
    def windows(self) -> list[Span]:
        """Those after the warm-up, which lasts for as long as the first steps are slow."""
        windows, first = self.steps.windows, LEAST_WARM_UP
        while first < min(_MOST_WARM_UP, len(windows) // 4) and (
            mean_of(profiles_of([windows[first]])) > 1.5 * self.typical_ns
        ):
            first += 1
        return windows[first:]

    @property
    def shown_windows(self) -> list[Span]:
        """Those that stand for the run, which in a very short one are its warm-up."""
        return self.windows or self.steps.windows

    @property
    def phase_totals(self) -> dict[str, int]:
        """The time of each phase in the shown windows."""
        by_phase = zip(*(window.phases for window in self.shown_windows), strict=True)
        return by_name([sum(times) for times in by_phase])

    @cached_property
    def profiles(self) -> list[Profile]:
        return profiles_of(self.windows)

    @cached_property
    def total_ns(self) -> float:
        """The durations of those steps, added up even where they overlap."""
        return max(time_in(self.profiles), 1)

    @cached_property
    def wall_ns(self) -> int:
        return sum(window.busy_ns for window in self.windows)

    def cost(self, ns: float) -> int:
        """Return what some time of the steps is in wall time, which overlapping steps share."""
        return round(min(ns * min(self.wall_ns / self.total_ns, 1), self.wall_ns))

    def describe_cost(self, ns: float) -> str:
        return f"{format_duration(self.cost(ns))} ({min(ns / self.total_ns, 1):.0%})"

    def describe_onset(self, step: int) -> str:
        """Return " since step 3", or nothing for what was there from the start."""
        return f" since step {self.number(step):,}" if step else ""

    def onset(self, amount: Callable[[Profile], float]) -> int:
        """Return the step from which `amount` has been large: that before which it was furthest
        behind half of its average."""
        half = sum(map(amount, self.profiles)) / steps_in(self.profiles) / 2
        balance, lowest, first = 0.0, 0.0, 0
        for window in self.windows:
            if balance < lowest:
                lowest, first = balance, window.first_step
            balance += sum(map(amount, profiles_of([window]))) - half * window.steps
        return first

    def onset_of(self, phase: Phase) -> int:
        return self.onset(lambda profile: profile.phases[phase])

    def is_rare_wait(self, profile: Profile) -> bool:
        """Whether it waited for data far longer than even a burst of slow workers explains."""
        return mean_of([profile], [Phase.DATA]) > 20 * self._mean_wait_ns

    @cached_property
    def _mean_wait_ns(self) -> float:
        return mean_of(self.profiles, [Phase.DATA])
