"""Introduces labels to PyTorch's compilers."""

from recscope import _patching, _torch_private
from recscope._compile import patches, script
from recscope._labels.tracing import BEGIN_SCOPE, END_SCOPE, LABEL_OPS


def install() -> None:
    with _patching.optional("labels in exported and compiled graphs"):
        for op in LABEL_OPS:
            _torch_private.keep_in_graphs(op)
        # Only where they must: effects turn off the compile caches and upset DDP's splitting.
        for op in (BEGIN_SCOPE, END_SCOPE):
            _torch_private.order_as_effect(op)
        patches.apply_on_import()
    with _patching.optional("labels in TorchScript"):
        script.install()
