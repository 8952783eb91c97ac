"""`run --modules`: labels for every module, given at a model's first call."""

import torch

from recscope import _C
from recscope._labels import modules
from recscope._labels.models import model_of, name_model
from recscope._labels.modules import ModuleLabel, make_label
from recscope._labels.signals import is_from_a_handler
from recscope._torch import internals

_NO_SCOPE = ModuleLabel(None, None, None, is_automatic=True)

is_on = False


def label_every_module() -> None:
    """Give each call of any module a scope, for the rest of the process."""
    global is_on
    is_on = True
    modules.install()
    _C.set_module_labeller(_label)


def count_dropped_label() -> None:
    _C.count_loss("module labels dropped")


def _label(module: torch.nn.Module) -> None:
    """Label a module that is called with no label, and the rest of its model."""
    try:
        source = internals.unwrap_compiled(module)
        if not _C.has_module_label(source) and not internals.is_made_by_a_compiler(source):
            _label_model(model_of(source))
    except Exception as error:
        # A module that has not called nn.Module.__init__ raises, for example.
        if is_from_a_handler(error):
            raise
        count_dropped_label()
    if not _C.has_module_label(module):
        _C.set_module_label(module, _NO_SCOPE)


def _label_model(model: torch.nn.Module) -> None:
    for name, part in internals.before_compiling(internals.parts_of(model)):
        if _C.has_module_label(part):
            continue
        if name:
            label = make_label(part, name, is_automatic=True)
        else:  # This is the whole model, whose evaluation is kept apart from its training.
            name = name_model(part)
            label = make_label(part, name, is_automatic=True, eval_name=f"{name} (eval)")
        _C.set_module_label(part, label)


internals.never_compile(_label, recursively=True)
