"""Builds a mean step from close-ups.

Observing a step slows it down. So the time of each phase comes from ordinary steps, and close-ups
only say how to divide it among layers and operators.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from recscope._analysis.close_ups.flops import flops_of
from recscope._analysis.steps.totals import (
    FORWARD_AND_BACKWARD,
    PASSES,
    idle_in,
    steps_in,
    time_in,
    total_of,
)
from recscope._reading.close_ups import (
    CloseUp,
    OperatorRow,
    Tensor,
    Transfer,
    arguments_of,
    tensors_in,
    whole_steps,
)
from recscope._reading.phases import Phase
from recscope._reading.steps import Frame, Group

_SHOWN = (*PASSES, Phase.DATA, Phase.OTHER, Phase.COMMUNICATION)
_RECURRENT = ("aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::rnn_relu")
# A close-up that is slower than expected by more than this factor was held up.
_MOST_DELAY = 1.15
LEAST_REPEATS = 24  # A line that calls an operator this often is in a loop.
SLICING = {f"aten::{name}" for name in ("select", "slice", "narrow", "index", "index_select")}

# The rates of a slow core, from which a call's real work is estimated.
_FLOPS_IN_A_NS, _ELEMENTS_IN_A_NS = 20, 4
# The most that counts as overhead for a call: in the dispatcher, and in the Python before it.
_LONGEST_DISPATCH_NS, _LONGEST_LEAD_NS = 25_000, 50_000
_LONGEST_LAUNCH_NS = 100_000  # A longer call has waited, as for room in the device's queue.


@dataclass(eq=False)
class Call:
    """One row of a close-up, scaled to a mean step: the calls of one operator with the same
    arguments from one line."""

    name: str
    arguments: Sequence[Any]
    phase: Phase
    frame: Frame | None
    path: tuple[str, ...]
    # The call that it ran inside. For an autograd node, the forward call that made the node.
    parent: "Call | None"
    is_node: bool
    is_rerun: bool
    # How often its line calls this operator, with any shapes, in one call of the model.
    repeats: float
    calls: float
    ns: float  # On a device, the time of its work there. Otherwise the same as host_ns.
    host_ns: float
    lead_ns: float
    flops: float | None
    is_on_device: bool
    transfer: Transfer
    # For a call that waits for the device, the share of the device's idle time that follows it.
    idle_share: float

    @cached_property
    def tensors(self) -> list[Tensor]:
        return list(tensors_in(self.arguments))

    @property
    def ancestors(self) -> Iterable["Call"]:
        """The call itself, and then each parent in turn."""
        each: Call | None = self
        while each is not None:
            yield each
            each = each.parent

    @cached_property
    def work_ns(self) -> float:
        """The part of its time that grows with the size of its tensors."""
        return self.ns if self.is_on_device else self.host_work_ns

    @cached_property
    def host_work_ns(self) -> float:
        """The part of its time on the host that is not overhead. For a call on a device's tensors,
        that is only what exceeds a launch."""
        if self.is_on_device and not self.is_cpu_only:
            return max(self.host_ns - self.calls * _LONGEST_LAUNCH_NS, 0)
        elements = self.calls * sum(each.elements for each in self.tensors)
        estimate = (self.flops or 0) / _FLOPS_IN_A_NS + elements / _ELEMENTS_IN_A_NS
        return min(self.host_ns, max(estimate, self.host_ns - self.calls * _LONGEST_DISPATCH_NS))

    @property
    def is_cpu_only(self) -> bool:
        """Whether it computes on CPU tensors alone, and does not move them to a device."""
        is_moving = self.name == "aten::to" or bool(self.transfer)
        return {each.device for each in self.tensors} == {"cpu"} and not is_moving

    @property
    def overhead_ns(self) -> float:
        """The host's time to reach and dispatch it, which is the same for tensors of any size."""
        return self.host_ns - self.host_work_ns + min(self.lead_ns, self.calls * _LONGEST_LEAD_NS)


@dataclass
class LayerSum:
    module_class: str
    frame: Frame | None  # Where it is called.
    is_called: bool = False  # Whether it is called outside of evaluation.
    forward_ns: float = 0
    backward_ns: float = 0
    flops: float | None = None


