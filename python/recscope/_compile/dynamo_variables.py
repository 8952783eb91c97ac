"""What Dynamo holds in place of a label, and of a scope that is open."""

from typing import Any

import torch
from torch._dynamo.source import AttrSource
from torch._dynamo.variables import ConstantVariable, LazyVariableTracker
from torch._dynamo.variables.ctx_manager import (
    ContextWrappingVariable,
    GenericContextWrappingVariable,
    WithExitFunctionVariable,
)

from recscope import _C
from recscope._common.names import printable
from recscope._common.warning import warn_once
from recscope._compile import graph_break
from recscope._compile.dynamo_graph import GraphLabels, Load, call, constant, imported, local
from recscope._compile.dynamo_text import NO_ARGS, Text, is_exporting
from recscope._labels import decorator
from recscope._labels.tracing import BEGIN_SCOPE, END_SCOPE, new_scope_id
from recscope._torch.internals import is_exporting_to_onnx


class OpenScope(ContextWrappingVariable):
    """One entry into a label. The base class stands for a dropped label, and adds no node."""

    def __init__(self) -> None:
        super().__init__(target_values=None)

    def exit(self, tx: Any, *args: Any) -> Any:
        self.end(tx)
        return ConstantVariable.create(None)

    def end(self, tx: Any) -> None:
        pass

    def exit_on_graph_break(self) -> bool:
        return False

    def module_name(self) -> str:
        return "contextlib"

    def fn_name(self) -> str:
        return "nullcontext"

    def for_resume_function(self) -> "OpenScope":
        return self


class ExportedScope(OpenScope):
    def __init__(self, tx: Any, name: str | None, args: str | None) -> None:
        super().__init__()
        self.id = new_scope_id()
        # Unlike a bare node, a proxy notes the module that it lies in, by which `unflatten` cuts up
        # the graph.
        tx.output.create_proxy("call_function", BEGIN_SCOPE, (name, args, self.id), {})

    def end(self, tx: Any) -> None:
        tx.output.create_proxy("call_function", END_SCOPE, (self.id,), {})


class SlotScope(OpenScope):
    """A scope that is opened through a slot, and survives a graph break.

    At a break, Dynamo reconstructs it twice: first for the function that resumes, then for the
    instruction that broke.
    """

    def __init__(self, labels: GraphLabels, slot: int, resumed: str | None = None) -> None:
        super().__init__()
        self.labels = labels
        self.slot = slot
        self.is_for_resume_function = resumed is not None
        self.resumed = resumed or f"{labels.table}_slot_{slot}"

    def end(self, tx: Any) -> None:
        self.labels.end(self.slot)

    def for_resume_function(self) -> "SlotScope":
        return SlotScope(self.labels, self.slot, self.resumed)

    def reconstruct_type(self, codegen: Any) -> None:
        runtime = graph_break.__name__
        if not self.is_for_resume_function:
            call(imported(runtime, "EndsOnError"), local(self.resumed))(codegen)
            return
        if self.resumed not in codegen.code_options["co_varnames"]:
            codegen.code_options["co_varnames"] += (self.resumed,)
        call(imported(runtime, "suspend"), local(self.labels.table), constant(self.slot))(codegen)
        codegen.append_output(codegen.create_store(self.resumed))
        local(self.resumed)(codegen)


class _Enterable(GenericContextWrappingVariable):
    """The base of the variables that `with` can enter.

    Dynamo lets only two of its classes be entered, and passes the one that this derives from across
    a graph break unchanged.
    """

    def __init__(self, label: _C.record_function, **kwargs: Any) -> None:
        super().__init__(label, **kwargs)
        self.entered_by_call: list[OpenScope] = []

    def begin(self, tx: Any) -> OpenScope:
        raise NotImplementedError

    def supports_graph_breaks(self) -> bool:
        return True

    def enter(self, tx: Any) -> Any:
        scope = self.begin(tx)
        exits = (v for v in reversed(tx.stack) if type(v) is WithExitFunctionVariable)
        exit_function = next(exits, None)
        if exit_function is None or exit_function.ctx.realize() is not self:
            # `__enter__` was called directly, as ExitStack does.
            self.entered_by_call.append(scope)
            return self
        # `with` has just noted this variable as the thing to exit. A label can be open several
        # times at once, so the scope of this entry takes its place.
        exit_function.ctx = scope.for_resume_function()
        block = tx.block_stack[-1] if tx.block_stack else None
        if block and block.inst is tx.current_instruction and block.with_context is not None:
            block.with_context = scope
        return self

    def exit(self, tx: Any, *args: Any) -> Any:
        if self.entered_by_call:
            self.entered_by_call.pop().end(tx)
        return ConstantVariable.create(None)


