"""Has each kernel of Inductor's backward schedule say which scope of the forward pass caused it.

In the forward pass, the recorder notes its scope at each label of the graph: a label point.
The backward code calls `_backward_of(label_point)` between its kernels. So the code holds no names,
and the kernels and their order are those of a graph with no labels.
"""

import bisect
import hashlib
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch._inductor.virtualized import V

from recscope._compile.inductor import is_cpu_loop, kernels_of
from recscope._labels.tracing import BACKWARD_OF, BEGIN_SLOT, END_SLOT

_KEY = "recscope_place"
_IS_SUM = "recscope_is_sum"
_START = -1


class _Place(NamedTuple):
    """Which scopes are open at some point of the forward graph."""

    # A scope that began before a graph break may end in this graph. This holds the number of such
    # ends so far, and the label point of the last one.
    outside: tuple[int, int] = (0, _START)
    # The label points at which the open scopes began, outermost first.
    inside: tuple[int, ...] = ()

    def after(self, label: torch.fx.Node) -> "_Place":
        slot: Any = label.args[0]
        begin, end = 2 * slot, 2 * slot + 1  # As in ops/graph_ops.cpp.
        if label.target is BEGIN_SLOT:
            return self._replace(inside=(*self.inside, begin))
        if begin in self.inside:
            return self._replace(inside=tuple(each for each in self.inside if each != begin))
        return self._replace(outside=(self.outside[0] + 1, end))


def _is_backward(node: torch.fx.Node) -> bool:
    return bool(node.meta.get("partitioner_tag") == "is_backward")


def _place_of(node: torch.fx.Node) -> _Place | None:
    place = node.meta.get("custom", {}).get(_KEY)
    return None if place is None else _Place(*place)


def _is_sum(node: torch.fx.Node) -> bool:
    return bool(node.meta.get("custom", {}).get(_IS_SUM))


def _is_product(node: torch.fx.Node) -> bool:
    while getattr(node.target, "is_view", False):
        node = node.all_input_nodes[0]
    return node.target is torch.ops.aten.mm.default


def _place_of_sum(node: torch.fx.Node) -> _Place:
    """Return the place of a sum of gradients, which has no autograd node of its own.

    Inductor merges the sum with its last term that is a matrix product, and the result keeps the
    sum's metadata. So the sum takes that term's place.
    """
    terms = [(_is_product(x), x, place) for x in node.all_input_nodes if (place := _place_of(x))]
    return max(terms)[2] if terms else _Place()


def _note_places(joint: torch.fx.Graph) -> bool:
    """Note each node's place in its metadata. Return whether the graph has labels."""
    nodes = [node for node in joint.nodes if node.op == "call_function"]
    is_label = {n for n in nodes if n.target in (BEGIN_SLOT, END_SLOT) and not _is_backward(n)}
    if not is_label:
        return False
    # A label's `seq_nr` is that of the last autograd node before it, and a backward operator's is
    # that of its node.
    places, numbers = [_Place()], []
    for node in nodes:
        place = places[-1]
        if node in is_label:
            places.append(place.after(node))
            numbers.append(node.meta.get("seq_nr", -1))
            continue
        is_sum = bool(node.meta.get("is_gradient_acc"))
        if is_sum:
            place = _place_of_sum(node)
        elif _is_backward(node):
            if "seq_nr" not in node.meta:
                continue
            place = places[bisect.bisect_left(numbers, node.meta["seq_nr"])]
        # A pass that replaces a node keeps only a few keys of its metadata, and "custom" is one.
        node.meta["custom"] = node.meta.get("custom", {}) | {_KEY: tuple(place), _IS_SUM: is_sum}
    return True


def partition(
    original: Callable[..., Any], gm: torch.fx.GraphModule, *args: Any, **kwargs: Any
) -> Any:
    has_labels = _note_places(gm.graph)
    forward, backward = original(gm, *args, **kwargs)
    if has_labels:
        # The cache is keyed by the graph and not by its metadata, so a digest of the places goes
        # into the graph. This call generates no code.
        places = repr([_place_of(node) for node in backward.graph.nodes]).encode()
        digest = int.from_bytes(hashlib.sha256(places).digest()[:7], "little")
        with backward.graph.inserting_before(backward.graph.output_node()):
            backward.graph.call_function(BACKWARD_OF, (digest, False))
        backward.recompile()
    return forward, backward


def _work_in(kernel: list[Any]) -> Iterator[torch.fx.Node]:
    for part in (part.node for node in kernel for part in node.get_nodes()):
        # The origins of a library call also include what only led up to it.
        call = getattr(part, "fx_node", None)
        for origin in [call] if call is not None and _place_of(call) else part.get_origins():
            # A node with no inputs is a constant, which layers share, so it says nothing of the
            # cause.
            is_work = origin.all_input_nodes and not getattr(origin.target, "is_view", False)
            if is_work and _place_of(origin):
                yield origin


def _cause_of(kernel: list[Any]) -> tuple[int, bool] | None:
    """Return the label point of the innermost scope around all that caused the kernel's work, and
    whether that work is a checkpoint's rerun."""
    work = list(_work_in(kernel))
    # Work that is recomputed or summed on the way to a gradient is charged with that gradient.
    gradients = [n for n in work if _is_backward(n) and not _is_sum(n)]
    places = [place for node in gradients or work if (place := _place_of(node))]
    if not places:
        return None
    outsides = {place.outside for place in places}
    common = os.path.commonprefix([place.inside for place in places])
    label_point = common[-1] if common and len(outsides) == 1 else max(outsides)[1]
    is_rerun = not any(map(_is_backward, work)) and any("ac_graph_id" in n.meta for n in work)
    return int(label_point), is_rerun


def _causes(scheduler: Any) -> dict[Any, tuple[int, bool]]:
    """Return the new cause for each node at which the cause changes."""
    causes, last = {}, None
    for kernel in kernels_of(node for node in scheduler.nodes if node.get_device() is not None):
        if (cause := _cause_of(kernel)) not in (None, last):
            causes[kernel[0]] = last = cause
    return causes


def before_node(original: Callable[..., None], scheduler: Any, node: Any) -> None:
    lowering: Any = V.graph
    is_python = not lowering.cpp_wrapper and not getattr(lowering, "fx_wrapper", False)
    if lowering.is_backward and is_python:
        if "recscope_causes" not in vars(scheduler):
            scheduler.recscope_causes = _causes(scheduler)
        if cause := scheduler.recscope_causes.get(node):
            device = scheduler.current_device
            if device is not None and device.type == "cpu" and not is_cpu_loop(node):
                # Emit the pending CPU loops first. Inductor is about to do that anyway.
                scheduler.flush()
            lowering.wrapper_code.writeline(f"torch.ops.{BACKWARD_OF}{cause}")
    original(scheduler, node)
