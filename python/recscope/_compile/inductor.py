"""Decides where labels go in Inductor's schedule.

A label touches no tensor, so Inductor's passes move work past it freely. By
default they may: the kernels come out as they would with no labels, and the labels
are then placed among them. A fenced label stops every pass instead.

The labels cut a graph into segments, numbered from zero.
"""

import bisect
import contextlib
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._inductor import ir
from torch._inductor.virtualized import V
from torch.utils._pytree import tree_leaves

from recscope._labels.tracing import BEGIN_SLOT, END_SLOT, LABEL_OPS
from recscope._torch.internals import effect_of, is_profiling

_SEGMENT = "recscope_segment"


def _is_fence(node: torch.fx.Node) -> bool:
    op, args = effect_of(node)
    return (op is BEGIN_SLOT or op is END_SLOT) and bool(args[1])


def _is_label(node: Any) -> bool:
    return getattr(node, "op_overload", None) in LABEL_OPS


def label_graph(original: Callable[..., Any], *args: Any) -> Any:
    """Open Inductor's own label around a graph only for torch.profiler, as later releases do.

    That label would cut in two the row of any scope that spans a graph break.
    """
    return original(*args) if is_profiling() else contextlib.nullcontext()


def is_mutation_op(original: Callable[..., bool], node: torch.fx.Node) -> bool:
    return _is_fence(node) or original(node)


def has_side_effects(original: Callable[..., bool], kernel: Any) -> bool:
    # The partitioner copies labels into the backward graph, where they would do nothing.
    return not V.graph.is_backward if _is_label(kernel) else original(kernel)


def emit_call(original: Callable[..., None], scheduler: Any, node: Any) -> None:
    # Inductor holds CPU loops back until it emits a call on some device. A label has no device, so
    # it would be emitted ahead of those loops, together with the release of their inputs.
    if _is_label(node.node):
        scheduler.flush()
    original(scheduler, node)


def _note_segments(graph: torch.fx.Graph) -> None:
    segment = 0
    for node in graph.nodes:
        segment += effect_of(node)[0] in LABEL_OPS
        if segment:
            node.meta.setdefault(_SEGMENT, segment)


def reorder_for_locality(original: Callable[..., None], graph: torch.fx.Graph) -> None:
    _note_segments(graph)  # The nodes are still in the order of the source here.
    original(graph)
    if any(_SEGMENT in node.meta for node in graph.nodes):
        for node in graph.nodes:
            node.meta.setdefault(_SEGMENT, 0)


def lower(original: Callable[..., Any], lowering: Any, node: torch.fx.Node) -> Any:
    if _is_fence(node) and not lowering.is_backward:
        # Pointwise work is otherwise put off until something needs its result.
        for value in tree_leaves(list(lowering.env.values())):
            if isinstance(value, ir.TensorBox):
                value.realize()
        lowering.recscope_fences = [*_fences(lowering), len(lowering.operations)]
    return original(lowering, node)


def _fences(lowering: Any) -> list[int]:
    """Return how many operations had been lowered at each fence."""
    fences: list[int] = vars(lowering).get("recscope_fences", [])
    return fences


def _fenced_segment(node: Any) -> int:
    lowering: Any = V.graph
    if "recscope_segments" not in vars(lowering):
        lowering.recscope_segments = {
            operation.get_operation_name(): bisect.bisect_right(_fences(lowering), index)
            for index, operation in enumerate(lowering.operations)
        }
    return int(max(lowering.recscope_segments.get(n.get_name(), 0) for n in node.get_nodes()))


def can_fuse(
    original: Callable[..., bool], scheduler: Any, a: Any, b: Any, *args: Any, **kwargs: Any
) -> bool:
    if _fences(V.graph) and _fenced_segment(a) != _fenced_segment(b):
        return False
    return original(scheduler, a, b, *args, **kwargs)


def finish_schedule(original: Callable[..., None], scheduler: Any) -> None:
    labels = [node for node in scheduler.nodes if _is_label(node.node)]
    if labels and _fences(V.graph):
        scheduler.nodes.sort(key=lambda node: (_fenced_segment(node), not _is_label(node.node)))
    elif labels:
        labels.sort(key=lambda label: label.min_order)
        lowering: Any = V.graph
        _note_segments(lowering.module.graph)
        work = [node for node in scheduler.nodes if not _is_label(node.node)]
        scheduler.nodes = _interleave(labels, kernels_of(work))
    original(scheduler)


def is_cpu_loop(node: Any) -> bool:
    device = node.get_device()
    is_loop = not node.is_extern() and not node.is_template()
    return is_loop and device is not None and device.type == "cpu"


def kernels_of(work: Iterable[Any]) -> list[list[Any]]:
    """Group the nodes as they will run: on the CPU, adjacent loops become one function."""
    kernels = []
    for is_one_function, group in itertools.groupby(work, is_cpu_loop):
        nodes = list(group)
        kernels += [nodes] if is_one_function else [[node] for node in nodes]
    return kernels


def _segment_of(kernel: list[Any]) -> int:
    """Return the last segment that has work in the kernel."""
    origins = (o for node in kernel for part in node.get_nodes() for o in part.node.get_origins())
    return int(max((origin.meta.get(_SEGMENT, 0) for origin in origins), default=0))


def _interleave(labels: list[Any], kernels: list[list[Any]]) -> list[Any]:
    """Merge the labels into the kernels, putting each kernel in its own segment if the order
    allows.

    In a conflict, library calls such as matrix products win, because they take most of the time.
    """
    segments = [_segment_of(kernel) for kernel in kernels]
    calls = [index for index, kernel in enumerate(kernels) if kernel[0].is_extern()]
    anchors = _longest_ordered(calls, segments)
    schedule, placed = [], 0
    for index, kernel in enumerate(kernels):
        following = bisect.bisect_left(anchors, index)
        limit = segments[anchors[following]] if following < len(anchors) else len(labels)
        segment = max(placed, min(segments[index], limit))
        schedule += labels[placed:segment] + kernel
        placed = segment
    return schedule + labels[placed:]


def _longest_ordered(indices: Iterable[int], values: list[int]) -> list[int]:
    """Return as many of `indices` as possible such that their values never fall."""
    ends: list[int] = []  # ends[n] is the best last index for a run of n + 1.
    before: dict[int, int] = {}
    for index in indices:
        length = bisect.bisect_right(ends, values[index], key=values.__getitem__)
        if length:
            before[index] = ends[length - 1]
        ends[length : length + 1] = [index]
    run = ends[-1:]
    while run and run[-1] in before:
        run.append(before[run[-1]])
    return run[::-1]
