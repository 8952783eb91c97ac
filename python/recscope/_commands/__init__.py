"""The `recscope` command. Each subcommand is a module with `add_to(commands)`.

No subcommand imports torch until it needs it, so those that read a recording start at once.
"""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence

from recscope import __version__
from recscope._commands import (
    attach,
    build,
    capture,
    diff,
    migrate,
    report,
    run,
    serve,
    stacks,
    top,
    trace,
)
from recscope._reader import publish_leftovers
from recscope._reading.formatting import escape

# As for grep and diff, 1 is an answer and 2 is trouble.
_FAILED = 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="recscope",
        description="Record where a PyTorch job's time goes, and read the recording.",
        epilog="Start with: recscope run --modules train.py",
    )
    parser.add_argument("--version", action="version", version=f"recscope {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for command in (run, attach, report, trace, capture, top, serve, stacks, diff, build, migrate):
        command.add_to(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    own, program = run.split_off_program(sys.argv[1:] if argv is None else argv)
    options = _parser().parse_args(own)
    options.program = program
    status = execute(options)
    publish_leftovers()
    return status


def execute(options: argparse.Namespace) -> int:
    """Call `options.run`, and turn what it raises into one line and a status."""
    # A stream is None if its descriptor was closed, and print would then write to the other one.
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = options.run(options)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        _discard_output()
        return 128 + signal.SIGPIPE
    except OSError as error:
        message = f"{error.filename or 'cannot write the output'}: {error.strerror or error}"
        if error.filename is None:
            _discard_output()
    except (ValueError, ImportError) as error:
        message = str(error)
    print(f"recscope {options.command}: {escape(message)}", file=sys.stderr)
    return _FAILED


def _discard_output() -> None:
    """Send standard output to /dev/null, or Python would fail to flush it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
