"""Takes labels out of a graph that is bound for a runtime without the plugin."""

from typing import TypeVar

import torch

from recscope._labels.tracing import LABEL_OPS
from recscope._torch import internals

_Graph = TypeVar("_Graph", torch.export.ExportedProgram, torch.fx.GraphModule)


def strip_labels(program: _Graph) -> _Graph:
    """Remove recscope's labels from an exported program or a GraphModule, in place. Return it."""
    if not isinstance(program, (torch.export.ExportedProgram, torch.fx.GraphModule)):
        raise TypeError(
            f"strip_labels needs an ExportedProgram or a GraphModule, not {type(program).__name__}"
        )
    root = program if isinstance(program, torch.fx.GraphModule) else program.graph_module
    for module in root.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in list(module.graph.nodes):
                if internals.effect_of(node)[0] in LABEL_OPS:
                    internals.erase_effect(node)
            module.recompile()
    if isinstance(program, torch.export.ExportedProgram):
        internals.settle_effect_tokens(program)
    return program
