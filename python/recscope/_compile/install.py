"""Introduces labels to PyTorch's compilers."""

from recscope._compile import patches, script
from recscope._labels.tracing import BEGIN_SCOPE, END_SCOPE, LABEL_OPS
from recscope._torch import internals, patching


def install() -> None:
    with patching.optional("labels in exported and compiled graphs"):
        for op in LABEL_OPS:
            internals.keep_in_graphs(op)
        # Only these two are effects, because effects turn off the compile caches and upset DDP's
        # splitting of graphs.
        for op in (BEGIN_SCOPE, END_SCOPE):
            internals.order_as_effect(op)
        patches.apply_on_import()
    with patching.optional("labels in TorchScript"):
        script.install()
