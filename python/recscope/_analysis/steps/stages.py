"""Divides a process's life into its stages: startup, steps, idle and shutdown."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from recscope._analysis.steps.totals import total_of
from recscope._reading.phases import Phase
from recscope._reading.steps import Group, Life, SampledLine, Stage, StoredWindow

# The time since the last step, whether or not another is to come.
TAIL = (Stage.OPEN, Stage.SHUTDOWN)


class Stages(NamedTuple):
    startup: int
    steps: int
    idle: int
    shutdown: int


class OutsideSteps:
    """The time of a process that is in none of its steps. Only stack samples say where it went.

    `startup`, `between` and `tail` are groups with no steps, so that rules can claim their time as
    they claim that of steps.
    """

    def __init__(
        self,
        life: Life,
        windows: Sequence[StoredWindow],
        lines: Sequence[SampledLine],
        trains: bool,
        has_left_the_steps: bool,
    ) -> None:
        self._lines = lines if life.has_stages else []
        self._trains, self._has_left_the_steps = trains, has_left_the_steps
        self._has_steps = bool(windows)
        starts = [life.first_step_ns or life.last_ns, *(each.start_ns for each in windows)]
        first_ns = max(min(*starts, life.last_ns), life.birth_ns)
        end_ns = min(max([first_ns, *(each.end_ns for each in windows)]), life.last_ns)
        busy_ns = sum(total_of(each.groups, "busy_ns") for each in windows)
        self.busy_ns = min(busy_ns, end_ns - first_ns)
        self._gaps_ns = end_ns - first_ns - self.busy_ns

        self.startup_ns, startup_idle_ns = self._split([Stage.STARTUP], first_ns - life.birth_ns)
        self.tail_ns, tail_idle_ns = self._split(TAIL, life.last_ns - end_ns)
        self._idle_ns = startup_idle_ns + tail_idle_ns
        imports = (x.ns for x in self._lines if x.is_import and x.stage == Stage.STARTUP)
        self.imports_ns = min(sum(imports), self.startup_ns)

        queued = {"queued_ns": min(life.queued_at_first_step_ns, self.startup_ns)}
        self.startup = self._group([Stage.STARTUP], self.startup_ns, queued)
        self.between = self._group([Stage.BETWEEN_STEPS], self._gaps_ns, {})
        self.tail = self._group(TAIL, self.tail_ns, {})

    def is_idle(self, line: SampledLine) -> bool:
        """Whether samples show a wait for work. A training job gets no work from outside, so its
        waits before the first step and in an open step are not idle."""
        is_own_wait = line.stage == Stage.STARTUP or (
            line.stage in TAIL and not self._has_left_the_steps
        )
        return line.is_idle and not (self._trains and is_own_wait)

    def lines_in(self, stages: Collection[int]) -> list[SampledLine]:
        """Return the sampled lines of those stages, without idling and the imports of libraries."""
        lines = (x for x in self._lines if x.stage in stages)
        return [x for x in lines if not x.is_import and not self.is_idle(x)]

    def lines_of(self, group: Group) -> list[SampledLine]:
        stages = {self.startup: [Stage.STARTUP], self.between: [Stage.BETWEEN_STEPS]}
        return self.lines_in(stages.get(group, TAIL))

    def wall_share(self, stage: Stage) -> float:
        """Return the wall time for each sampled nanosecond of a stage. It can be below 1 between
        the steps, where several threads are sampled at once."""
        if stage is not Stage.BETWEEN_STEPS:
            return 1
        return sum(self.between.phases) / max(sum(x.ns for x in self.lines_in([stage])), 1)

    def stages(self) -> Stages:
        between_ns = min(round(sum(self.between.phases)), self._gaps_ns)
        idle_ns = self._idle_ns + self._gaps_ns - between_ns
        startup_ns, steps_ns, shutdown_ns = self.startup_ns, self.busy_ns + between_ns, 0
        if self._has_left_the_steps:
            shutdown_ns = self.tail_ns
        elif self._has_steps:
            steps_ns += self.tail_ns
        else:
            startup_ns += self.tail_ns
        return Stages(startup_ns, steps_ns, idle_ns, shutdown_ns)

    def _split(self, stages: Collection[int], ns: int) -> tuple[int, int]:
        """Split the `ns` of those stages into working time and idle time."""
        idle_ns = min(sum(x.ns for x in self._lines if x.stage in stages and self.is_idle(x)), ns)
        return ns - idle_ns, idle_ns

    def _group(self, stages: Iterable[int], most_ns: int, series: dict[str, int]) -> Group:
        phases = [0.0] * len(Phase)
        for line in self.lines_in(list(stages)):
            phases[line.phase] += line.ns
        share = min(most_ns / max(sum(phases), 1), 1)
        return Group([ns * share for ns in phases], series)
