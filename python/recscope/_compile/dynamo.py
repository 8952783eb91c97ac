"""Teaches Dynamo to trace record_function."""

from collections.abc import Callable
from typing import Any

from torch._dynamo.guards import GuardBuilder
from torch._dynamo.variables.torch import supported_ctx_manager_classes

from recscope._C import record_function
from recscope._compile.dynamo_text import NO_ARGS, Text
from recscope._compile.dynamo_variables import LabelVariable, ResumedVariable
from recscope._compile.graph_break import Resumed


def wrap(original: Callable[..., Any], builder: Any, value: Any) -> Any:
    if value is record_function:
        # Our class is in this table if the job has put it in the place of PyTorch's label. Dynamo
        # would then drop it, as it drops PyTorch's.
        supported_ctx_manager_classes.pop(value, None)
    if type(value) not in (record_function, Resumed):
        return original(builder, value)
    builder.install_guards(GuardBuilder.TYPE_MATCH)
    if type(value) is Resumed:
        return ResumedVariable(value, source=builder.source)
    return LabelVariable.of(value, builder.source)


def wrap_sourceless(original: Callable[..., Any], tx: Any, value: Any) -> Any:
    return LabelVariable.of(value, None) if type(value) is record_function else original(tx, value)


def construct(original: Callable[..., Any], cls: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    if cls.value is record_function:
        given = {**dict(zip(("name", "args"), args, strict=False)), **kwargs}
        is_valid = len(given) == len(args) + len(kwargs) and {"name"} <= {*given} <= {
            "name",
            "args",
        }
        if is_valid:
            text = Text(given["args"]) if "args" in given else NO_ARGS
            return LabelVariable(Text(given["name"]), text)
    return original(cls, tx, args, kwargs)
