"""Snapshots whose rows stand for several paths each: repeated layers, or a class of module."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from recscope._reading.columns import COLUMNS, Column, Scope
from recscope._reading.snapshot import ROOT, Snapshot

# A number that a letter follows is part of a word: conv1d and conv2d are not layers of a stack.
_NUMBER = re.compile(r"(?<![0-9])([0-9]+)(?![0-9A-Za-z])")
_CLASS = next(column for column in COLUMNS if column.name == "module_class")


def fold_numbers(names: Iterable[str]) -> str:
    """Return one name for several that differ only in their numbers, such as `layers.*`."""
    pieces = zip(*map(_NUMBER.split, names), strict=True)
    return "".join(same[0] if len(set(same)) == 1 else "*" for same in pieces)


def words_of(name: str) -> tuple[str, ...]:
    """Return the parts of a name between its numbers, which such names have in common."""
    return tuple(_NUMBER.split(name)[::2])


class _Group(NamedTuple):
    """Paths that are shown as one row."""

    parent: int
    name: str
    members: list[int]
    folded: int = 1


class _Scopes(dict[int, Scope]):
    """The figures by node. A group can be looked up, but iteration yields only the paths, so that
    no time is counted twice."""

    def __init__(self, paths: dict[int, Scope], groups: dict[int, Scope]) -> None:
        super().__init__(paths)
        self._groups = groups

    def __missing__(self, node: int) -> Scope:
        return self._groups[node]


class _Grouped(Snapshot):
    """A snapshot with a further node for each group, numbered on from the last path's.

    `select` chooses among the `shown` nodes. The paths keep their nodes and figures, so events and
    findings still name the one layer that they are about.
    """

    def __init__(self, source: Snapshot, groups: Sequence[_Group]) -> None:
        super().__init__(source.reader.with_groups([group.members for group in groups]))
        self.groups = dict(enumerate(groups, len(self.names)))
        self.shown: list[int] = []
        self.parents += [group.parent for group in groups]
        self.names += [group.name for group in groups]
        rows = zip(self.groups.items(), self.reader.group_stats(), strict=True)
        sums = {node: Scope(node, figures, group.folded) for (node, group), figures in rows}
        self.scopes = _Scopes(source.scopes, sums)

    def _rows(self) -> Iterable[int]:
        return self.shown


class _ByLayer(_Grouped):
    """Siblings whose names differ only in their numbers are one row, as are their children."""

    def __init__(self, source: Snapshot) -> None:
        children = defaultdict(list)
        for node in source.scopes:
            if node != ROOT:
                children[source.parents[node]].append(node)

        def children_alike(parents: Iterable[int]) -> list[list[int]]:
            by_words = defaultdict(list)
            for child in (child for node in parents for child in children[node]):
                by_words[words_of(source.names[child])].append(child)
            return list(by_words.values())

        groups: list[_Group] = []
        shown: list[int] = []
        # A tree can be thousands deep, which rules out recursion.
        pending = [(ROOT, members) for members in children_alike([ROOT])[::-1]]
        while pending:
            parent, members = pending.pop()
            if len(members) == 1 and source.parents[members[0]] == parent:
                shown += members
            else:
                shown.append(len(source.names) + len(groups))
                name = fold_numbers(source.names[node] for node in members)
                folded = max(Counter(source.parents[node] for node in members).values())
                groups.append(_Group(parent, name, members, folded))
            pending += [(shown[-1], alike) for alike in children_alike(members)[::-1]]
        super().__init__(source, groups)
        self.shown = [*shown, ROOT] if ROOT in source.scopes else shown

    def _names_of(self, node: int) -> Iterable[str]:
        members = self.groups[node].members if node in self.groups else []
        return [self.names[each] for each in (node, *members)]


class _ByClass(_Grouped):
    """Each class of module is an outermost row, longest first. Other scopes have no row."""

    def __init__(self, source: Snapshot) -> None:
        # For each class, this maps its nodes to their nearest ancestors of that class, or to ROOT.
        classes: dict[str, dict[int, int]] = defaultdict(dict)
        innermost: dict[int, dict[str, int]] = {ROOT: {}}
        for node, scope in source.scopes.items():
            around = innermost[node] = innermost[source.parents[node]]
            if (name := scope[_CLASS]) is not None:
                classes[name][node] = around.get(name, ROOT)
                innermost[node] = around | {name: node}
        if not classes:
            raise ValueError(
                "no scope has a class to group by: record with --modules or label_modules"
            )
        groups = [_Group(ROOT, name, list(nodes)) for name, nodes in classes.items()]
        super().__init__(source, groups)
        # The class is already the row's name, so it needs no column.
        self.columns = [column for column in source.columns if column != _CLASS]
        for node, group in self.groups.items():
            scope = self.scopes[node]
            for column in COLUMNS:
                if column.includes_children and scope[column]:
                    setattr(scope, column.name, self._count_once(column, classes[group.name]))
        self.shown = sorted(self.groups, key=lambda node: -self.scopes[node].total_ns)

    def _count_once(self, column: Column, enclosing: dict[int, int]) -> int:
        """Add up a column without counting twice a module that is inside another of its class."""
        inside: Counter[int] = Counter()
        for node, around in reversed(enclosing.items()):
            # A scope that is still open may have a smaller figure than those that have ended inside
            # it.
            inside[around] += max(self.scopes[node][column] or 0, inside[node])
        return inside[ROOT]


GROUPS: dict[str, Callable[[Snapshot], Snapshot]] = {"class": _ByClass, "layer": _ByLayer}
