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
        pending = [self]  # No recursion, since flat code can nest values to any depth.
        while pending:
            root = pending.pop().root
            if root.pinned is None:
                root.pinned = reason
                pending += root.parts

    def join(self, other: "Value") -> "Value":
        pending = [(self, other)]
        inherited: list[tuple[Value, str]] = []
        while pending:
            kept, gone = (value.root for value in pending.pop())
            if kept is gone:
                continue
            if kept.kind is None:
                kept, gone = gone, kept
            is_alike = (kept.kind, len(kept.parts)) == (gone.kind, len(gone.parts))
            if gone.kind is not None and not is_alike:
                pin_all((kept, gone), "it shares a variable with a value of another type")
                continue
            gone._parent = kept
            kept.optional |= gone.optional
            pending += reversed(list(zip(kept.parts, gone.parts, strict=False)))
            if gone.pinned is not None:
                inherited.append((kept, gone.pinned))
        # Contents come first, so that they keep reasons of their own.
        for value, reason in reversed(inherited):
            value.pin(reason)
        return self.root


def join_all(values: Iterable[Value]) -> Value:
    joined = Value()
    for value in values:
        joined = joined.join(value)
    return joined


def pin_all(values: Iterable[Value], reason: str) -> None:
    for value in values:
        value.pin(reason)
