"""Following values through the bodies of an archive's functions.

Whatever is not understood here pins the values that it touches, so a construct that is
missing leaves a handle as it was, and never changes a tensor.
"""

import ast
import re
from dataclasses import dataclass, field, replace

from recscope._legacy.program import Function, Program, Site
from recscope._legacy.source import dotted_name
from recscope._legacy.values import DICT, FUTURE, LIST, TENSOR, TUPLE, Value, join_all, pin_all

ENTER = "_record_function_enter"
EXIT = "_record_function_exit"
EXIT_ON_FUTURE = "_call_end_callbacks_on_jit_fut"
OBJECT = "__torch__.torch.classes.profiler._RecordFunction"

_OPERATOR = re.compile(r"ops\.(profiler|recscope)\.(\w+)")
_FACTORIES = {"torch.empty", "torch.ones", "torch.tensor", "torch.zeros"}
_UNKNOWN = "it meets an expression that cannot be followed"


@dataclass
class Call:
    """A call of an operator that has a legacy overload."""

    namespace: str
    name: str
    node: ast.Call
    function: Function
    handle: Value


@dataclass
class Flow:
    calls: list[Call] = field(default_factory=list)
    # Constant tensors. Where a handle is expected, one stands for "no scope yet".
    placeholders: list[Site] = field(default_factory=list)
    tensor_handles: list[Value] = field(default_factory=list)


def follow(program: Program, stored: bytes) -> Flow:
    flow = Flow()
    for function in program.bodies():
        _Body(program, flow, function, dict(function.parameters), function.result).run(
            function.node.body
        )
    for site in flow.placeholders:
        if site.value.root.kind != TENSOR:
            site.value.pin("it is part of a constant")
    program.pin_visible(stored)
    return flow


