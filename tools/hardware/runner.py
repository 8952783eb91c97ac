"""Runs commands in turn, each with a time limit, and keeps what they leave."""

import contextlib
import itertools
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

PASSED = "passed"
_GRACE_SECONDS = 2
_TAIL_LINES = 30


@dataclass(frozen=True)
class Case:
    name: str
    command: Sequence[str]
    limit: float
    """The most seconds that it may take."""
    reserve: float = 0
    """The seconds that earlier cases leave for it. With fewer left, it does not start."""
    is_prerequisite: bool = False
    """No later case can run without it, so it leaves no time for them."""
    shows_log: bool = False
    """The end of its log is printed even if it passes."""
    variables: Mapping[str, str] = field(default_factory=dict)


def new_directory(parent: Path) -> Path:
    """Make the next of run-1, run-2 and so on, so that no call overwrites another's evidence."""
    names = (parent / f"run-{number}" for number in itertools.count(1))
    directory = next(name for name in names if not name.exists())
    directory.mkdir(parents=True)
    return directory


def run(cases: Sequence[Case], directory: Path, seconds: float) -> bool:
    """Return whether every case passed. Each gets a directory, named in RECSCOPE_KEEP_DIR."""
    deadline = time.monotonic() + seconds
    outcomes = {case.name: "not run" for case in cases}
    width = max(map(len, outcomes))

    def note(case: Case, outcome: str) -> None:
        outcomes[case.name] = outcome
        draft = directory / "summary.tmp"
        draft.write_text("".join(f"{name:<{width}}  {text}\n" for name, text in outcomes.items()))
        draft.replace(directory / "summary.txt")

    # A case has a process group of its own, which these signals would not reach.
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    for index, case in enumerate(cases):
        start = time.monotonic()
        limit = _limit(case, cases[index + 1 :], deadline - start)
        if limit is None:
            note(case, "not run: no time was left")
        else:
            note(case, "started, and did not finish")
            outcome = _run_one(case, directory / case.name, limit)
            note(case, f"{outcome} after {time.monotonic() - start:.1f} s")
        print(f"{case.name}: {outcomes[case.name]}", flush=True)
        has_passed = outcomes[case.name].startswith(PASSED)
        if limit is not None and (case.shows_log or not has_passed):
            lines = (directory / case.name / "log.txt").read_text(errors="replace").splitlines()
            print(*(f"  {line}" for line in lines[-_TAIL_LINES:]), sep="\n", flush=True)
        if case.is_prerequisite and not has_passed:
            break
    return all(outcome.startswith(PASSED) for outcome in outcomes.values())


def _limit(case: Case, later: Sequence[Case], left: float) -> float | None:
    if left <= case.reserve:
        return None
    spare = left if case.is_prerequisite else left - _reserved(later)
    return min(case.limit, max(spare, case.reserve))


def _reserved(cases: Sequence[Case]) -> float:
    """With the time that it can take to kill the case before each."""
    return sum(case.reserve + 2 * _GRACE_SECONDS + 1 for case in cases)


def _run_one(case: Case, directory: Path, limit: float) -> str:
    directory.mkdir()
    variables = {
        "PYTHONFAULTHANDLER": "1",
        "PYTHONUNBUFFERED": "1",
        "RECSCOPE_KEEP_DIR": str(directory),
    }
    with (directory / "log.txt").open("wb") as log:
        process = subprocess.Popen(
            case.command,
            env={**os.environ, **variables, **case.variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        status = process.wait(limit)
    except subprocess.TimeoutExpired:
        _signal_group(process, signal.SIGABRT)  # Python then logs where each thread is.
        return "timed out"
    finally:
        _signal_group(process, signal.SIGKILL)
    return f"failed with status {status}" if status else PASSED


def _signal_group(process: "subprocess.Popen[bytes]", number: signal.Signals) -> None:
    # The wait is short, since a process that is stuck in the GPU's driver may never die.
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, number)
        process.wait(_GRACE_SECONDS)
