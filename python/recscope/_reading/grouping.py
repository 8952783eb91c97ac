"""Snapshots whose rows stand for several paths each: repeated layers, or a class of module."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from recscope._reader import Reader
from recscope._reading.columns import COLUMNS, Column, Scope
from recscope._reading.snapshot import ROOT, Snapshot
from recscope._reading.sums import Histogram, add_figures, add_histograms, add_kernels

# One that a letter follows is part of a word: conv1d and conv2d are not layers of a stack.
_NUMBER = re.compile(r"(?<![0-9])([0-9]+)(?![0-9A-Za-z])")
_CLASS = next(column for column in COLUMNS if column.name == "module_class")


def fold_numbers(names: Iterable[str]) -> str:
    """Return one name for several that differ only in their numbers, such as `layers.*`."""
    pieces = zip(*map(_NUMBER.split, names), strict=True)
    return "".join(same[0] if len(set(same)) == 1 else "*" for same in pieces)


def words_of(name: str) -> tuple[str, ...]:
    """Return what such names have in common."""
    return tuple(_NUMBER.split(name)[::2])


class _Group(Scope):
    """The figures of several paths together."""

    def figures(self) -> dict[str, Any]:
        return super().figures() | ({"folded": self.folded} if self.folded > 1 else {})


class _Scopes(dict[int, Scope]):
    """A group can be looked up, but a walk meets only the paths, so that it counts time once."""

    def __init__(self, paths: dict[int, Scope]) -> None:
        super().__init__(paths)
        self.groups: dict[int, Scope] = {}

    def __missing__(self, node: int) -> Scope:
        return self.groups[node]


class _ReaderWithGroups:
    """A reader that also has the histograms of the groups."""

    def __init__(self, reader: Reader, histograms: list[Histogram]) -> None:
        self._reader = reader
        self.histograms = lambda: histograms

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)


class _Grouped(Snapshot):
    """A snapshot with a further node for each group, which `select` returns for its paths.

    The paths keep their nodes and figures, so events and findings still name the one layer that
    they are about.
    """

    def __init__(self, source: Snapshot) -> None:
        self._histograms = source.reader.histograms()
        super().__init__(cast(Reader, _ReaderWithGroups(source.reader, self._histograms)))
        self.scopes = self._scopes = _Scopes(source.scopes)
        self.kernels = list(source.kernels)
        self._shown: list[int] = []

    def _rows(self) -> Iterable[int]:
        return self._shown

    def _add_group(self, parent: int, name: str, members: Sequence[int]) -> _Group:
        histogram = add_histograms(self._histograms[node] for node in members)
        figures = add_figures([self.scopes[node] for node in members], histogram)
        group = _Group(len(self.names), list(figures.values()))
        self._scopes.groups[group.node] = group
        self.parents.append(parent)
        self.names.append(name)
        self.kernels.append(add_kernels(k for node in members for k in self.kernels[node]))
        self._histograms.append(histogram)
        self._shown.append(group.node)
        return group


class ByLayer(_Grouped):
    """Siblings whose names differ only in their numbers are one row, as are their children."""

    def __init__(self, source: Snapshot) -> None:
        super().__init__(source)
        self._member_names: dict[int, list[str]] = {}
        children = defaultdict(list)
        for node in source.scopes:
            if node != ROOT:
                children[self.parents[node]].append(node)
        # A tree can be thousands deep, which rules out recursion.
        pending = [(ROOT, members) for members in self._alike(children[ROOT])[::-1]]
        while pending:
            parent, members = pending.pop()
            row = self._add_row(parent, members)
            below = self._alike(child for node in members for child in children[node])
            pending += [(row, alike) for alike in below[::-1]]
        if ROOT in source.scopes:
            self._shown.append(ROOT)

    def _names_of(self, node: int) -> Iterable[str]:
        return [self.names[node], *self._member_names.get(node, ())]

    def _alike(self, nodes: Iterable[int]) -> list[list[int]]:
        by_words = defaultdict(list)
        for node in nodes:
            by_words[words_of(self.names[node])].append(node)
        return list(by_words.values())

    def _add_row(self, parent: int, members: list[int]) -> int:
        if len(members) == 1 and self.parents[members[0]] == parent:
            self._shown += members
            return members[0]
        names = [self.names[node] for node in members]
        group = self._add_group(parent, fold_numbers(names), members)
        self._member_names[group.node] = names
        group.folded = max(Counter(self.parents[node] for node in members).values())
        return group.node


class ByClass(_Grouped):
    """Each class of module is an outermost row, longest first. Other scopes have none."""

    def __init__(self, source: Snapshot) -> None:
        super().__init__(source)
        self.columns = [column for column in source.columns if column != _CLASS]  # It is the name.
        # By class, each of its nodes and the nearest one around that, or else ROOT.
        classes: dict[str, dict[int, int]] = defaultdict(dict)
        innermost: dict[int, dict[str, int]] = {ROOT: {}}
        for node, scope in source.scopes.items():
            around = innermost[node] = innermost[self.parents[node]]
            if (name := scope[_CLASS]) is not None:
                classes[name][node] = around.get(name, ROOT)
                innermost[node] = around | {name: node}
        if not classes:
            raise ValueError(
                "no scope has a class to group by: record with --modules or label_modules"
            )
        for name, enclosing in classes.items():
            group = self._add_group(ROOT, name, list(enclosing))
            for column in COLUMNS:
                if column.includes_children and group[column]:
                    setattr(group, column.name, self._count_once(column, enclosing))
        self._shown.sort(key=lambda node: -self.scopes[node].total_ns)

    def _count_once(self, column: Column, enclosing: dict[int, int]) -> int:
        inside: Counter[int] = Counter()
        for node, around in reversed(enclosing.items()):
            # A scope that is still open has less than those that have ended inside it.
            inside[around] += max(self.scopes[node][column] or 0, inside[node])
        return inside[ROOT]


GROUPS: dict[str, Callable[[Snapshot], Snapshot]] = {"class": ByClass, "layer": ByLayer}