def _flops_by_row(close_up: CloseUp) -> tuple[list[int | None], list[int]]:
    """Return each row's FLOPs for one call, and the index of the row that its time belongs to.

    A product that calls other operators takes their time, so that no FLOP counts twice. Under
    autocast or a tensor subclass, a product calls itself again with the arguments that are really
    computed, so there the inner call counts.
    """
    rows = close_up.operators
    flops = [flops_of(row.name, arguments_of(row.arguments)) for row in rows]
    owners = list(range(len(rows)))
    for i, row in enumerate(rows):
        if row.parent and not row.is_node:
            owner = owners[row.parent - 1]
            if flops[owner] is not None and rows[owner].name == row.name:
                flops[owner] = None
            elif flops[owner] is not None:
                flops[i], owners[i] = None, owner
    return flops, owners


def _launching_ns(row: OperatorRow) -> float:
    is_launch = any(each.device != "cpu" for each in tensors_in(arguments_of(row.arguments)))
    return (
        min(row.self_ns, row.calls * _LONGEST_DISPATCH_NS) if is_launch and not row.transfer else 0
    )


class MeanStep:
    """The layers and operators of a mean step of `groups`. Without any groups, it is the longest
    close-up, unscaled."""

    def __init__(self, close_ups: Sequence[CloseUp], groups: Sequence[Group]) -> None:
        self.steps = steps_in(groups)
        self.is_on_device = any(each.is_timed_on_device for each in close_ups)
        steps = max(self.steps, 1)
        self._host = {x: sum(group.host_phases[x] for group in groups) / steps for x in Phase}
        self.idle = {x: idle_in(groups, [x]) / steps for x in Phase}
        self.phases = self._host
        self.work = self._host  # By phase, the time to divide among the rows.
        if self.is_on_device:
            self.phases = {x: time_in(groups, [x]) / steps for x in Phase}
            self.work = {x: ns - self.idle[x] for x, ns in self.phases.items()}
            close_ups = [each for each in close_ups if each.is_timed_on_device]
        self._elements = total_of(groups, "input_elements") / max(self.steps, 1)
        self._rows = total_of(groups, "samples") / max(total_of(groups, "calls"), 1)
        self.close_ups = self._choose(close_ups)
        self.calls: list[Call] = []
        self.layers: dict[tuple[str, ...], LayerSum] = {}
        for close_up in self.close_ups:
            self._add(close_up, 1 / len(self.close_ups))

    @property
    def is_whole(self) -> bool:
        """Whether its close-ups cover whole steps, and not only a part of one."""
        return self.steps > 0 and any(each.is_whole for each in self.close_ups)

    @cached_property
    def ns(self) -> float:
        own_ns = sum(sum(each.phases) for each in self.close_ups)
        return max(sum(self.phases.values()) if self.steps else own_ns, 1)

    @cached_property
    def flops(self) -> float:
        return sum(call.flops or 0 for call in self.calls)

    @cached_property
    def samples_per_row(self) -> float:
        """The samples for each row of the model's input, whose first dimension the job counts.

        It is 1, unless the first recurrent or attention layer shows that the input has time as its
        first dimension.
        """
        for call in self.calls:
            shapes = [each.shape for each in call.tensors[:2]]
            ranks = list(map(len, shapes))
            if call.name in _RECURRENT and ranks == [3, 3]:
                batch = shapes[1][1]  # The hidden state is (layers, batch, features).
                length = math.prod(shapes[0][:2]) // max(batch, 1)
            elif call.name == "aten::mkldnn_rnn_layer" and ranks[:1] == [3]:
                length, batch = shapes[0][:2]
            elif call.name == "aten::scaled_dot_product_attention" and ranks[:1] == [4]:
                length, batch = shapes[0][2], shapes[0][0]
            else:
                continue
            # The mean number of rows is a little off where some batches are short.
            is_time_first = abs(length - self._rows) < min(abs(batch - self._rows), length / 6)
            return batch / length if is_time_first else 1
        return 1

    def _size_of(self, close_up: CloseUp) -> float:
        """Return the input of a mean step as a multiple of the close-up's."""
        known = close_up.is_whole and close_up.input_elements and self._elements
        return self._elements / close_up.input_elements if known else 1

    def _choose(self, close_ups: Sequence[CloseUp]) -> list[CloseUp]:
        """Return the close-ups that resemble an ordinary step."""
        if not (whole := whole_steps(close_ups)):
            ranked = sorted(close_ups, key=lambda x: (x.work_in(PASSES), sum(x.phases)))
            return ranked[-1:]
        # Leave out inputs of unusual size, such as a prompt or a last short batch.
        near = [each for each in whole if 0.5 <= self._size_of(each) <= 2] or whole
        # Leave out close-ups that were held up, or their delay would show in every step.
        times = [each.work_in(PASSES) * self._size_of(each) for each in near]
        most_ns = _MOST_DELAY * max(min(times), sum(self.work[phase] for phase in PASSES))
        return [each for each, ns in zip(near, times, strict=True) if ns <= most_ns]

    def _scales(self, close_up: CloseUp) -> dict[Phase, float]:
        """Return, by phase, the factor from the close-up's host times to those of a mean step."""
        scales = dict.fromkeys(_SHOWN, 1.0)
        for phase in (x for x in _SHOWN if self.steps and close_up.phases[x]):
            ratio = self._host[phase] / close_up.phases[phase]
            scales[phase] = ratio if phase in PASSES and not self.is_on_device else min(ratio, 1)
        return scales

    def _device_times(self, close_up: CloseUp) -> list[float]:
        """Return each row's time on the device in a mean step. A kernel that ends before its
        operator returns is too short to be timed, so the rows that launch kernels share the
        device's remaining time."""
        rows, times = close_up.operators, [0.0] * len(close_up.operators)
        for phase in _SHOWN:
            own = [i for i, row in enumerate(rows) if row.phase == phase]
            timed_ns = max(sum(rows[i].device_ns for i in own), 1)
            ratio = self.work[phase] / timed_ns if self.steps else 1
            most = _MOST_DELAY * self._size_of(close_up) if close_up.is_whole else ratio
            scale = min(ratio, most if phase in PASSES else 1)
            launches = {i: _launching_ns(rows[i]) for i in own if phase in PASSES}
            rest = (ratio - scale) * timed_ns / max(sum(launches.values()), 1)
            for i in own:
                times[i] = scale * rows[i].device_ns + rest * launches.get(i, 0)
        return times

    def _add(self, close_up: CloseUp, weight: float) -> None:
        frames = [None, *(Frame(0, *line) for line in close_up.lines)]
        scales, size = self._scales(close_up), self._size_of(close_up)
        paths: list[tuple[str, ...]] = [()]
        for layer in close_up.layers:
            paths.append((*paths[layer.parent], layer.name))
            sums = self.layers.setdefault(
                paths[-1], LayerSum(layer.module_class, frames[layer.line])
            )
            sums.is_called |= layer.forward_ns > 0
            if not self.is_on_device:
                sums.forward_ns += weight * scales[Phase.FORWARD] * layer.forward_ns
        repeats: Counter[tuple[int, int, str]] = Counter()
        for row in close_up.operators:
            if row.phase != Phase.BACKWARD:
                repeats[row.layer, row.line, row.name] += row.calls
        calls: list[Call] = []
        flops, owners = _flops_by_row(close_up)
        device_times = self._device_times(close_up) if self.is_on_device else None
        idle_ns = max(sum(row.idle_ns for row in close_up.operators), 1)
        for i, row in enumerate(close_up.operators):
            phase = Phase(row.phase)
            scale = weight * scales.get(phase, 0)
            ns = weight * device_times[i] if device_times else scale * row.self_ns
            if owners[i] != i:
                calls.append(calls[owners[i]])
                calls[i].ns += ns
                calls[i].host_ns += scale * row.self_ns
                continue
            # A close-up of part of a step has seen only some of the calls, so they are scaled up.
            count = weight * row.calls if close_up.is_whole else scale * row.calls
            step_flops = (flops[i] or 0) * count * (size if phase in FORWARD_AND_BACKWARD else 1)
            calls.append(
                Call(
                    row.name,
                    arguments_of(row.arguments),
                    phase,
                    frames[row.line],
                    paths[row.layer],
                    calls[row.parent - 1] if row.parent else None,
                    row.is_node,
                    row.is_rerun,
                    repeats[row.layer, row.line, row.name] / max(close_up.calls, 1),
                    count,
                    ns,
                    scale * row.self_ns,
                    scale * row.lead_ns,
                    step_flops or None,
                    self.is_on_device,
                    Transfer(row.transfer & 7),
                    weight * row.idle_ns / idle_ns,
                )
            )
        shown = [call for call in dict.fromkeys(calls) if call.phase in _SHOWN]
        self.calls += shown
        for call in shown:
            for depth in range(len(call.path)):
                sums = self.layers[call.path[: depth + 1]]
                if call.phase is Phase.BACKWARD:
                    sums.backward_ns += call.ns
                elif call.phase is Phase.FORWARD and call.is_on_device:
                    sums.forward_ns += call.ns
                if call.flops:
                    sums.flops = (sums.flops or 0) + call.flops


def by_phase(times: Iterable[tuple[Call, float]]) -> dict[Phase, float]:
    sums: dict[Phase, float] = defaultdict(float)
    for call, ns in times:
        sums[call.phase] += ns
    return sums
