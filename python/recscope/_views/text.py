"""Lays text out in columns that fit a terminal.

wcwidth is slow to import, so it is imported only for text that is not ASCII.
"""

import re
import textwrap
from collections.abc import Iterable, Sequence

from recscope._reading.formatting import escape

_GAP = "  "
_MAX_INDENTS = 32
_MIN_NAME_WIDTH = 28
_PIPE_WIDTH = 160
_MIN_NAME_WIDTH_IN_A_PIPE = 80
# Characters that are one column wide. Sparklines are included, since most reports have one.
_NARROW = re.compile(r"[\x00-\x7f▁-█]*")


def format_share(share: float | None) -> str:
    if share is None:
        return "-"
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def indent(name: str, depth: int) -> str:
    """Return `name` as a line of a tree, in which the outermost have depth 1."""
    note = f"[{depth}] " if depth > _MAX_INDENTS else ""
    return "  " * (min(depth, _MAX_INDENTS) - 1) + note + escape(name)


def width_of(text: str) -> int:
    """Return how many columns of a terminal `text` takes."""
    if text.isascii():
        return len(text)
    import wcwidth

    return wcwidth.width(text)


def wrap(text: str, width: int, indent: str) -> list[str]:
    """Break `text` into lines of `width` columns, of which all but the first have the `indent`."""
    if _NARROW.fullmatch(text):
        return textwrap.wrap(text, width, subsequent_indent=indent)
    import wcwidth

    return wcwidth.wrap(text, width, subsequent_indent=indent)


def _as_many_as_fit(letters: Iterable[str], width: int) -> list[str]:
    taken = []
    for letter in letters:
        if (width := width - width_of(letter)) < 0:
            break
        taken.append(letter)
    return taken


def _ends(name: str, width: int) -> tuple[str, str]:
    """Return the start and the end of `name` that together fit `width`, with two thirds for the
    end. No letter is parted from its accents."""
    if name.isascii():
        return name[: width // 3], name[len(name) - (width - width // 3) :]
    import wcwidth

    letters = list(wcwidth.iter_graphemes(name))
    head = "".join(_as_many_as_fit(letters, width // 3))
    return head, "".join(_as_many_as_fit(reversed(letters), width - width_of(head))[::-1])


def shorten(text: str, width: int) -> str:
    """Cut from the middle, since names tend to differ at their ends. Indentation stays."""
    if width_of(text) <= width:
        return text
    name = text.lstrip(" ")
    margin = min(len(text) - len(name), width // 2)
    head, tail = _ends(name, max(width - margin - 3, 0))
    return f"{' ' * margin}{head}...{tail}"


def _width_to_tell_apart(names: set[str], least: int, most: int) -> int | None:
    """Return a small width, from `least` to `most`, at which no two names are shortened alike."""
    width = least
    while len({shorten(name, width) for name in names}) < len(names):
        if width >= most:
            return None
        width = min(width + 1 + width // 8, most)
    return width


def align(
    rows: Sequence[Sequence[str]], width: int | None = None, dispensable: Sequence[str | int] = ()
) -> list[str]:
    """Lay out a heading and rows, each a name and then figures.

    To fit `width` it shortens names for as long as they can be told apart, and then drops the
    `dispensable` columns in turn, which are headings or indices. With no `width`, as for a pipe,
    it shortens only very long names and drops nothing.
    """
    names = {row[0] for row in rows}
    name_width, *widths = (max(map(width_of, column)) for column in zip(*rows, strict=True))
    shown = dict(enumerate(widths, 1))

    def taken(columns: Iterable[int]) -> int:
        return sum(shown[i] + len(_GAP) for i in columns)

    if width is None:
        least = min(name_width, max(_PIPE_WIDTH - taken(shown), _MIN_NAME_WIDTH_IN_A_PIPE))
        name_width = _width_to_tell_apart(names, least, name_width) or name_width
    else:
        indices: dict[str | int, int] = {key: i for i in shown for key in (i, rows[0][i])}
        to_drop = [indices[key] for key in dispensable if key in indices]
        most = width - taken(shown.keys() - to_drop)
        for column in dict.fromkeys(to_drop):
            room = width - taken(shown)
            is_enough = room >= min(name_width, _MIN_NAME_WIDTH)
            # If no width tells the names apart, half of the terminal is enough for them.
            if is_enough and room >= (_width_to_tell_apart(names, room, most) or width // 2):
                break
            del shown[column]
        name_width = min(name_width, max(width - taken(shown), 8))
    lines = []
    for row in rows:
        name = shorten(row[0], name_width)
        padded = name + " " * (name_width - width_of(name))
        cells = (" " * (w - width_of(row[i])) + row[i] for i, w in shown.items())
        lines.append(_GAP.join([padded, *cells]).rstrip())
    return lines
