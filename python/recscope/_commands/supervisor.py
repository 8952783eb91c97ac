"""Runs a command that is no Python, so that there is a process left to print its summary."""

import ctypes
import os
import re
import resource
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

_PASSED_ON = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
}
_PR_SET_PDEATHSIG = 1
_TIME_TO_SIGNAL_ALL_S = 0.02


class _SignalProbe:
    """A process in our group that takes no signal. If it has been sent one too, that was sent to
    the whole group or job, and so has reached the command already."""

    def __init__(self) -> None:
        quiet = subprocess.DEVNULL
        self._process = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)

    def has(self, number: int) -> bool:
        time.sleep(_TIME_TO_SIGNAL_ALL_S)
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        pending = re.search(r"ShdPnd:\s*(\w+)", status)
        return pending is not None and bool(int(pending[1], 16) >> (number - 1) & 1)

    def end(self) -> None:
        self._process.communicate()


def supervise(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Return its status, which is negative for a signal. Those that were passed on stay blocked."""
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    prctl = ctypes.CDLL(None).prctl

    def prepare() -> None:
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))  # That cannot be passed on.
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare)
    probe = _SignalProbe()
    while child.poll() is None:
        caught = signal.sigwaitinfo(awaited)
        if caught.si_signo == signal.SIGCHLD:
            continue
        # One from the terminal has no sender.
        if not probe.has(caught.si_signo) and caught.si_code <= 0:
            child.send_signal(caught.si_signo)
        spent, probe = probe, _SignalProbe()
        spent.end()
    probe.end()
    return child.returncode


def leave_with(status: int) -> NoReturn:
    """End as the command did."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    os._exit(status % 256)
