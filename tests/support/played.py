"""Makes up a job, and has tests/steps/play_job.cpp record it with the real writer."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

from recscope._reading.phases import Phase

PLAYER = Path("tests/steps/play_job").absolute()
MS = 1_000_000

# As Activity, CallKind and StepSource in C++.
PYTHON, OPERATOR, _, WAITING = range(4)
_TRAINING, _INFERENCE, _EVALUATION = range(3)
_OPTIMIZER, _BACKWARD, _, _BATCH, _MODEL, _, _, _NONE = range(2, 10)


class Work(NamedTuple):
    """Some time in one phase, at one stack. Files below /lib/ are libraries'."""

    phase: Phase
    ms: float
    stack: tuple[tuple[str, str, int], ...]
    path: tuple[str, ...] = ()
    activity: int = PYTHON
    waits_for_work: bool = False
    model: int = 1  # For a call. It trains if its step has a backward pass.
    device_ms: float = 0  # What it launches.
    tokens: int = 1  # What a call is given.


class Job:
    """With a `seed`, it is sampled at random. Otherwise each piece of work is one exact sample."""

    def __init__(self, seed=None, has_step_scope=False, has_device=False):
        self._words = [str(int(has_step_scope)), "device" * has_device]
        self._seed = seed
        self._begin_process()

    def _begin_process(self):
        self._stacks, self._paths = {}, {(): 0}
        self._words += [] if self._seed is None else [f"seed {self._seed}"]

    def _stack(self, stack):
        if stack not in self._stacks:
            self._stacks[stack] = len(self._stacks)
            frames = (f'"{file}" {function} {line}' for file, function, line in stack)
            self._words += [f"stack {len(stack)}", *frames]
        return self._stacks[stack]

    def _path(self, path):
        if path not in self._paths:
            self._words += [f"path {self._path(path[:-1])} {path[-1]}"]
            self._paths[path] = len(self._paths)
        return self._paths[path]

    def spend(self, work):
        """Let the time pass in whichever phase is open."""
        place = self._stack(work.stack), work.activity, int(work.waits_for_work)
        path = self._path(work.path)
        self._words += [f"launch {round(work.device_ms * MS)}"] * bool(work.device_ms)
        self._words.append(f"pass {round(work.ms * MS)} {place[0]} {place[1]} {place[2]} {path}")

    def begin(self, phase, trains=True, model=1, tokens=1):
        call, source = _TRAINING if trains else _INFERENCE, _NONE
        if phase in (Phase.FORWARD, Phase.EVALUATION):
            call = _EVALUATION if phase is Phase.EVALUATION else call
            phase, source = Phase.FORWARD, _MODEL
        elif phase in (Phase.DATA, Phase.EVALUATION_DATA):
            phase, source = Phase.DATA, _BATCH
        elif phase in (Phase.BACKWARD, Phase.OPTIMIZER):
            source = _BACKWARD if phase is Phase.BACKWARD else _OPTIMIZER
        self._words.append(
            f"begin {int(phase)} {call} {source} {model * (source == _MODEL)} {tokens}"
        )

    def run(self, pieces, trains=True):
        """Pieces in a row that have one phase and different stacks share a call or a load."""
        before = None
        for work in pieces:
            goes_on = before and work.phase is before.phase and work[2:4] != before[2:4]
            if not goes_on:
                self._words += ["end"] * bool(before and before.phase is not Phase.OTHER)
                if work.phase is not Phase.OTHER:
                    self.begin(work.phase, trains, work.model, work.tokens)
            self.spend(before := work)
        self._words += ["end"] * bool(before and before.phase is not Phase.OTHER)

    def beat(self, queued_ms=0, throttled_ms=0, rss_bytes=0):
        self._words.append(f"beat {round(queued_ms * MS)} {round(throttled_ms * MS)} {rss_bytes}")

    def note(self, key, value):
        self._words.append(f"note {key} {json.dumps(value, separators=(',', ':'))}")

    def throttle(self, lost_ms, clock_mhz, reasons):
        """The next heartbeat finds the device slowed."""
        self._words.append(f"throttle {round(lost_ms * MS)} {clock_mhz} {reasons}")

    def request(self, pieces, args="-", early_ms=0):
        """Run them in the scope that is the step, which begins so long before the present."""
        self._words.append(f"open {round(early_ms * MS)} {args}")
        self.run(pieces)
        self._words.append("close")

    def stop(self):
        self._words.append("stop")

    def add_worker(self):
        """All that follows is a DataLoader's worker's."""
        self._words.append("worker")
        self._begin_process()

    def record(self, directory):
        subprocess.run([PLAYER, directory], input="\n".join(self._words), text=True, check=True)
        return directory
