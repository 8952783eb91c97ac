"""`recscope run` puts this directory on PYTHONPATH, so every Python that the job starts runs this.

It imports neither torch nor recscope, since a script may set the variables that torch reads
before it imports torch. The recording begins when it does.
"""

import atexit
import contextlib
import importlib
import importlib.util
import json
import os
import sys
from types import ModuleType

_VARIABLE = "RECSCOPE_RUN"
_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_HERE))

# It imports nothing from the working directory or PYTHONPATH, where the job's own files are.
_SUMMARY = """
import sys
parent = sys.argv.pop(1)
sys.path[:] = [parent] * (parent not in sys.path) + [entry for entry in sys.path if entry]
from recscope._commands.summary import main
main(*sys.argv[1:])
"""


def _load(name: str) -> ModuleType:
    """Run a file of the package, which this Python may be unable to import."""
    spec = importlib.util.spec_from_file_location(f"_recscope{name}", f"{_PACKAGE}/{name}.py")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _Job:
    def __init__(self) -> None:
        self.environment = dict(os.environ)
        self.plan = json.loads(self.environment.pop(_VARIABLE))
        self.warning = _load("_warning")
        self.has_joined = False

    def is_main(self) -> bool:
        return bool(self.plan["main"] == [os.uname().nodename, os.getpid()])

    def join(self) -> None:
        try:
            from recscope._capture.joining import join_run

            join_run(self.plan, self.is_main())
            self.has_joined = True
        except Exception as error:
            if not self.is_main():
                self.warning.warn(f"process {os.getpid()} is not recorded: {error}")
                return
            atexit.unregister(self.finish)
            self.warning.warn(f"cannot record: {error}")
            raise SystemExit(2) from None

    def finish(self) -> None:
        if self.has_joined:
            sys.modules["recscope._C"].stop_recording(self.plan["run"])
        if self.plan["summary"] and self.is_main() and self.warning.has_standard_error():
            self.summarize()

    def summarize(self) -> None:
        # The job's own output may be closed or gone, and that is not ours to report.
        with contextlib.suppress(OSError, ValueError, AttributeError, KeyboardInterrupt):
            sys.stdout.flush()
            sys.stderr.flush()
        python, *arguments = self.plan["summary"]
        arguments += ["torch" if self.has_joined else ""]
        self.environment.pop("PYTHONPATH", None)
        command = [python, "-c", _SUMMARY, os.path.dirname(_PACKAGE), *arguments]
        # Not subprocess: importing anything now could run a file of the job's in its place.
        with contextlib.suppress(OSError, KeyboardInterrupt):
            to_stderr = [(os.POSIX_SPAWN_DUP2, 2, 1)]
            os.waitpid(os.posix_spawn(python, command, self.environment, file_actions=to_stderr), 0)


def _watch_for_torch() -> None:
    job = _Job()
    atexit.register(job.finish)  # The first to be registered runs last.
    _load("_import_hook").when_imported("torch", job.join)


def _run_the_hidden_sitecustomize() -> None:
    this = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__) is not None:
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
if _VARIABLE in os.environ and sys.hexversion >= 0x030A0000:  # A job may start any Python.
    _watch_for_torch()
_run_the_hidden_sitecustomize()
