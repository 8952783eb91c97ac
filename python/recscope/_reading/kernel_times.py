"""Corrects a device's busy time by the kernels' own times, which `--gpu` records."""

from collections.abc import Sequence
from typing import NamedTuple

from recscope._reading.phases import Phase

# A kernel's path shows only these phases. The kernels of all others count as FORWARD.
_TOLD_BY_SCOPES = (Phase.DATA, Phase.BACKWARD, Phase.OPTIMIZER)


class KernelTimes(NamedTuple):
    """How many kernels a process ran, and their time by phase, without NCCL's."""

    number: int
    phases: Sequence[int]

    @property
    def mean_ns(self) -> float:
        return sum(self.phases) / self.number

    def shares_of_work(self, busy_ns: Sequence[float]) -> list[float]:
        """Return the share of each phase's `busy_ns` in which kernels ran.

        A share can be below 1, because a probe of the device's queue also finds it busy while a
        kernel is still being launched.
        """
        owners = {x: x if x in _TOLD_BY_SCOPES else Phase.FORWARD for x in Phase}
        del owners[Phase.COMMUNICATION]
        busy = dict.fromkeys(owners.values(), 0.0)
        for phase, owner in owners.items():
            busy[owner] += busy_ns[phase]
        lacks = {owner: max(ns - self.phases[owner], 0) for owner, ns in busy.items()}
        # Kernel time that exceeds its phase's busy time has run in another phase, as a gradient
        # scaler's does. It explains a part of what the other phases lack.
        spare_ns = sum(max(self.phases[owner] - ns, 0) for owner, ns in busy.items())
        unexplained = max(1 - spare_ns / max(sum(lacks.values()), 1), 0)
        shares = {x: 1 - unexplained * lacks[x] / max(ns, 1) for x, ns in busy.items()}
        return [shares[owners[x]] if x in owners else 1 for x in Phase]
