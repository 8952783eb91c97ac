"""`recscope run`.

It becomes the program, by exec, so the process id, signals, tracebacks and exit status are the
program's own. _capture/bootstrap.py does the rest, there and in every descendant. Only a program
that is no Python, and so could print no summary, runs as its child.
"""

import argparse
import marshal
import os
import re
import shlex
import sys
import textwrap
import time
from collections.abc import Sequence
from pathlib import Path

from recscope._commands import arguments
from recscope._commands.program import resolve
from recscope._common import launchers
from recscope._common.launchers import RUNS
from recscope._plugin.loader import describe_for_run, find_plugin
from recscope._reader import publish_leftovers
from recscope._reading.formatting import escape

_STARTUP = Path(__file__).absolute().parent.parent / "_capture" / "startup"
_MARSHAL_VERSION = 4  # Every Python that can be recorded reads it, with no module to import.
_TAKE_A_VALUE = ("--output", "--keep-slowest", "--step")


def add_to(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "run",
        usage="%(prog)s [OPTIONS] (COMMAND | SCRIPT | -m MODULE) [ARGS...]",
        help="record a job",
        description="Run a command unchanged, record each of its processes that uses PyTorch, "
        "and print a summary on standard error.",
        allow_abbrev=False,
    )
    arguments.add_output(parser)
    parser.add_argument(
        "--step",
        metavar="NAME",
        help="each scope of this name is a step; default: recscope finds the steps",
    )
    parser.add_argument("--modules", action="store_true", help="give every nn.Module a scope")
    parser.add_argument(
        "--follow-tasks",
        action="store_true",
        help="show the work that a scope hands to a task or a thread pool under that scope",
    )
    parser.add_argument(
        "--memory",
        action="store_true",
        help="charge each tensor to the scope and line that made it",
    )
    parser.add_argument(
        "--no-close-ups",
        action="store_true",
        help="never observe a step's modules and operators; default: now and then",
    )
    parser.add_argument("--ops", action="store_true", help="record operators too")
    parser.add_argument("--gpu", action="store_true", help="charge GPU time to the scopes")
    parser.add_argument(
        "--keep-slowest",
        metavar="NAME",
        help="keep the five slowest scopes of this name, with all that ran inside them",
    )
    parser.add_argument(
        "--keep-torch-labels",
        action="store_true",
        help="leave torch.profiler.record_function as it is; default: make it cheaper",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="print no summary")
    parser.set_defaults(run=_run)


def split_off_program(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return recscope's arguments and the program's, which argparse would pick at."""
    words = list(argv)
    if words[:1] != ["run"]:
        return words, []
    at = 1
    while at < len(words) and words[at].startswith("-"):
        word = words[at]
        if word == "--":
            return words[:at], words[at + 1 :]
        # Short options may stand together, as in -qo DIR and -qm MODULE.
        if module := re.fullmatch(r"-([qh]*)(m.*)", word):
            flags = [f"-{module[1]}"] if module[1] else []
            return [*words[:at], *flags], [f"-{module[2]}", *words[at + 1 :]]
        at += 2 if word in _TAKE_A_VALUE or re.fullmatch(r"-[qh]*o", word) else 1
    return words[:at], words[at:]


def _search_path(plan: dict[str, object]) -> str:
    """Return a PYTHONPATH that holds the plan.

    Launchers that start processes on other hosts pass that variable on, where they would drop
    one of ours. They put it through a shell, so the plan has only digits and letters. It is cut
    into names that are legal for files, and numbered since Python drops an entry that repeats.
    """
    pieces = textwrap.wrap(marshal.dumps(plan, _MARSHAL_VERSION).hex(), 240)
    entries = [str(_STARTUP), *(str(_STARTUP / f"{i}-{piece}") for i, piece in enumerate(pieces))]
    return os.pathsep.join([*entries, *filter(None, [os.environ.get("PYTHONPATH")])])


def _run(options: argparse.Namespace) -> int:
    name, command, is_own_python = resolve(options.program)
    plugin = find_plugin()  # So that what is missing is known, or built, before the job starts.
    directory = options.output or RUNS / launchers.name_of_launch(name)
    resolved = arguments.prepare_output(directory)
    to_summarize = str(directory.absolute()), str(time.time_ns())
    task = launchers.task()
    is_speaker = not options.quiet and os.environ.get("RANK", str(task.rank if task else 0)) == "0"
    run = int.from_bytes(os.urandom(8), "little") | 1 << 63
    plan = {
        "directory": resolved,
        "modules": options.modules,
        "ops": options.ops,
        "gpu": options.gpu,
        "keep_slowest": options.keep_slowest,
        "step": options.step,
        "follow_tasks": options.follow_tasks,
        "memory": options.memory,
        "close_ups": not options.no_close_ups,
        "keep_torch_labels": options.keep_torch_labels,
        "run": run,
        "plugin": describe_for_run(plugin),
        "prefix": sys.prefix,
        "main": [os.uname().nodename, os.getpid()],
        "summary": [sys.executable, *to_summarize] if is_speaker else None,
    }
    if is_speaker:  # Now, since a job that is killed prints nothing more.
        shown, quoted = escape(str(directory)), escape(shlex.quote(str(directory)))
        print(f"recscope: recording into {shown}", file=sys.stderr)
        print(
            f"recscope: at any time, and after a crash: recscope report {quoted}", file=sys.stderr
        )
        sys.stderr.flush()
    environment = os.environ | {"PYTHONPATH": _search_path(plan)}
    if is_own_python:
        os.execve(command[0], command, environment)
    from recscope._commands import summary, supervisor  # Their imports would delay every job.

    status = supervisor.supervise(command, environment)
    publish_leftovers(run)
    if is_speaker:
        os.dup2(2, 1)
        summary.main(*to_summarize, "")
    supervisor.leave_with(status)