@dataclass
class _Body:
    """Follows the values through the body of one function.

    PyTorch prints each value of a function under a name of its own, so one set for each name is
    exact whatever the branches and loops.
    """

    program: Program
    flow: Flow
    function: Function
    variables: dict[str, Value]
    result: Value
    # The printer gives a function with a long name a variable: _0 = __torch__.a.b.f
    aliases: dict[str, Function] = field(default_factory=dict)

    def run(self, statements: list[ast.stmt]) -> None:
        pending = statements[::-1]  # No recursion, since each `elif` is a block deeper.
        while pending:
            pending += reversed(self._statement(pending.pop()))

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        """Return the statements inside it that are still to be followed."""
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) if function := self._function(node.value):
                self.aliases[name] = function
            case ast.Assign(targets=[target]):
                self._assign(target, self._value(node.value))
            case ast.AnnAssign(value=ast.expr() as value):
                self._assign(node.target, self._typed(node.annotation, value))
            case ast.Return(value=ast.expr() as value):
                self.result.join(self._value(value))
            case ast.Expr():
                self._value(node.value)
            case ast.With():
                for item in node.items:
                    entered = self._call_method(self._value(item.context_expr), "__enter__", [])
                    if item.optional_vars is not None:
                        self._assign(item.optional_vars, entered)
                return node.body
            # The expressions of these three are never handles.
            case ast.If() | ast.While():
                self._value(node.test).pin(_UNKNOWN)
                return [*node.body, *node.orelse]
            case ast.For():
                pin_all(map(self._value, (node.target, node.iter)), _UNKNOWN)
                return [*node.body, *node.orelse]
            case ast.FunctionDef(args=ast.arguments(args=[])):
                # The body of a fork. It stands for the future that forking it returns.
                forked = replace(self, variables=dict(self.variables), result=Value())
                forked.run(node.body)
                self.variables[node.name] = Value(FUTURE, [forked.result])
            case _:
                self._unknown(node)
        return []

    def _assign(self, target: ast.expr, value: Value) -> None:
        if not isinstance(target, ast.Tuple):
            self._value(target).join(value)
            return
        for index, item in enumerate(target.elts):
            self._assign(item, self._item(value, index))

    def _function(self, node: ast.expr) -> Function | None:
        name = dotted_name(node)
        return self.aliases.get(name) or self.program.functions.get(name)

    def _value(self, node: ast.expr) -> Value:
        if function := self._function(node):
            function.pin(f"{function.name} is used as a value")
        match node:
            case ast.Name(id=name):
                if name not in self.variables:
                    is_new = isinstance(node.ctx, ast.Store)
                    self.variables[name] = Value(pinned=None if is_new else f"it meets {name}")
                return self.variables[name]
            case ast.Constant(value=None):
                return Value(optional=True)
            case ast.Attribute(value=ast.Name(id="CONSTANTS")):
                return self._placeholder(node, None)
            case ast.Attribute():
                return self._attribute(self._value(node.value), node.attr)
            case ast.Tuple():
                return Value(TUPLE, map(self._value, node.elts))
            case ast.List(elts=[_, *_]):
                return Value(LIST, [join_all(map(self._value, node.elts))])
            case ast.Dict(values=[_, *_]):
                pin_all((self._value(key) for key in node.keys if key), "it is the key of a dict")
                return Value(DICT, [join_all(map(self._value, node.values))])
            case ast.Subscript():
                self._value(node.slice).pin("it is used as an index")
                index = node.slice.value if isinstance(node.slice, ast.Constant) else None
                return self._item(self._value(node.value), index)
            case ast.Call():
                return self._call(node)
        return self._unknown(node)

    def _typed(self, annotation: ast.expr, node: ast.expr) -> Value:
        value = self.program.annotated(self.function.source, annotation)
        # Only here does an empty container take its type from something that can be edited.
        if isinstance(node, ast.List | ast.Dict) and not any(
            isinstance(child, ast.expr) for child in ast.iter_child_nodes(node)
        ):
            return value
        return value.join(self._value(node))

    def _item(self, container: Value, index: object) -> Value:
        root = container.root
        if root.kind in (LIST, DICT):
            return root.parts[0]
        if root.kind == TUPLE and isinstance(index, int) and index < len(root.parts):
            return root.parts[index]
        return _opaque([container], "it is in a container that cannot be followed")

    def _attribute(self, receiver: Value, name: str) -> Value:
        owner = self.program.classes.get(receiver.root.kind or "")
        if owner is not None and name in owner.attributes:
            return owner.attributes[name]
        return _opaque([receiver], f"it meets the attribute {name} of an unknown object")

    def _call(self, node: ast.Call) -> Value:
        name = dotted_name(node.func)
        match name, node.args:
            case "annotate" | "unchecked_cast", [annotation, value]:
                return self._typed(annotation, value)
            case "uninitialized", [annotation]:
                return self.program.annotated(self.function.source, annotation)
            case "getattr", [receiver, ast.Constant(value=str(attribute))]:
                return self._attribute(self._value(receiver), attribute)
        if name.startswith("__torch__.") and name.endswith(".__new__"):
            return self.program.instance(name.removesuffix(".__new__"))
        if name in _FACTORIES and _has_literal_arguments(node):
            return self._placeholder(node, TENSOR)

        reason = f"it meets {name or 'a call'} at {self.function.source.name}:{node.lineno}"
        arguments = [self._value(argument) for argument in node.args]
        keywords = [self._value(keyword.value) for keyword in node.keywords]
        pin_all(keywords, reason)
        if operator := _OPERATOR.fullmatch(name):
            result = self._call_operator(operator[1], operator[2], node, arguments, reason)
        elif function := self._function(node.func):
            result = _call_function(function, arguments, node)
        elif isinstance(node.func, ast.Attribute) and not self._is_global(name):
            result = self._call_method(
                self._value(node.func.value), node.func.attr, arguments, node
            )
        else:
            result = _call_builtin(name, arguments, node, reason)
        return result or _opaque(arguments, reason)

    def _is_global(self, name: str) -> bool:
        first = name.partition(".")[0]
        return first not in ("", "CONSTANTS") and first not in self.variables

    def _call_method(
        self, receiver: Value, name: str, arguments: list[Value], node: ast.Call | None = None
    ) -> Value:
        owner = self.program.classes.get(receiver.root.kind or "")
        if owner is not None and name in owner.methods:
            return _call_function(owner.methods[name], [receiver, *arguments], node)
        self.program.dynamic_methods.add(name)
        return _opaque([receiver, *arguments], f"it meets the method {name} of an unknown object")

    def _call_operator(
        self, namespace: str, name: str, node: ast.Call, arguments: list[Value], reason: str
    ) -> Value | None:
        if name == ENTER:
            pin_all(arguments, reason)
            handle = result = Value(TENSOR)
            self.flow.tensor_handles.append(handle)
        elif name == EXIT and len(arguments) == 1:
            handle, result = arguments[0], Value()
        elif name == EXIT_ON_FUTURE and len(arguments) == 2:
            handle, result = arguments
        elif name == "_to_tensor_handle":
            self.flow.tensor_handles.append(Value(TENSOR, pinned=reason))
            return self.flow.tensor_handles[-1]
        elif name in (f"{ENTER}_new", "_to_object_handle", "_to_profiler_handle"):
            pin_all(arguments, reason)
            is_ours = namespace == "recscope" and name != "_to_profiler_handle"
            return self.program.instance(
                OBJECT.replace("profiler", "recscope") if is_ours else OBJECT
            )
        else:
            return None
        self.flow.calls.append(Call(namespace, name, node, self.function, handle))
        return result

    def _placeholder(self, node: ast.expr, kind: str | None) -> Value:
        self.flow.placeholders.append(Site(self.function.source, node, Value(kind)))
        return self.flow.placeholders[-1].value

    def _unknown(self, node: ast.AST) -> Value:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt):
                self.run([child])
            elif isinstance(child, ast.expr):
                self._value(child).pin(_UNKNOWN)
            else:
                self._unknown(child)
        return Value(pinned=_UNKNOWN)


