"""The phases of a step."""

import enum
from collections.abc import Sequence


class Phase(enum.IntEnum):
    """As in recording/format/series.h."""

    DATA = 0
    FORWARD = 1
    BACKWARD = 2
    OPTIMIZER = 3
    COMMUNICATION = 4
    CHECKPOINT = 5
    EVALUATION = 6
    COMPILE = 7
    GC = 8
    OTHER = 9
    EVALUATION_DATA = 10

    @property
    def shown(self) -> str:
        return PHASES[Phase.EVALUATION if self is Phase.EVALUATION_DATA else self]


PHASES = [phase.name.lower() for phase in Phase if phase is not Phase.EVALUATION_DATA]


def by_name(times: Sequence[float]) -> dict[str, int]:
    named = dict(zip(PHASES, map(round, times), strict=False))
    named["evaluation"] += round(times[Phase.EVALUATION_DATA])
    return named