class LabelVariable(_Enterable):
    def __init__(self, name: Text, args: Text, **kwargs: Any) -> None:
        super().__init__(_C.record_function(""), **kwargs)
        self.texts = {"name": name, "args": args}

    @staticmethod
    def of(label: _C.record_function, source: Any) -> "LabelVariable":
        def text(attribute: str) -> Text:
            value = getattr(label, attribute)
            if source is None:
                return Text(ConstantVariable.create(value))
            return Text(LazyVariableTracker.create(value, AttrSource(source, attribute)))

        return LabelVariable(text("name"), text("args"), source=source)

    def begin(self, tx: Any) -> OpenScope:
        name, args = self.texts.values()
        if is_exporting_to_onnx():
            return OpenScope()
        if operator := enclosing_operator(tx):
            _report(tx, f"dropped a label inside {operator}, which allows no side effects")
            return OpenScope()
        if self.source is None and not name.is_known_before_the_graph:
            _report(
                tx,
                "dropped a label whose name depends on a tensor or a computed number",
            )
            return OpenScope()
        if self.source is None and not args.is_known_before_the_graph:
            _report(tx, "dropped args that depend on a tensor or a computed number")
            args = NO_ARGS
        if is_exporting(tx):
            texts = (printable(text.variable.as_python_constant()) for text in (name, args))
            return ExportedScope(tx, *texts)
        labels = GraphLabels.of(tx)
        if labels.is_specialized_on(tx, name.constant, args.constant):
            _report(tx, "again, for another name or args. Use an f-string of plain variables")
        return SlotScope(labels, labels.begin(self._load(args)))

    def _load(self, args: Text) -> Load:
        if self.source is not None:
            return lambda codegen: codegen(self.source)
        return call(imported(_C.__name__, "record_function"), self.texts["name"].load, args.load)

    def reconstruct(self, codegen: Any) -> None:
        self._load(self.texts["args"])(codegen)

    def call_function(self, tx: Any, args: Any, kwargs: Any) -> Any:
        function: Any = decorator.decorate_while_tracing
        decorate = torch._dynamo.variables.UserFunctionVariable(function)
        return decorate.call_function(tx, [self, *args], kwargs)

    def _attribute(self, inherited: str, tx: Any, name: str) -> Any:
        if name in self.texts:
            return self.texts[name].variable
        return getattr(super(), inherited)(tx, name)

    # Releases differ in the name of this method.
    def var_getattr(self, tx: Any, name: str) -> Any:
        return self._attribute("var_getattr", tx, name)

    def getattro_impl(self, tx: Any, name: str) -> Any:
        return self._attribute("getattro_impl", tx, name)

    def tp_getattro_impl(self, tx: Any, name: str) -> Any:
        return self._attribute("tp_getattro_impl", tx, name)


class ResumedVariable(_Enterable):
    def begin(self, tx: Any) -> OpenScope:
        labels = GraphLabels.of(tx)
        return SlotScope(labels, labels.resume(lambda codegen: codegen(self.source)))

    def call_function(self, tx: Any, args: Any, kwargs: Any) -> Any:
        return self


def enclosing_operator(tx: Any) -> str | None:
    """Name the operator, such as torch.cond, whose body is being traced, unless it is one
    that the backends inline."""
    tracer = tx.output.current_tracer
    while tracer.parent is not None:
        name = str(getattr(tracer.source_target, "__name__", tracer.source_target))
        if name != "tag_activation_checkpoint":
            return name
        tracer = tracer.parent
    return None


def _report(tx: Any, what: str) -> None:
    ours = (decorator.__file__, *torch.__path__)
    while tx.parent is not None and tx.f_code.co_filename.startswith(ours):
        tx = tx.parent
    warn_once(f"{tx.f_code.co_filename}:{tx.lineno}: compiling {what}.", UserWarning)
