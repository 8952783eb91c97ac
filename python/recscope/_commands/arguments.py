"""The arguments that several commands take."""

import argparse
import math
import os
from pathlib import Path
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def name(text: str) -> str:
    """A path as it was typed, for where a trailing slash matters."""
    if not text:
        raise argparse.ArgumentTypeError("the name is empty")
    return text


def path(text: str) -> Path:
    return Path(os.path.expanduser(name(text)))


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def rank(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a rank")
    return int(text)


def amount(text: str) -> float:
    """A number of percent or seconds."""
    number = float(text.removesuffix("%"))
    if not 0 <= number < math.inf:
        raise ValueError(text)
    return number


def add_recording(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", type=path, help="the recording")
    parser.add_argument("--rank", metavar="N", type=rank, help="read only this rank")


def add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--depth", metavar="N", type=positive, help="show N levels of scopes")
    parser.add_argument(
        "--filter",
        metavar="TEXT",
        help="show the scopes whose names hold TEXT, with those above and below them",
    )
