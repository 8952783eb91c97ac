"""What a Run returns."""

from typing import NamedTuple


class PathStats(NamedTuple):
    """One path over the whole run. A figure that was not measured is None."""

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
    rerun_ns: int | None = None
    gpu_backward_ns: int | None = None
    allocated_bytes: int | None = None
    live_bytes: int | None = None
    peak_bytes: int | None = None
    module_class: str | None = None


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
    samples: int | None = None
    tokens: int | None = None
    device_idle_ns: int | None = None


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


class Line(NamedTuple):
    """The sampled time of one line in one phase. Outside the steps, `phase` is the stage, such as
    "startup", instead of "other"."""

    location: str
    function: str
    phase: str
    ns: int


class Layer(NamedTuple):
    """The calls of a module in a mean step, with those of the modules inside it."""

    path: tuple[str, ...]
    module_class: str
    forward_ns: int
    backward_ns: int
    flops: int | None


class Operator(NamedTuple):
    """The calls in a mean step of an operator or an autograd node, without the rows inside it."""

    name: str
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[str, ...]
    calls: float
    ns: int
    flops: int | None
    location: str | None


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
