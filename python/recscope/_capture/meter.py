"""Gives a logger the figures of the steps that have ended since it last asked."""

import os
import threading
from collections.abc import Mapping
from typing import NamedTuple

from recscope import _C

_PREFIX = "recscope/"


class _Totals(NamedTuple):
    """See StepTotals in observers/steps/steps.h."""

    steps: int = 0
    phases: Mapping[str, int] = {}
    device_steps: int = 0
    device_phases: Mapping[str, int] = {}
    longest_ns: int = 0
    rss_bytes: int = 0
    probed_steps: int = 0
    device_idle_ns: int = 0


def _means(now: Mapping[str, int], before: Mapping[str, int], steps: int) -> dict[str, float]:
    means = {phase: (ns - before.get(phase, 0)) / steps / 1e6 for phase, ns in now.items()}
    return {"step": sum(means.values()), **means}


def _between(before: _Totals, now: _Totals) -> dict[str, float]:
    figures: dict[str, float] = {"steps": now.steps - before.steps}
    means = _means(now.phases, before.phases, now.steps - before.steps)
    figures |= {f"{name}_ms": ms for name, ms in means.items()}
    figures["max_step_ms"] = now.longest_ns / 1e6
    if timed := now.device_steps - before.device_steps:
        means = _means(now.device_phases, before.device_phases, timed)
        figures |= {f"device_{name}_ms": ms for name, ms in means.items()}
    if probed := now.probed_steps - before.probed_steps:
        figures["device_idle_ms"] = (now.device_idle_ns - before.device_idle_ns) / probed / 1e6
    if now.rss_bytes:
        figures["rss_bytes"] = now.rss_bytes
    return figures


class Meter:
    """Reads the figures of new steps. Each meter remembers how far it has read, so that two loggers
    both see every step."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.RLock()  # The lock is reentrant, since a signal handler may log too.
        self._last: _Totals | None = None
        self._before = _Totals()
        self._before = self._now()

    def read(self) -> dict[str, float]:
        figures = {"steps": 0.0}
        if os.getpid() == self._pid:
            with self._lock:
                now = self._now()
                if now.steps > self._before.steps:
                    figures, self._before = _between(self._before, now), now
        return {_PREFIX + name: float(value) for name, value in figures.items()}

    def stop(self) -> None:
        """Call it before the recording stops, to keep the steps that have not been read."""
        self._last = self._now()

    def _now(self) -> _Totals:
        if self._last is not None:
            return self._last
        row = _C.step_totals(self._before.steps)
        return self._before if row is None else _Totals._make(row)
