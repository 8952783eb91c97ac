"""Every way to open a scope from Python, as enter(name, args) and exit(handle)."""

from collections import namedtuple
from functools import partial

import torch

import recscope

Opener = namedtuple("Opener", "enter exit exit_on_future")


def _operators(namespace, enter):
    ops = getattr(torch.ops, namespace)
    return Opener(
        getattr(ops, enter), ops._record_function_exit, ops._call_end_callbacks_on_jit_fut
    )


def _enter(label_type, *args):
    return label_type(*args).__enter__()


def _label(label_type):
    return Opener(
        partial(_enter, label_type),
        lambda label: label.__exit__(None, None, None),
        label_type._call_end_callbacks_on_future,
    )


OPERATORS = {
    "recscope-object": _operators("recscope", "_record_function_enter_new"),
    "recscope-tensor": _operators("recscope", "_record_function_enter"),
    "profiler-object": _operators("profiler", "_record_function_enter_new"),
    "profiler-tensor": _operators("profiler", "_record_function_enter"),
}
OPENERS = {
    **OPERATORS,
    "recscope-label": _label(recscope.record_function),
    "stock-label": _label(torch.profiler.record_function),
}
