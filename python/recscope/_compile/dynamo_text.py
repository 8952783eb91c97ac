"""Names and args under Dynamo.

Dynamo specializes on each string that it reads, so fifty blocks with fifty names
would compile fifty times. A name is therefore left unread wherever the compiled
code can fetch it, or format it, just before it calls the graph.
"""

import dis
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.variables import ConstantVariable, LazyVariableTracker
from torch._dynamo.variables.base import VariableTracker
from torch._dynamo.variables.misc import NullVariable, StringFormatVariable
from torch._dynamo.variables.tensor import SymNodeVariable

from recscope._C import record_function

_CONVERSIONS = ["", "!s", "!r", "!a"]
_CALLS = {"CALL": 0, "CALL_FUNCTION": 0, "CALL_KW": 1, "CALL_FUNCTION_KW": 1}


@dataclass(frozen=True)
class Text:
    """Hides a variable from Dynamo's walks over locals, which would read it."""

    variable: Any

    @property
    def is_known_before_the_graph(self) -> bool:
        if _is_unread(self.variable):
            return True
        if isinstance(self.variable, StringFormatVariable):
            parts = [*self.variable.sym_args, *self.variable.sym_kwargs.values()]
            return all(isinstance(part, _Field) or part.is_python_constant() for part in parts)
        return bool(self.variable.is_python_constant())

    @property
    def constant(self) -> object:
        """The value, if Dynamo has fixed it."""
        is_fixed = not _is_unread(self.variable) and self.variable.is_python_constant()
        return self.variable.as_python_constant() if is_fixed else None

    def load(self, codegen: Any) -> None:
        if _is_unread(self.variable) and self.variable.source is not None:
            codegen(self.variable.source)
        elif _is_unread(self.variable):
            self.variable.reconstruct(codegen)
        else:
            codegen(self.variable)


class _Field(VariableTracker):
    """A field of an f-string, to be fetched when the compiled code runs."""

    def __init__(self, origin: Any, conversion: str = "") -> None:
        super().__init__()
        self.conversion = conversion
        self.origin = origin

    def reconstruct(self, codegen: Any) -> None:
        codegen(self.origin)


def _is_unread(variable: Any) -> bool:
    # isinstance would make Dynamo read the variable.
    if not issubclass(type(variable), LazyVariableTracker) or variable.is_realized():
        return False
    return variable.peek_type() in (str, int, float, bool, type(None))


def format_value(original: Callable[..., None], tx: Any, spec: Any, flags: int) -> None:
    """Leave a field unformatted if its f-string is an argument of record_function."""
    field = _field_for(tx, tx.stack[-1], len(tx.stack))
    if field is None:
        return original(tx, spec, flags)
    conversion = _CONVERSIONS[flags & 0x03] or getattr(field, "conversion", "")
    template = f"{{{conversion}:{spec.as_python_constant()}}}"
    tx.stack[-1] = StringFormatVariable(template, [field], {})
    return None


def convert_value(original: Callable[..., Any], tx: Any, value: Any, flag: int) -> Any:
    """From Python 3.13, the `!r` of a field is an instruction ahead of its formatting."""
    if tx.current_instruction.opname == "CONVERT_VALUE":
        field = _field_for(tx, value, len(tx.stack) + 1)
        if isinstance(field, _Field):
            return _Field(field.origin, _CONVERSIONS[flag])
    return original(tx, value, flag)


def _field_for(tx: Any, value: Any, depth: int) -> Any:
    if type(value) is _Field:
        return value
    if is_exporting(tx) or not _feeds_a_label(tx, depth):
        return None
    if _is_unread(value) and value.source is not None:
        return _Field(value.source)
    if isinstance(value, SymNodeVariable):
        return value if value.source is None else _Field(value.source)
    return None


def _feeds_a_label(tx: Any, depth: int) -> bool:
    """Whether the value on top of a stack of size `depth` becomes a string argument of a label."""
    position, index = depth - 1, tx.instruction_pointer
    while index < len(tx.instructions):
        instruction, index = tx.instructions[index], index + 1
        name = instruction.opname
        if name in ("PRECALL", "KW_NAMES", "NOP", "FORMAT_SIMPLE"):
            continue
        if name == "JUMP_FORWARD":  # Past the other half of a conditional expression.
            index = tx.indexof[instruction.target]
            continue
        if instruction.target is not None:
            return False
        if name in _CALLS:
            first_argument = depth - _CALLS[name] - instruction.arg
            if first_argument <= position:
                return _calls_record_function(tx.stack[:first_argument])
        depth += _stack_effect(instruction)
        if name in ("BUILD_STRING", "FORMAT_WITH_SPEC"):
            position = min(position, depth - 1)
        elif depth <= position + 1:
            return False
    return False


def _stack_effect(instruction: Any) -> int:
    if instruction.opname == "CALL":  # Python 3.11 counts a part of this effect under PRECALL.
        return -1 - int(instruction.arg)
    takes_argument = instruction.opcode >= dis.HAVE_ARGUMENT
    return dis.stack_effect(instruction.opcode, (instruction.arg or 0) if takes_argument else None)


def _calls_record_function(below_arguments: list[Any]) -> bool:
    callee = next(v for v in reversed(below_arguments) if type(v) is not NullVariable)
    if issubclass(type(callee), LazyVariableTracker) and not callee.is_realized():
        return callee.peek_value() is record_function
    return getattr(callee, "value", None) is record_function


def is_exporting(tx: Any) -> bool:
    return bool(tx.output.export) or torch.compiler.is_exporting()


NO_ARGS = Text(ConstantVariable.create(None))
