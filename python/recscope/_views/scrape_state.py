"""What a server remembers between scrapes, to keep its series few and its counters rising."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

from recscope._reading.formatting import elide
from recscope._reading.snapshot import Snapshot

_Key = TypeVar("_Key", bound=Hashable)
_LONGEST_LABEL = 200


class LabelValues(Generic[_Key]):
    """A bounded set of values for one label. Prometheus stores every value that it has seen, so a
    value is never replaced by another."""

    def __init__(self, size: int, name: Callable[[_Key], str]) -> None:
        self._size = size
        self._name = name
        self.labels: dict[_Key, str] = {}

    def admit(self, keys: Iterable[_Key]) -> int:
        """Give each key a label of its own, and return how many keys found no room."""
        new = [key for key in dict.fromkeys(keys) if key not in self.labels]
        room = self._size - len(self.labels)
        for key in new[:room]:
            self.labels[key] = self._unique(self._name(key))
        return len(new[room:])

    def _unique(self, name: str) -> str:
        # To Prometheus, an empty label is no label.
        label = name = elide(name, _LONGEST_LABEL) or '""'
        taken, number = set(self.labels.values()), 1
        while label in taken:
            number += 1
            label = f"{name} #{number}"
        return label


class HighWater:
    """The highest value of each counter in one run.

    A sum can fall, as when a file is unreadable for a moment. Prometheus would take that for a
    restart from 0, and show all the run's time again as a spike.
    """

    def __init__(self) -> None:
        self._attempt = 0
        self._processes: set[tuple[str, int, int]] = set()
        self._highest: dict[Hashable, float] = {}

    def follow(self, snapshot: Snapshot) -> None:
        """Forget the counters if the snapshot is of another run, or of another attempt."""
        processes = {(each.host, each.pid, each.first_ns) for each in snapshot.processes}
        attempt = max(each.attempt for each in snapshot.processes)
        if attempt != self._attempt or processes.isdisjoint(self._processes):
            self._highest.clear()
        self._attempt, self._processes = attempt, processes

    def hold(self, series: Hashable, value: float) -> float:
        self._highest[series] = max(value, self._highest.get(series, value))
        return self._highest[series]
