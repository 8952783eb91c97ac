"""What a Run returns."""

from typing import Any, NamedTuple

from recscope._reading.columns import COLUMNS


class _Items(NamedTuple):
    """Programs may rely on this tuple's length, so later columns are only attributes."""

    path: tuple[str, ...]
    count: int  # type: ignore[assignment]
    total_ns: int
    self_ns: int
    min_ns: int | None
    max_ns: int | None
    p50_ns: int | None
    p90_ns: int | None
    p99_ns: int | None
    backward_ns: int | None
    gpu_ns: int | None = None


_ATTRIBUTES = [column.name for column in COLUMNS if column.name not in _Items._fields]


class PathStats(_Items):
    """One path over the whole run. A figure that was not measured is None."""

    __module__ = "recscope"

    def __new__(cls, *items: Any, **figures: Any) -> "PathStats":
        attributes = {name: figures.pop(name) for name in _ATTRIBUTES if name in figures}
        row = super().__new__(cls, *items, **figures)
        vars(row).update(attributes)
        return row

    def __getattr__(self, name: str) -> Any:
        if name not in _ATTRIBUTES:
            raise AttributeError(f"'PathStats' object has no attribute {name!r}")
        return None

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*self._fields, *_ATTRIBUTES)}

    def _replace(self, /, **changes: Any) -> "PathStats":
        attributes = {name: changes.pop(name, getattr(self, name)) for name in _ATTRIBUTES}
        return type(self)(*super()._replace(**changes), **attributes)

    __replace__ = _replace


class RecordedEvent(NamedTuple):
    """One scope. Times are nanoseconds since 1970, and `end_ns` is None while it is open."""

    name: str
    path: tuple[str, ...]
    args: str | None
    start_ns: int
    end_ns: int | None
    pid: int
    tid: int
    rank: int | None


class Step(NamedTuple):
    """One step. Its `phases` add up to its duration, and its start is in nanoseconds since 1970."""

    index: int  # type: ignore[assignment]
    rank: int | None
    start_ns: int
    duration_ns: int
    phases: dict[str, int]
    device_phases: dict[str, int] | None
    rss_bytes: int | None


class Window(NamedTuple):
    """Consecutive steps. `duration_ns` and `phases` are sums over them."""

    rank: int | None
    first_step: int
    steps: int
    start_ns: int
    duration_ns: int
    max_step_ns: int
    phases: dict[str, int]
    rss_bytes: int | None


class Finding(NamedTuple):
    """One thing that is wrong with a job. What does not apply or was not measured is None."""

    kind: str
    text: str
    advice: str
    cost_ns: int | None = None
    phase: str | None = None
    path: tuple[str, ...] | None = None
    location: str | None = None
    rank: int | None = None
    step: int | None = None
