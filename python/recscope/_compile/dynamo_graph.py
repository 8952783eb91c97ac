"""The labels of the one graph that Dynamo is tracing, and the code around its call."""

import copy
import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.bytecode_transformation import create_call_function
from torch._dynamo.codegen import PyCodegen
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource

from recscope import _C
from recscope._compile import fence, optimizers, patches
from recscope._labels import automatic
from recscope._labels.tracing import BEGIN_SLOT, END_SLOT

# Emits the bytecode that leaves one value on the stack.
Load = Callable[[Any], None]


# Other backends may fail on an operator that they do not know, or save it with the graph.
_BACKENDS_THAT_KEEP_LABELS = {"inductor", "eager", "aot_eager", "aot_eager_decomp_partition"}

# The compilers' caches are keyed by the graph, which holds this number. Raise it whenever the code
# that Inductor generates for labels changes.
_REVISION = 1

# A label may compile with two names or args without a warning, as the branches of a condition.
_MAX_TEXTS_PER_SITE = 2
_texts_by_site: dict[object, set[object]] = defaultdict(set)


def constant(value: object) -> Load:
    return lambda codegen: codegen.append_output(codegen.create_load_const(value))


def local(name: str) -> Load:
    return lambda codegen: codegen.append_output(codegen.create_load(name))


def imported(module: str, name: str) -> Load:
    return lambda codegen: codegen.load_import_from(module, name)


def call(function: Load, *arguments: Load) -> Load:
    def load(codegen: Any) -> None:
        codegen.add_push_null(lambda: function(codegen))
        for argument in arguments:
            argument(codegen)
        codegen.extend_output(create_call_function(len(arguments), False))

    return load


def _calls(graph: torch.fx.Graph) -> list[torch.fx.Node]:
    return [node for node in graph.nodes if node.op.startswith("call_")]


def backend_keeps_labels(output: Any) -> bool:
    return getattr(output.compiler_fn, "_compiler_name", None) in _BACKENDS_THAT_KEEP_LABELS


class GraphLabels:
    """Numbers the labels, and has the compiled code fill a SlotTable with them."""

    @staticmethod
    def of(tx: Any) -> "GraphLabels":
        labels = _labels_in(tx.output)
        if labels is None:
            labels = tx.output.recscope_labels = GraphLabels(tx.output)
        return labels

    def __init__(self, output: Any) -> None:
        self._output = output
        self._labels: list[Load] = []
        self._resumed_slots: list[int] = []
        self._sites: set[object] = set()
        # The slots of `run --modules` whose operators the backend must not see.
        self.hidden_slots: set[int] = set()
        self.table = output.new_var("recscope_table")
        setting = AttrSource(output.root_tx.import_source(fence.__name__), "is_fenced")
        install_guard(setting.make_guard(GuardBuilder.CONSTANT_MATCH))

    def is_specialized_on(self, tx: Any, *texts: object) -> bool:
        """Whether this label keeps recompiling its function, each time with other texts."""
        site = (self._output.root_tx.f_code, tx.f_code, tx.instruction_pointer)
        if site in self._sites:  # The label is in a loop, which Dynamo unrolls.
            return False
        self._sites.add(site)
        _texts_by_site[site].add(texts)
        return len(_texts_by_site[site]) > _MAX_TEXTS_PER_SITE

    def begin(self, label: Load) -> int:
        """`label` loads a record_function, or a module whose label is looked up in each call."""
        self._labels.append(label)
        self._add_node(BEGIN_SLOT, len(self._labels) - 1)
        return len(self._labels) - 1

    def resume(self, resumed: Load) -> int:
        """Take over a scope that was open at a graph break."""
        self._labels.append(resumed)
        self._resumed_slots.append(len(self._labels) - 1)
        return len(self._labels) - 1

    def end(self, slot: int) -> None:
        self._add_node(END_SLOT, slot)

    def _add_node(self, op: Any, slot: int) -> None:
        self._output.create_node("call_function", op, (slot, fence.is_fenced, _REVISION), {})

    def add_code_before_the_graph(self) -> None:
        codegen = PyCodegen(self._output.root_tx)
        call(imported(_C.__name__, "SlotTable"), *self._labels)(codegen)
        codegen.append_output(codegen.create_store(self.table))
        for slot in self._resumed_slots:
            self._call_table(codegen, "take_from", constant(slot), self._labels[slot])

        graph = self._output.graph
        calls = _calls(graph)
        if all(node.target in (BEGIN_SLOT, END_SLOT) for node in calls):
            # Without its labels the graph would be empty, and Dynamo would compile nothing. To keep
            # it so, the labels become direct calls of the table.
            for node in calls:
                method = "begin" if node.target is BEGIN_SLOT else "end"
                self._call_table(codegen, method, constant(node.args[0]))
                graph.erase_node(node)
        else:
            self._call_table(codegen, "prepare")
        self._output.pregraph_bytecode.extend(codegen.get_instructions())

    def _call_table(self, codegen: Any, method: str, *arguments: Load) -> None:
        def load_method(codegen: Any) -> None:
            local(self.table)(codegen)
            codegen.append_output(codegen.create_load_attr(method))

        call(load_method, *arguments)(codegen)
        codegen.pop_top()


