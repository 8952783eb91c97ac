"""Has another Python run a script, as soon as its main thread next runs any of its own code."""

import functools
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import psutil

from recscope._attach.environment import Environment
from recscope._attach.processes import Refusal, has_debugger

Injector = Callable[[int, Path], None]

_FIRST_WITH_REMOTE_EXEC = 3, 14
_TRIAL_PROGRAM = "import time\nprint(flush=True)\nfor _ in range(3000): time.sleep(0.01)"

# The process may have stopped anywhere, even inside malloc. So gdb has it make only two calls:
# mmap, for a page to hold the code, and Py_AddPendingCall, which is meant for signal handlers.
_COMMANDS = """
set language c
handle all nostop noprint pass
handle SIGINT nostop noprint pass
attach {pid}
sharedlibrary /libpython3\\|/libc[.-]
set $run = (void *) PyRun_SimpleString
set $add = (int (*)(void *, void *)) Py_AddPendingCall
set $code = ((char *(*)(void *, long, int, int, int, long)) mmap)(0, {size}, 3, 0x22, -1, 0)
restore code binary $code
printf "queued %d\\n", $add($run, $code)
detach
"""


def _call(command: list[str], directory: str | None = None) -> subprocess.CompletedProcess[str]:
    """Run a command out of reach of Ctrl-C. A debugger that ends halfway would kill the job."""
    return subprocess.run(
        command,
        cwd=directory,
        env={**os.environ, "DEBUGINFOD_URLS": "", "LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
        user=os.getuid(),  # Under sudo, only these commands get root's rights back.
    )


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _with_remote_exec(python: str, pid: int, script: Path) -> None:
    code = "import sys; sys.remote_exec(int(sys.argv[1]), sys.argv[2])"
    if (done := _call([python, "-I", "-S", "-c", code, str(pid), str(script)])).returncode:
        raise Refusal(f"sys.remote_exec has failed: {_last_line(done.stderr)}")


def _with_gdb(pid: int, script: Path) -> None:
    # The code runs in the job's __main__, where it must bind no name.
    path = f"__import__('pathlib').Path({str(script)!a})"
    code = f"(lambda path: path.exists() and exec(path.read_bytes(), {{}}))({path})\0".encode()
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "code").write_bytes(code)
        Path(directory, "commands").write_text(_COMMANDS.format(pid=pid, size=len(code)))
        options = ["-iex", "set auto-solib-add off", "-iex", "set auto-load off"]
        done = _call(["gdb", "-nx", "-batch", "--readnever", *options, "-x", "commands"], directory)
    if "queued 0" not in done.stdout:
        raise Refusal(f"gdb has failed: {_last_line(done.stderr)}")


@functools.cache
def _try_gdb(python: str) -> str | None:
    """Try gdb on a throwaway process. Return why that fails, or None if it works.

    Before version 14, gdb cannot restore the registers of a processor with AMX, and the process
    then dies.
    """
    command = [python, "-I", "-S", "-c", _TRIAL_PROGRAM]
    with (
        tempfile.NamedTemporaryFile("w") as script,
        subprocess.Popen(command, stdout=subprocess.PIPE, user=os.geteuid()) as child,
    ):
        print("import os; os._exit(7)", file=script, flush=True)
        assert child.stdout is not None
        child.stdout.readline()
        try:
            _with_gdb(child.pid, Path(script.name))
            return None if child.wait() == 7 else "the process did not run the code"
        except Refusal as refusal:
            return str(refusal)
        finally:
            child.kill()


def choose(process: psutil.Process, environment: Environment) -> Injector:
    """Return a way to enter the process, or raise Refusal. This does nothing to the process."""
    if process.status() == psutil.STATUS_STOPPED:
        raise Refusal("it is suspended. Resume it, as with fg or kill -CONT")
    is_allowed = not process.environ().get("PYTHON_DISABLE_REMOTE_DEBUG")
    if environment.version >= _FIRST_WITH_REMOTE_EXEC and is_allowed:
        # sys.remote_exec needs the same release of Python on both sides, and root must not run
        # another user's Python.
        if sys.version_info[:2] == environment.version:
            return functools.partial(_with_remote_exec, sys.executable)
        if os.getuid() == os.geteuid():
            return functools.partial(_with_remote_exec, environment.python)
    if has_debugger(process):
        raise Refusal("a debugger or a tracer is attached to it already. Detach that first")
    if shutil.which("gdb") is None:
        major, minor = environment.version
        raise Refusal(
            f"its Python {major}.{minor} can only be entered with a debugger, and gdb is not on "
            "PATH. Install it, as with `apt-get install gdb` or `conda install -c conda-forge gdb`"
        )
    if trouble := _try_gdb(environment.python):
        raise Refusal(
            f"gdb does not work here even on a trial process ({trouble}). Try gdb 14 or later, as "
            "from `conda install -c conda-forge gdb`"
        )
    return _with_gdb


def stacks_of(pid: int) -> str:
    """Return the process's Python stacks, which py-spy reads without stopping it."""
    files = importlib.metadata.files("py-spy") or []
    (program,) = (str(file.locate()) for file in files if file.name == "py-spy")
    done = _call([program, "dump", "--nonblocking", "--pid", str(pid)])
    # The text before the first thread has the command's arguments, which may hold secrets.
    _, thread, stacks = done.stdout.partition("\nThread ")
    return f"{thread}{stacks}".strip() or f"Its stacks cannot be read: {_last_line(done.stderr)}"
