"""`load`, and the `Run` that it returns."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from recscope._analysis.close_ups.tables import layers_of, operators_of, throughput_of
from recscope._analysis.diagnosis import diagnose
from recscope._analysis.lines import lines_of
from recscope._analysis.processes import facts_of
from recscope._common.output import file_path, writing_text
from recscope._reader import Reader
from recscope._reading.columns import COLUMNS
from recscope._reading.phases import by_name
from recscope._reading.rows import Finding as Finding
from recscope._reading.rows import Layer as Layer
from recscope._reading.rows import Line as Line
from recscope._reading.rows import Operator as Operator
from recscope._reading.rows import PathStats as PathStats
from recscope._reading.rows import RecordedEvent as RecordedEvent
from recscope._reading.rows import Step as Step
from recscope._reading.rows import Window as Window
from recscope._reading.selection import Selection
from recscope._reading.snapshot import Event, Snapshot
from recscope._views import dataframes, notebook
from recscope._views.report import format_page
from recscope._views.table import format_losses, format_scopes

StrPath = str | os.PathLike[str]


class Run:
    """What `load` returns: every process of a recording, as it was at that moment."""

    def __init__(self, reader: Reader, title: str = "recscope") -> None:
        self._title = title
        self._reader = reader
        self._snapshot = Snapshot(reader)

    def __repr__(self) -> str:
        return notebook.format_repr(self._snapshot, self._title)

    def _repr_html_(self) -> str:
        """Return the findings and the largest scopes, for a notebook."""
        return notebook.format_html(self._snapshot, self._title)

    def stats(self) -> list[PathStats]:
        """Return a row for each path, each after its parent."""
        return [
            PathStats(self._snapshot.path(node), **scope.figures())
            for node, scope in self._snapshot.scopes.items()
        ]

    def steps(self) -> list[Step]:
        """Return the recent steps of each process, oldest first."""
        return [
            row for index in range(len(self._snapshot.processes)) for row in self._steps_of(index)
        ]

    def history(self) -> list[Window]:
        """Return all the steps of each process, in windows that are longer in a longer run."""
        return [
            Window(
                process.rank,
                window.first_step,
                window.steps,
                window.start_ns,
                sum((phases := by_name(window.phases)).values()),
                window.max_step_ns,
                phases,
                window.rss_bytes or None,
            )
            for i, process in enumerate(self._snapshot.processes)
            for window in self._snapshot.steps_of(i).windows
        ]

    def stages(self) -> dict[str, int]:
        """Return the nanoseconds of "startup", "steps", "idle" and "shutdown", which add up to the
        life of the process that leads the summary."""
        return diagnose(self._snapshot).leader.stages._asdict()

    def lines(self) -> list[Line]:
        """Return the leading process's sampled lines, costliest first, without imports or
        idling."""
        return lines_of(diagnose(self._snapshot).leader)

    def layers(self) -> list[Layer]:
        """Return the leading process's modules in a mean step, each after its parent. The figures
        come from close-ups."""
        return layers_of(diagnose(self._snapshot).leader)

    def operators(self) -> list[Operator]:
        """Return the leading process's operators in a mean step, costliest first, from
        close-ups."""
        return operators_of(diagnose(self._snapshot).leader)

    def throughput(self) -> dict[str, float]:
        """Return those of steps_per_s, samples_per_s, tokens_per_s and flops_per_s that are known
        for the leading process."""
        return throughput_of(diagnose(self._snapshot).leader)

    def opportunities(self) -> list[Finding]:
        """Return the trade-offs that would make the job faster, with what each should save."""
        return list(diagnose(self._snapshot).opportunities)

    def findings(self) -> list[Finding]:
        """Return what is wrong with the job, costliest first. A healthy job has none."""
        return list(diagnose(self._snapshot).findings)

    def events(self) -> list[RecordedEvent]:
        """Return the recent scopes, the open ones and those that `keep_slowest` kept, in the order
        of their start."""
        return self._sorted(
            Event._make(row)
            for process in range(len(self._snapshot.processes))
            for rows in self._reader.events(process)
            for row in rows
        )

    def open_scopes(self) -> list[RecordedEvent]:
        """Return the scopes that had not ended."""
        return self._sorted(event for events in self._snapshot.open_events for event in events)

    def slowest(self) -> list[list[RecordedEvent]]:
        """Return what `keep_slowest` kept, slowest first: each scope, then what ran meanwhile."""
        kept = [
            self._sorted([Event._make(scope)]) + self._sorted(map(Event._make, meanwhile))
            for process, scopes in enumerate(self._snapshot.kept_events)
            if scopes
            for scope, *meanwhile in self._reader.kept_events(process)
        ]
        return sorted(kept, key=lambda events: events[0].start_ns - (events[0].end_ns or 0))

    def losses(self) -> dict[str, int]:
        """Return how much was dropped, cut or overwritten, for each cause that occurred."""
        return self._reader.losses()

    def table(
        self,
        depth: int | None = None,
        sort: str | None = None,
        filter: str | None = None,
        group: str | None = None,
    ) -> str:
        """Return the statistics and the losses as text.

        The arguments are the options of `recscope report`. It shows `depth` levels of scopes, in
        the order of the column headed `sort`, or of "name". `filter` keeps the scopes whose names
        hold that text, with those above and below them. `group` is "class" or "layer".
        """
        snapshot, nodes = Selection(depth, sort, filter, group).apply(self._snapshot)
        lines = format_scopes(snapshot, nodes, keep=sort)
        losses = format_losses(self._snapshot)
        return "\n".join([*lines, "", *losses] if losses else lines)

    def to_pandas(self, rows: str = "stats") -> Any:
        """Return what the method named `rows` returns as a DataFrame, with every column.

        `rows` is "stats", "steps", "history", "lines", "layers", "operators", "findings",
        "opportunities" or "events". Each phase has a column.
        """
        fields = {
            "stats": ["path", *(column.name for column in COLUMNS)],
            "steps": Step._fields,
            "history": Window._fields,
            "lines": Line._fields,
            "layers": Layer._fields,
            "operators": Operator._fields,
            "findings": Finding._fields,
            "opportunities": Finding._fields,
            "events": RecordedEvent._fields,
        }
        if rows not in fields:
            raise ValueError(f"rows must be one of {', '.join(fields)}, not {rows!r}")
        return dataframes.frame_of(getattr(self, rows)(), fields[rows])

    def export_chrome_trace(self, path: StrPath) -> None:
        """Write the events for Perfetto, gzipped if `path` ends in .gz."""
        with writing_text(file_path(path)) as file:
            self._reader.write_trace(file.write)

    def export_html(self, path: StrPath) -> None:
        """Write the page of `recscope report --html`."""
        page = format_page(self._snapshot, self._snapshot.select(), self._title, [])
        with writing_text(file_path(path)) as file:
            file.write(page)

    def _steps_of(self, process: int) -> Iterator[Step]:
        facts = facts_of(self._snapshot, process)
        for step in facts.steps.recent:
            yield Step(
                step.number,
                facts.rank,
                step.start_ns,
                sum(step.phases),
                by_name(step.phases),
                by_name(step.device_phases) if step.device_phases else None,
                step.rss_bytes or None,
                round(step.rows * facts.mean_step.samples_per_row) if step.rows else None,
                step.tokens or None,
                step.device_idle_ns,
            )

    def _sorted(self, events: Iterable[Event]) -> list[RecordedEvent]:
        rows = (
            RecordedEvent(name, self._snapshot.path(node), args, start_ns, end_ns, pid, tid, rank)
            for name, node, args, start_ns, end_ns, pid, tid, rank, *_ in events
        )
        return sorted(rows, key=lambda event: (event.start_ns, len(event.path)))


def _warn_the_caller(problem: str) -> None:
    warnings.warn(f"recscope: {problem}", stacklevel=3)


def load(directory: StrPath, *, attempt: int | None = None) -> Run:
    """Read a recording, be it live, finished or left by a crash.

    Of a job that was restarted it reads the last attempt, or `attempt`, which counts from 0.
    It warns of each file that it cannot read, and of a directory that mixes separate runs.
    It raises OSError if there is no such directory, and ValueError if nothing in it can be read.
    """
    reader = Reader(os.fsencode(Path(directory).expanduser()), _warn_the_caller, attempt=attempt)
    for problem in reader.problems():
        _warn_the_caller(problem)
    return Run(reader, os.fsdecode(directory))
