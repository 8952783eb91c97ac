"""Runs a command other than our own Python as a child, so that a process is left to print the
summary. Signals are passed on to the child."""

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
    """Tells whether a signal was sent to the supervisor alone.

    The probe is a process in the same group, with the signals blocked. If a signal is pending there
    too, it was sent to the whole group or job, and the command has received it already.
    """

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
    """Run the command, and return its status, which is negative for a signal. The signals that are
    passed on stay blocked afterwards."""
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    prctl = ctypes.CDLL(None).prctl

    def prepare() -> None:
        # SIGKILL cannot be passed on, so the kernel kills the child when the supervisor dies.
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare)
    probe = _SignalProbe()
    while child.poll() is None:
        caught = signal.sigwaitinfo(awaited)
        if caught.si_signo == signal.SIGCHLD:
            continue
        # A positive si_code means that the kernel sent it, as for Ctrl-C, which reaches the whole
        # group.
        if not probe.has(caught.si_signo) and caught.si_code <= 0:
            child.send_signal(caught.si_signo)
        spent, probe = probe, _SignalProbe()
        spent.end()
    probe.end()
    return child.returncode


def leave_with(status: int) -> NoReturn:
    """End this process with the command's status, or by the signal that ended the command."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    os._exit(status % 256)
