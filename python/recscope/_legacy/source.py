"""One code file of an archive: its syntax tree, and edits that keep the rest byte for byte."""

import ast
import bisect
import itertools
from typing import NamedTuple

from recscope._legacy.parsing import parse


class _Edit(NamedTuple):
    start: int
    end: int
    text: bytes


class Source:
    def __init__(self, name: str, text: bytes) -> None:
        self.name = name
        self.qualifier = name.removeprefix("code/").removesuffix(".py").replace("/", ".")
        self._text = text
        self._line_starts = [0, *itertools.accumulate(map(len, text.splitlines(keepends=True)))]
        self._edits: list[_Edit] = []
        self.tree = parse(name, text)

    @property
    def is_edited(self) -> bool:
        return bool(self._edits)

    def replace(self, node: ast.expr, text: str) -> None:
        self._add(*self._span(node), text)

    def wrap(self, node: ast.expr, opening: str) -> None:
        """Make `node` the last argument of a call that starts with `opening`.
        Of two wrappers, the first is the outer one."""
        start, end = self._span(node)
        self._add(start, start, opening)
        self._add(end, end, ")")

    def edited(self) -> bytes:
        pieces = []
        done = 0
        for edit in self._edits:
            pieces += [self._text[done : edit.start], edit.text]
            done = edit.end
        return b"".join([*pieces, self._text[done:]])

    def moved(self, offset: int) -> int:
        """Where the text at `offset` is after the edits."""
        shift = 0
        for start, end, text in self._edits:
            if start >= offset:
                break
            if end > offset:
                return start + shift
            shift += len(text) - (end - start)
        return offset + shift

    def _add(self, start: int, end: int, text: str) -> None:
        edit = _Edit(start, end, text.encode())
        bisect.insort(self._edits, edit, key=lambda edit: (edit.start, edit.end))

    def _span(self, node: ast.expr) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        return (
            self._line_starts[node.lineno - 1] + node.col_offset,
            self._line_starts[node.end_lineno - 1] + node.end_col_offset,
        )


def dotted_name(node: ast.expr) -> str:
    """`a.b.c` as text, or nothing for any other expression."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (owner := dotted_name(node.value)):
        return f"{owner}.{node.attr}"
    return ""
