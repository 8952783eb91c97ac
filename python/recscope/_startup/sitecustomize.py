"""`recscope run` puts this directory on PYTHONPATH, so every Python that the job starts runs this.

It imports neither torch nor recscope, since a script may set the variables that torch reads
before it imports torch. The recording begins when it does.
"""

import atexit
import importlib
import importlib.util
import json
import os
import sys

_VARIABLE = "RECSCOPE_RUN"
_HERE = os.path.dirname(os.path.abspath(__file__))


class _Job:
    def __init__(self) -> None:
        self.environment = dict(os.environ)
        self.plan = json.loads(self.environment.pop(_VARIABLE))
        self.has_joined = False

    def is_main(self) -> bool:
        return bool(self.plan["main"] == [os.uname().nodename, os.getpid()])

    def join(self) -> None:
        try:
            from recscope._joining import join

            join(self.plan, self.is_main())
            self.has_joined = True
        except Exception as error:
            if not self.is_main():
                print(f"recscope does not record process {os.getpid()}: {error}", file=sys.stderr)
                return
            atexit.unregister(self.finish)
            print(f"recscope run: {error}", file=sys.stderr)
            raise SystemExit(2) from None

    def finish(self) -> None:
        if self.has_joined:
            sys.modules["recscope._C"].stop_recording(self.plan["run"])
        if self.plan["summary"] and self.is_main():
            import contextlib
            import subprocess

            # The job's own output may be closed or gone, and that is not ours to report.
            with contextlib.suppress(OSError, ValueError, AttributeError, KeyboardInterrupt):
                sys.stdout.flush()
                sys.stderr.flush()
            with contextlib.suppress(OSError, KeyboardInterrupt):
                subprocess.run(self.plan["summary"], env=self.environment, stdout=2, check=False)


def _watch_for_torch() -> None:
    path = os.path.join(os.path.dirname(_HERE), "_import_hook.py")
    spec = importlib.util.spec_from_file_location("_recscope_import_hook", path)
    assert spec is not None and spec.loader is not None
    hook = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(hook)
    job = _Job()
    atexit.register(job.finish)  # The first to be registered runs last.
    hook.when_imported("torch", job.join)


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