def _call_function(function: Function, arguments: list[Value], node: ast.Call | None) -> Value:
    function.is_called = True
    if node is not None and node.keywords:
        function.pin(f"{function.name} is called with keywords")
    for parameter, argument in zip(function.parameters.values(), arguments, strict=False):
        parameter.join(argument)
    return function.result


def _call_builtin(name: str, arguments: list[Value], node: ast.Call, reason: str) -> Value | None:
    """Follow an operator that works alike whatever its container holds, or return None."""
    if not arguments:
        return None
    first, *rest = arguments
    kind, parts = first.root.kind, first.root.parts
    match name.removeprefix("torch."), node.args:
        case "__is__" | "__isnot__", [_, ast.Constant(value=None)]:
            first.root.optional = True
            return Value(pinned=reason)
        case "_unwrap_optional", [_]:
            return first
        case "fork", [_] if kind == FUTURE:
            return first
        case "wait", [_] if kind == FUTURE:
            return parts[0]
        case "append" | "insert" | "_set_item", [_, _, *_] if kind in (LIST, DICT):
            pin_all(rest[:-1], reason)
            parts[0].join(rest[-1])
            return first
        case "pop", [_] | [_, _] if kind in (LIST, DICT):
            pin_all(rest, reason)
            return parts[0]
        case "extend" | "add" | "add_", [_, _] if kind == LIST:
            return first.join(rest[0])
        case "slice" | "copy" | "list", _ if kind == LIST:
            pin_all(rest, reason)
            return first
        case "len" | "clear" | "reverse", [_] if kind in (LIST, DICT):
            return Value(pinned=reason)
    return None


def _has_literal_arguments(node: ast.Call) -> bool:
    arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
    return not any(
        isinstance(part, ast.Name) for argument in arguments for part in ast.walk(argument)
    )


def _opaque(inputs: list[Value], reason: str) -> Value:
    pin_all(inputs, reason)
    return Value(pinned=reason)
