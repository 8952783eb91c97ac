"""Prints for a person at a terminal, and plainly for anything else."""

import os
import shutil
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TextIO

from recscope._common.output import writing_text
from recscope._views.text import wrap


def width() -> int | None:
    """Return the columns that output must fit, if any."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def bold(text: str) -> str:
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM", "dumb") == "dumb"
    return f"\x1b[1m{text}\x1b[0m" if sys.stdout.isatty() and not is_plain else text


def print_table(lines: Sequence[str]) -> None:
    print("\n".join([bold(lines[0]), *lines[1:]]))


def can_show(text: str) -> bool:
    encoding = sys.stdout.encoding or "ascii"
    return text.encode(encoding, "ignore").decode(encoding) == text


def print_sentences(sentences: Iterable[str], indent: str = "  ") -> None:
    columns = width()
    for sentence in sentences:
        print("\n".join(wrap(sentence, columns, indent)) if columns else sentence)


def output(path: Path) -> AbstractContextManager[TextIO]:
    """Open a file for UTF-8, or standard output if it is "-"."""
    if str(path) == "-":
        return open(sys.stdout.fileno(), "w", encoding="utf-8", closefd=False)
    return writing_text(path)


class Progress:
    """A bar on standard error, once the work has lasted long enough to want one."""

    _DELAY_S = 0.5
    _PERIOD_S = 0.1
    _CELLS = 20

    def __init__(self) -> None:
        self._next = time.monotonic() + self._DELAY_S
        self._shown = ""

    def __call__(self, done: int, files: int) -> None:
        if time.monotonic() >= self._next and sys.stderr.isatty():
            self._next = time.monotonic() + self._PERIOD_S
            bar = "#" * (self._CELLS * done // files)
            self._shown = f"[{bar:<{self._CELLS}}] {done:,} of {files:,} files"
            print(f"\r{self._shown}", end="", file=sys.stderr, flush=True)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._shown:
            print(f"\r{' ' * len(self._shown)}\r", end="", file=sys.stderr, flush=True)