def _labels_in(output: Any) -> GraphLabels | None:
    labels: GraphLabels | None = vars(output).get("recscope_labels")
    return labels


def count_calls(original: Callable[..., int], output: Any) -> int:
    """Leave labels out of the count, since Dynamo skips a function that calls nothing."""
    if _labels_in(output) is None:
        return original(output)
    return original(output) - sum(n.target in (BEGIN_SLOT, END_SLOT) for n in _calls(output.graph))


def compile_subgraph(original: Callable[..., Any], output: Any, *args: Any, **kwargs: Any) -> Any:
    if (labels := _labels_in(output)) is not None:
        labels.add_code_before_the_graph()
    return original(output, *args, **kwargs)


def call_backend(
    original: Callable[..., Any], output: Any, gm: torch.fx.GraphModule, *args: Any, **kwargs: Any
) -> Any:
    identity = optimizers.identity_of(output)
    compiled = _compile_with_labels(original, output, gm, *args, **kwargs)
    if not identity:
        return compiled
    # Dynamo would take the bare wrapper for the graph's own method, and replace it.
    return functools.partial(_C.InPhase(_C.Phase.OPTIMIZER_STEP, compiled, identity))


def _compile_with_labels(
    original: Callable[..., Any], output: Any, gm: torch.fx.GraphModule, *args: Any, **kwargs: Any
) -> Any:
    labels = _labels_in(output)
    if labels is None:
        return original(output, gm, *args, **kwargs)
    if not _calls(gm.graph):  # The graph held only labels, and just passes its inputs on.
        return gm.forward
    compile_graph = functools.partial(original, output, gm, *args, **kwargs)
    result = _compile_without(labels.hidden_slots, gm, compile_graph)
    compiled = functools.partial(_C.run_graph, result)
    if "torch._inductor" in patches.unpatched:
        # Unpatched, Inductor would put the labels anywhere. The outer run_graph takes the table and
        # the inner one finds none, so the labels do nothing.
        return functools.partial(_C.run_graph, compiled)
    return compiled


def _compile_without(
    slots: set[int], gm: torch.fx.GraphModule, compile_graph: Callable[[], Any]
) -> Any:
    if not slots:
        return compile_graph()
    labelled = torch.fx.GraphModule(gm, copy.deepcopy(gm.graph))
    for node in _calls(gm.graph):
        if node.target in (BEGIN_SLOT, END_SLOT) and node.args[0] in slots:
            gm.graph.erase_node(node)
    gm.recompile()
    given = str(gm.graph)
    compiled = compile_graph()
    if getattr(compiled, "__self__", compiled) is gm and str(gm.graph) == given:
        return labelled.forward  # The backend has only looked at the graph.
    for _ in slots:
        automatic.count_dropped_label()
    return compiled
