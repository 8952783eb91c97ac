"""Helpers for the Python tests."""

import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.jit import _freeze, _script, _serialization, _trace

# torch 2.16 took these names out of torch.jit, and kept what is behind them.
jit = SimpleNamespace(
    script=_script.script,
    trace=_trace.trace,
    freeze=_freeze.freeze,
    save=_serialization.save,
    load=_serialization.load,
)


def profile(**options):
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], **options)


@dataclass
class Event:
    name: str
    start: int
    end: int
    thread: int
    is_scope: bool
    num_inputs: int

    def encloses(self, other):
        inside = self.start <= other.start and other.end <= self.end
        return inside and self.thread == other.thread


def events(profiler):
    """In order of their start. Not `profiler.events()`, which merges a scope
    with an only child of the same name."""
    found = (
        Event(
            e.name(),
            e.start_ns(),
            e.end_ns(),
            e.start_thread_id(),
            e.is_user_annotation(),
            len(e.shapes()),
        )
        for e in profiler.profiler.kineto_results.events()
    )
    return sorted(found, key=lambda event: event.start)


def scopes(profiler):
    return [event for event in events(profiler) if event.is_scope]


def names(profiler):
    return [event.name for event in scopes(profiler)]


def paths(profiler, of=None):
    """For each scope, or each event named `of`, the scopes around it: "outer/inner"."""
    around = scopes(profiler)
    chosen = around if of is None else [e for e in events(profiler) if e.name == of]
    return ["/".join(s.name for s in around if s.encloses(event)) for event in chosen]


def operators(profiler):
    return [event.name for event in events(profiler) if not event.is_scope]


def mark(name):
    """Leave a point in time for `open_at`, without a label of recscope's."""
    with torch._C._profiler._RecordFunctionFast(name):
        time.sleep(0.0005)


def let_forks_finish(has_forked=True):
    """PyTorch's own event for a forked function ends after its future completes, and
    writes to freed memory if the profiler has stopped by then."""
    time.sleep(0.5 if has_forked else 0)


def open_at(profiler, name):
    """The scopes that were open at `mark(name)`. The profiler counts one that
    never ended as open until it stopped."""
    (point,) = (event for event in events(profiler) if event.name == name)
    middle = (point.start + point.end) // 2
    return [e.name for e in scopes(profiler) if e.start < middle < e.end]


def resident_bytes():
    """Without files. A recording's has a fixed size, and is paged in by steps of up to 2 MiB."""
    _, resident, of_files, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - of_files) * os.sysconf("SC_PAGE_SIZE")


def fork(work):
    """Return the id of a child that calls `work`, and dies if that hangs."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(60)
            work()
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    return child


def finish(child):
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, f"exit {status}"


def run_python(code, *args, check=True, **environment):
    """Run `code` as a script in a new process, in which freed memory is overwritten."""
    with tempfile.TemporaryDirectory() as directory:
        script = Path(directory, "script.py")
        script.write_text(textwrap.dedent(code))
        result = subprocess.run(
            [sys.executable, script, *map(str, args)],
            env={**os.environ, "MALLOC_PERTURB_": "165", **environment},
            capture_output=True,
            text=True,
            timeout=280,
        )
    assert not check or result.returncode == 0, f"exit {result.returncode}\n{result.stderr}"
    return result
