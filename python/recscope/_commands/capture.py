"""`recscope capture`."""

import argparse
import contextlib
import os
import time
from collections.abc import Mapping
from pathlib import Path

from recscope._analysis.processes import facts_of
from recscope._commands import arguments
from recscope._commands.reading import read
from recscope._common.output import file_path
from recscope._common.warning import warn
from recscope._reading.captures import Request
from recscope._reading.formatting import count_of, escape, name_ranks
from recscope._reading.snapshot import Snapshot, State, read_quietly
from recscope._views import capture as view
from recscope._views import terminal

_MOST_STEPS = 1000
_LEAST_PATIENCE_S, _STEPS_OF_PATIENCE = 15, 4
_POLL_S, _LOOK_S = 0.1, 2


def add_to(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "capture",
        help="trace the next steps of a running job",
        description="Ask a job that is being recorded for close-ups of its next steps, and write "
        "them as a trace with shapes and lines, for https://ui.perfetto.dev.",
    )
    arguments.add_recording(parser, has_attempts=False)
    arguments.add_output_file(parser)
    parser.add_argument(
        "--steps", metavar="N", type=arguments.positive, default=3, help="default: 3"
    )
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=arguments.amount,
        help=f"give up if no step comes for so long; default: {_LEAST_PATIENCE_S}, and as long as "
        f"{_STEPS_OF_PATIENCE} steps take",
    )
    parser.set_defaults(run=_run)


def _running(snapshot: Snapshot) -> dict[Path, int]:
    """Return the files of the processes that do the job and still run, with their indices."""
    indices = (i for i in snapshot.principals if snapshot.processes[i].state == State.RUNNING)
    return {_file_of(snapshot, i): i for i in indices}


def _file_of(snapshot: Snapshot, index: int) -> Path:
    return Path(os.fsdecode(snapshot.reader.file(index)))


class _Capture(contextlib.ExitStack):
    """The requests for close-ups, one for each process. A job that is still starting may gain
    processes, so the recording is read again now and then."""

    def __init__(self, options: argparse.Namespace, snapshot: Snapshot) -> None:
        super().__init__()
        self._options, self.snapshot = options, snapshot
        self.requests: dict[Path, Request] = {}

    def look(self) -> None:
        self.snapshot = read_quietly(self._options.directory, self._options.rank)

    def _pending(self) -> list[Request]:
        running, steps = _running(self.snapshot), self._options.steps
        for file in running.keys() - self.requests.keys():
            self.requests[file] = self.enter_context(Request(file, steps))
        return [self.requests[file] for file in running if self.requests[file].num_steps < steps]

    def wait(self, patience_s: float) -> None:
        """Return once all steps have come, their processes have ended, or no step has come for
        `patience_s`."""
        steps, progress_s = 0, (looked_s := time.monotonic())
        while self._pending() and time.monotonic() < progress_s + patience_s:
            time.sleep(_POLL_S)
            if time.monotonic() > looked_s + _LOOK_S:
                self.look()
                looked_s = time.monotonic()
            for request in self.requests.values():
                request.poll()
            if (now := sum(each.num_steps for each in self.requests.values())) > steps:
                steps, progress_s = now, time.monotonic()


def _name(snapshot: Snapshot, indices: list[int]) -> str:
    processes = [snapshot.processes[index] for index in indices]
    ranks = [each.rank for each in processes if each.rank is not None]
    others = [f"pid {each.pid}" for each in processes if each.rank is None]
    return ", ".join([name_ranks(ranks), *others] if ranks else others)


def _why_none(snapshot: Snapshot, requests: Mapping[Path, Request], patience_s: float) -> str:
    if not _running(snapshot):
        return "the job or its recording ended before another step came"
    if any(each.is_seen for each in requests.values()):
        return (
            f"no step came in {patience_s:.0f} s. `recscope stacks` shows where the job is, and "
            "--timeout waits for longer. No close-up is taken while torch.profiler runs"
        )
    return (
        f"the job did not see the request in {patience_s:.0f} s. It may be suspended, or this may "
        "be a copy of its directory"
    )


def _run(options: argparse.Namespace) -> int:
    if options.steps > _MOST_STEPS:
        raise ValueError(f"a capture has at most {_MOST_STEPS:,} steps")
    output, snapshot = file_path(options.output), read(options.directory, options.rank)
    if not (running := _running(snapshot)):
        raise ValueError(
            f"the recording in {options.directory} has ended. `recscope report --operators` shows "
            "the close-ups that it took"
        )
    step_s = facts_of(snapshot, min(running.values())).typical_ns / 1e9
    patience_s = options.timeout or _LEAST_PATIENCE_S + _STEPS_OF_PATIENCE * step_s
    # Open the output first, so that the job is not asked for steps that cannot be written.
    with terminal.output(output) as file, _Capture(options, snapshot) as capture:
        capture.wait(patience_s)
        if not any(each.num_steps for each in capture.requests.values()):
            raise ValueError(_why_none(capture.snapshot, capture.requests, patience_s))
        capture.look()
        snapshot = capture.snapshot
        files = {i: _file_of(snapshot, i) for i in snapshot.principals}
        asked = {i: capture.requests[x] for i, x in files.items() if x in capture.requests}
        view.write(file, snapshot, {i: x.steps() for i, x in asked.items()}, snapshot.first_ns)
    for count in sorted({each.num_steps for each in asked.values()}):
        whose = _name(snapshot, [i for i, each in asked.items() if each.num_steps == count])
        lack = f", and not {options.steps:,}: no more came" if count < options.steps else ""
        warn(f"{escape(options.output)} has {count_of(count, 'step')} of {whose}{lack}")
    return 0
