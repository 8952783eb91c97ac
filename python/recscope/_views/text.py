"""Durations, names and columns as text that a terminal shows and does not act on."""

import unicodedata
from collections.abc import Iterable, Sequence

_UNITS = [(3600 * 10**9, "h"), (10**9, "s"), (10**6, "ms"), (10**3, "us")]
_GAP = "  "
_MAX_INDENTS = 32
_MIN_NAME_WIDTH = 28


def format_duration(ns: float | None) -> str:
    if ns is None:
        return "-"
    for size, unit in _UNITS:
        if ns >= size:
            return f"{ns / size:.{2 if ns < 10 * size else 1}f} {unit}"
    return f"{ns:.0f} ns"


def escape(name: str) -> str:
    """Spell out what a terminal would act on."""
    if name.isprintable():
        return name
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in name)


def format_path(path: Iterable[str]) -> str:
    return " > ".join(map(escape, path))


def indent(name: str, depth: int) -> str:
    """Return `name` as a line of a tree, in which the outermost have depth 1."""
    note = f"[{depth}] " if depth > _MAX_INDENTS else ""
    return "  " * (min(depth, _MAX_INDENTS) - 1) + note + escape(name)


def count_of(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def width_of(text: str) -> int:
    """Return how many columns of a terminal `text` takes."""
    if text.isascii():
        return len(text)
    return sum(
        1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
        if unicodedata.category(c) not in ("Mn", "Me")
    )


def shorten(text: str, width: int) -> str:
    """Cut from the middle, since names tend to differ at their ends. Indentation stays."""
    if width_of(text) <= width:
        return text
    name = text.lstrip(" ")
    margin = min(len(text) - len(name), width // 2)
    room = max(width - margin - 3, 0)
    head, tail = name[: room // 3], name[len(name) - (room - room // 3) :]
    while width_of(head + tail) > room:
        head, tail = (head[:-1], tail) if 2 * len(head) > len(tail) else (head, tail[1:])
    return f"{' ' * margin}{head}...{tail}"


def align(
    rows: Sequence[Sequence[str]], width: int | None = None, dispensable: Sequence[str] = ()
) -> list[str]:
    """Lay out a heading and rows, each a name and then figures.

    To fit `width` it shortens names, and then drops the columns headed `dispensable`, in turn.
    """
    name_width, *widths = (max(map(width_of, column)) for column in zip(*rows, strict=True))
    shown = dict(enumerate(widths, 1))
    if width is not None:
        least = min(name_width, _MIN_NAME_WIDTH)
        to_drop = [rows[0].index(heading) for heading in dispensable if heading in rows[0]]
        while (room := width - sum(w + len(_GAP) for w in shown.values())) < least and to_drop:
            del shown[to_drop.pop(0)]
        name_width = min(name_width, max(room, 8))
    lines = []
    for row in rows:
        name = shorten(row[0], name_width)
        padded = name + " " * (name_width - width_of(name))
        lines.append(_GAP.join([padded, *(row[i].rjust(w) for i, w in shown.items())]).rstrip())
    return lines
