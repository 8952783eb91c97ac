"""Sets of values that must share one type.

TorchScript is statically typed, so a handle can become an object only together with
every variable, parameter and attribute that it reaches, and with all else that
reaches those. Each flow therefore joins two sets into one. A set is pinned when
something needs it to keep its type.
"""

from collections.abc import Iterable

TENSOR = "Tensor"
LIST = "List"
DICT = "Dict"
TUPLE = "Tuple"
FUTURE = "Future"


class Value:
    """A member of a set. Read the set's fields from `root`.

    `kind` is one of the names above, a class's qualified name, or None while unknown.
    `parts` are a tuple's items, or the one set of a list's, dict's or future's contents.
    """

    def __init__(
        self,
        kind: str | None = None,
        parts: Iterable["Value"] = (),
        *,
        pinned: str | None = None,
        optional: bool = False,
    ) -> None:
        self._parent = self
        self.kind = kind
        self.parts = list(parts)
        self.optional = optional
        self.pinned: str | None = None
        if pinned is not None:
            self.pin(pinned)

    @property
    def root(self) -> "Value":
        value = self
        while value._parent is not value:
            value._parent = value._parent._parent
            value = value._parent
        return value

    def pin(self, reason: str) -> None:
        """Pin the set and its contents. The first reason stands."""
        root = self.root
        if root.pinned is None:
            root.pinned = reason
            for part in root.parts:
                part.pin(reason)

    def join(self, other: "Value") -> "Value":
        kept, gone = self.root, other.root
        if kept is gone:
            return kept
        if kept.kind is None:
            kept, gone = gone, kept
        if gone.kind is not None and (kept.kind, len(kept.parts)) != (gone.kind, len(gone.parts)):
            for value in (kept, gone):
                value.pin("it shares a variable with a value of another type")
            return kept
        gone._parent = kept
        kept.optional |= gone.optional
        for ours, theirs in zip(kept.parts, gone.parts, strict=False):
            ours.join(theirs)
        if gone.pinned is not None:
            kept.pin(gone.pinned)
        return kept


def join_all(values: Iterable[Value]) -> Value:
    joined = Value()
    for value in values:
        joined = joined.join(value)
    return joined


def pin_all(values: Iterable[Value], reason: str) -> None:
    for value in values:
        value.pin(reason)
