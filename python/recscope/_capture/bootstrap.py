"""What `recscope run` does in each Python process of the job, from its start to its exit.

startup/sitecustomize.py loads this file by its path. This file imports neither torch nor recscope,
since a script may set torch's environment variables before it imports torch. The recording begins
when the script imports torch. A helper process that never does must start as fast as it would
alone, so modules that Python has not loaded by itself are imported only where they are needed.
"""

from __future__ import annotations

import _thread
import atexit
import marshal
import os
import sys
import time
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

# Through this variable, a recorded process tells its descendants its run and its rank.
_JOINED = "RECSCOPE_RUN_JOINED"
_LONGEST_START_OF_PYTHON_NS = 1_000_000_000

# The script that prints the summary. It imports nothing from the working directory or PYTHONPATH,
# where the job's own files are.
_SUMMARY = """
import sys
parent = sys.argv.pop(1)
sys.path[:] = [parent] * (parent not in sys.path) + [entry for entry in sys.path if entry]
from recscope._commands.summary import main
main(*sys.argv[1:])
"""


def _load(file: str, name: str = "") -> ModuleType:
    """Load one module of the package without importing the package itself, which this Python may be
    unable to use."""
    directory, _, stem = file.rpartition("/")
    spec = PathFinder.find_spec(f"recscope.{stem}", [os.path.join(_PACKAGE, directory)])
    if spec is None or spec.loader is None:
        raise ImportError(f"recscope has no {file} for this Python")
    spec.name = name or spec.name
    module = spec.loader.create_module(spec) or type(sys)(spec.name)
    module.__spec__ = spec
    spec.loader.exec_module(module)
    return module


def _unnoticed(action: Callable[[], None]) -> None:
    """Run `action` without letting it print to standard error, warn or build a plugin. If it fails,
    remove the recscope modules that it has imported."""
    import contextlib
    import io
    import warnings

    was_imported, policy = "recscope" in sys.modules, os.environ.get("RECSCOPE_BUILD")
    os.environ["RECSCOPE_BUILD"] = "never"
    try:
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            action()
    except Exception:
        for name in [] if was_imported else list(sys.modules):
            if name.partition(".")[0] == "recscope":
                del sys.modules[name]
        raise
    finally:
        del os.environ["RECSCOPE_BUILD"]
        os.environ.update({} if policy is None else {"RECSCOPE_BUILD": policy})


def _warn(message: str) -> None:
    _load("_common/warning").warn(message)


class _Job:
    def __init__(self, pieces: list[str]) -> None:
        # The plan of an outer run may follow, which marshal ignores.
        self.plan = marshal.loads(bytes.fromhex("".join(x.partition("-")[2] for x in pieces)))
        # A launcher may have passed on nothing but PYTHONPATH.
        os.environ["RECSCOPE_RUN"] = self.plan["plugin"]
        self.environment = dict(os.environb) if self.is_main() else {}
        self.has_joined = False
        # So far the process has only started Python, and perhaps run `recscope run` before that. So
        # its CPU time is an estimate of its age.
        started_ns = min(time.process_time_ns(), _LONGEST_START_OF_PYTHON_NS)
        self.birth_ns = time.monotonic_ns() - started_ns
        self.early_sampler: ModuleType | None = None

    def place(self) -> str:
        return f"{self.plan['run']}:{os.environ.get('RANK', '')}"

    def leads(self) -> bool:
        """Whether this process is the job or one of its ranks, and not a helper that a recorded
        process has started."""
        return os.environ.get(_JOINED) != self.place()

    def sample_until_joined(self) -> None:
        def call(name: str) -> None:
            if self.early_sampler is not None:
                try:
                    getattr(self.early_sampler, name)()
                except RuntimeError:  # There may be no thread to be had.
                    return

        def after_fork_in_child() -> None:
            call("drop")
            self.early_sampler, self.birth_ns = None, time.monotonic_ns()

        if self.leads() and sys.prefix == self.plan["prefix"]:
            try:  # See python/csrc/early_sampler.h.
                self.early_sampler = _load("_C", "recscope._early")
            except ImportError:
                self.early_sampler = None
        # Python warns if a process has other threads when it forks. It counts them after these
        # handlers have run, so the sampler is not started again in the parent.
        os.register_at_fork(before=lambda: call("stop"), after_in_child=after_fork_in_child)
        atexit.register(call, "stop")
        call("start")

    def main_pid(self) -> int:
        """Return the pid of the process that `recscope run` became, or 0 on another host."""
        host, pid = self.plan["main"]
        return int(pid) if host == os.uname().nodename else 0

    def is_main(self) -> bool:
        return self.main_pid() == os.getpid()

    def _join(self) -> None:
        from recscope._capture.joining import join_run

        is_first = os.environ.get(_JOINED, "").partition(":")[0] != str(self.plan["run"])
        join_run(self.plan, self.main_pid(), is_first)
        if self.leads() or self.early_sampler is not None or self.is_main():
            sys.modules["recscope._C"].note_birth(self.birth_ns)

    def join(self) -> None:
        # A Python from another environment joins silently, since the job may depend on its output,
        # and it may not have recscope at all.
        is_another_python = sys.prefix != self.plan["prefix"] and not self.is_main()
        try:
            _unnoticed(self._join) if is_another_python else self._join()
            os.environ[_JOINED] = self.place()
            self.has_joined = True
        except Exception as error:
            # For example, --gpu is unavailable.
            if isinstance(error, NotImplementedError) and self.is_main():
                atexit.unregister(self.finish)
                _warn(f"cannot record: {error}")
                raise SystemExit(2) from None
            self.count_as_unrecorded()
            if not is_another_python:
                _warn(f"process {os.getpid()} is not recorded: {error}")

    def count_as_unrecorded(self) -> None:
        """Do what countUnrecordedProcess in recording/publish/directory.h does, without the
        plugin."""
        import contextlib

        path = os.path.join(self.plan["directory"], f"{self.plan['run']:x}-unrecorded")
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOFOLLOW
        busy = _thread.allocate_lock()

        def append() -> None:
            with contextlib.suppress(OSError), open(os.open(path, flags, 0o666), "wb") as file:
                file.write(b"\n")
            busy.release()

        with contextlib.suppress(RuntimeError):  # There may be no thread to be had.
            busy.acquire()
            _thread.start_new_thread(append, ())
            busy.acquire(timeout=1)

    def finish(self) -> None:
        if self.has_joined:
            sys.modules["recscope._C"].stop_recording(self.plan["run"])
        if not self.is_main() or (self.has_joined and not self.plan["summary"]):
            return
        try:
            reader = sys.modules.get("recscope._reader") or _load("_reader")
        except ImportError:  # After an exec, this may be a Python that _reader was not built for.
            return
        if not self.has_joined:
            reader.publish_leftovers(self.plan["run"])
        if self.plan["summary"]:
            reader.run_after_python(*self.summary_command())

    def summary_command(self) -> tuple[list[bytes], list[bytes]]:
        """Return the command that prints the summary, and the environment to run it in."""
        python, *arguments = self.plan["summary"]
        arguments += ["torch" if "torch" in sys.modules else ""]
        command = [python, "-c", _SUMMARY, os.path.dirname(_PACKAGE), *arguments]
        variables = [
            b"=".join(pair) for pair in self.environment.items() if pair[0] != b"PYTHONPATH"
        ]
        return list(map(os.fsencode, command)), variables


def watch_for_torch(pieces: list[str]) -> None:
    job = _Job(pieces)
    atexit.register(job.finish)  # The first to be registered runs last.
    job.sample_until_joined()
    _load("_common/import_hook").when_imported("torch", job.join)
