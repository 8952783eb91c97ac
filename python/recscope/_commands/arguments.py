"""The arguments that several commands take."""

import argparse
import math
import os
from pathlib import Path
from typing import Any, TypeAlias

from recscope._common.launchers import RUNS
from recscope._common.warning import warn
from recscope._reader import prepare_directory
from recscope._reading.formatting import escape
from recscope._reading.latest import latest_run

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def name(text: str) -> str:
    """Return a path as it was typed, since `Path` would drop a trailing slash."""
    if not text:
        raise argparse.ArgumentTypeError("the name is empty")
    return text


def path(text: str) -> Path:
    return Path(os.path.expanduser(name(text)))


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def below(limit: int, text: str, what: str) -> int:
    if not text.isdecimal() or int(text) >= limit:
        raise argparse.ArgumentTypeError(f"{text!r} is not {what}")
    return int(text)


def rank(text: str) -> int:
    return below(2**31, text, "a rank")


def attempt(text: str) -> int:
    return below(2**31, text, "the number of an attempt")


def amount(text: str) -> float:
    """A number of percent or seconds."""
    number = float(text.removesuffix("%"))
    if not 0 <= number < math.inf:
        raise ValueError(text)
    return number


class _GivenOrLatest(argparse.Action):
    """Stores the directory that was given, or else that of the latest run."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        directory = values or latest_run()
        if directory is None:
            advice = "give a DIR, or record one with `recscope run`"
            parser.exit(2, f"{parser.prog}: there is no run in {RUNS}/: {advice}\n")
        if values is None:
            warn(f"reading the latest run, {escape(str(directory))}")
        setattr(namespace, self.dest, directory)


def add_recording(parser: argparse.ArgumentParser, has_attempts: bool = True) -> None:
    parser.add_argument(
        "directory",
        metavar="DIR",
        nargs="?",
        type=path,
        action=_GivenOrLatest,
        help=f"the recording; default: the latest run in {RUNS}",
    )
    parser.add_argument("--rank", metavar="N", type=rank, help="read only this rank")
    if has_attempts:
        parser.add_argument(
            "--attempt",
            metavar="N",
            type=attempt,
            help="of a job that was restarted, counted from 0; default: the last",
        )


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="DIR",
        type=path,
        help=f"where to record; default: a new directory in {RUNS}",
    )


def add_output_file(parser: argparse.ArgumentParser, more_help: str = "") -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=name,
        required=True,
        help=f"gzipped if it ends in .gz, and standard output if it is -{more_help}",
    )


def prepare_output(directory: Path) -> str:
    """Make the directory, and return its path with links resolved."""
    try:
        return os.fsdecode(prepare_directory(os.fsencode(directory)))
    except OSError as error:
        raise ValueError(f"cannot record into {directory}: {error.strerror}") from None


def add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--depth", metavar="N", type=positive, help="show N levels of scopes")
    parser.add_argument(
        "--filter",
        metavar="TEXT",
        help="show the scopes whose names hold TEXT, with those above and below them",
    )
