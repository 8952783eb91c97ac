"""Runs the recscope command as a user does."""

import contextlib
import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios
import textwrap
import time

COMMAND = [sys.executable, "-m", "recscope"]


def recscope(*args, status=0, **options):
    result = subprocess.run(
        [*COMMAND, *map(str, args)], capture_output=True, text=True, timeout=280, **options
    )
    assert result.returncode == status, f"exit {result.returncode}\n{result.stderr}"
    return result


def error_of(*args):
    """The one line with which the command fails."""
    result = recscope(*args, status=2)
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    return line


def script(directory, code, name="script.py"):
    path = directory / name
    path.write_text(textwrap.dedent(code))
    return path


@contextlib.contextmanager
def background(*command, **options):
    with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def _take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell's background jobs ignore it.


class Terminal:
    """The command on a terminal of its own."""

    def __init__(self, *args, columns=80):
        self.fd, other = pty.openpty()
        fcntl.ioctl(other, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
        environment = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "NO_COLOR")}
        self.process = subprocess.Popen(
            [*COMMAND, *map(str, args)],
            stdin=other,
            stdout=other,
            stderr=other,
            env={**environment, "TERM": "vt100", "PYTHONUTF8": "1"},
            start_new_session=True,
            preexec_fn=_take_terminal,
        )
        os.close(other)
        self.output = b""

    def read(self):
        with contextlib.suppress(OSError):  # Once the command has exited.
            while select.select([self.fd], [], [], 0)[0]:
                self.output += os.read(self.fd, 65536)
        return self.output.decode(errors="replace").replace("\r\n", "\n")

    def expect(self, text):
        wait_for(lambda: text in self.read())

    def finish(self, keys=b""):
        """Type `keys`, and return the exit status and all the output."""
        os.write(self.fd, keys)
        wait_for(lambda: (self.read(), self.process.poll())[1] is not None)
        output = self.read()
        os.close(self.fd)
        return self.process.returncode, output
