"""Runs a job under a profiler, with its output in a file."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

_TIMEOUT_SECONDS = 300
_HANG_SECONDS = 30
HUNG = "it did not end"


def launch(arguments: list[str], directory: Path, *, hangs: bool = False) -> None:
    """Run Python with `arguments`. Everything is written to `directory`, which is emptied first.

    The directory gets output.txt and, if the run fails, failure.txt.
    """
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "1",
        "MKL_NUM_THREADS": "1",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    failure = directory / "failure.txt"
    failure.write_text("it was interrupted")
    with (directory / "output.txt").open("w") as output:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        if status := process.wait(_HANG_SECONDS if hangs else _TIMEOUT_SECONDS):
            last_line = (directory / "output.txt").read_text().strip().rpartition("\n")[2]
            failure.write_text(f"exit status {status}: {last_line}")
        else:
            failure.unlink()
    except subprocess.TimeoutExpired:
        failure.write_text(HUNG)
    finally:
        # A process that outlived its job would slow the next one. SIGTERM is first so that a
        # launcher can stop the children that it put in other groups.
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(20)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def check(directory: Path, fatal_error: str | None = None) -> None:
    """Raise unless `directory` holds a run that succeeded, or else failed with `fatal_error`."""
    if not directory.is_dir():
        raise RuntimeError(f"there is no run in {directory}")
    if (failure := directory / "failure.txt").exists():
        why = failure.read_text()
        if fatal_error is None or fatal_error not in why:
            raise RuntimeError(why)
    elif fatal_error is not None:
        raise RuntimeError(f"it succeeded, but should have failed with `{fatal_error}`")
