"""The classes and functions that an archive declares, and which of them outsiders can see."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from recscope._legacy.source import Source, dotted_name
from recscope._legacy.values import DICT, FUTURE, LIST, TENSOR, TUPLE, Value, pin_all


class Site(NamedTuple):
    """An expression or annotation to edit if its value becomes an object."""

    source: Source
    node: ast.expr
    value: Value


@dataclass
class Function:
    name: str
    source: Source
    node: ast.FunctionDef
    parameters: dict[str, Value]
    result: Value
    is_called: bool = False

    def pin(self, reason: str) -> None:
        pin_all([*self.parameters.values(), self.result], reason)


@dataclass
class Class:
    name: str
    base: str
    attributes: dict[str, Value] = field(default_factory=dict)
    methods: dict[str, Function] = field(default_factory=dict)
    instances: list[Value] = field(default_factory=list)


class Program:
    def __init__(self, sources: Iterable[Source]) -> None:
        self.classes: dict[str, Class] = {}
        self.functions: dict[str, Function] = {}
        self.tensor_annotations: list[Site] = []
        self.object_handles: list[Value] = []
        # Methods that may be reached through a receiver whose class is unknown.
        self.dynamic_methods: set[str] = set()

        definitions = [(source, node) for source in sources for node in source.tree.body]
        # An annotation can name a class of any file, so all are known before any is read.
        for source, node in definitions:
            if isinstance(node, ast.ClassDef):
                base = dotted_name(node.bases[0]) if node.bases else ""
                self.classes[f"{source.qualifier}.{node.name}"] = Class(node.name, base)
        for source, node in definitions:
            if isinstance(node, ast.ClassDef):
                self._declare_members(source, node)
            elif isinstance(node, ast.FunctionDef):
                function = self.declare(source, node, node.name)
                self.functions[f"{source.qualifier}.{node.name}"] = function

    def bodies(self) -> list[Function]:
        methods = (method for owner in self.classes.values() for method in owner.methods.values())
        return [*methods, *self.functions.values()]

    def instance(self, class_name: str) -> Value:
        owner = self.classes.get(class_name)
        if owner is not None and owner.base.endswith("Interface"):
            return Value(pinned=f"it passes through the interface {owner.name}")
        value = Value(class_name)
        if owner is not None:
            owner.instances.append(value)
        if class_name.endswith("._RecordFunction"):
            self.object_handles.append(value)
        return value

    def annotated(self, source: Source, node: ast.expr | None) -> Value:
        """A new value of the type that `node` spells."""
        if node is None:
            return Value(pinned="its type is not declared")
        name = dotted_name(node)
        if name == TENSOR:
            self.tensor_annotations.append(Site(source, node, Value(TENSOR)))
            return self.tensor_annotations[-1].value
        if name.startswith("__torch__."):
            return self.instance(name)
        if not isinstance(node, ast.Subscript):
            return Value(pinned=f"it is held as {ast.unparse(node)}")

        name = dotted_name(node.value)
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        parts = [self.annotated(source, item) for item in items]
        if name == "Optional":
            parts[0].optional = True
            return parts[0]
        if name == DICT:
            parts[0].pin("it is the key of a dict")
            return Value(DICT, parts[1:])
        if name in (LIST, TUPLE, FUTURE):
            return Value(name, parts)
        pin_all(parts, f"it is held in a {name}")
        return Value(pinned=f"it is held in a {name}")

    def declare(self, source: Source, node: ast.FunctionDef, name: str) -> Function:
        arguments = node.args.args
        parameters = {a.arg: self.annotated(source, a.annotation) for a in arguments}
        for argument, default in zip(
            reversed(arguments), reversed(node.args.defaults), strict=False
        ):
            if not (isinstance(default, ast.Constant) and default.value is None):
                parameters[argument.arg].pin(f"a parameter of {name} has a default value")
        return Function(name, source, node, parameters, self.annotated(source, node.returns))

    def pin_visible(self, stored: bytes) -> None:
        """Pin whatever a caller or the archive's pickles, `stored`, can see."""
        hidden = {}
        for name, owner in self.classes.items():
            qualifier = name.removesuffix(f".{owner.name}")
            if owner.base == "Module":
                self._pin_module(owner)
            elif f"c{qualifier}\n{owner.name}\n".encode() in stored:
                _pin_class(owner, f"the archive stores an instance of {owner.name}")
            elif owner.base:
                _pin_class(owner, f"it is part of the {owner.base} {owner.name}")
            else:
                hidden[name] = owner
        # An object that escapes shows its members, among which may be more objects.
        while escaped := [
            name for name, owner in hidden.items() if any(v.root.pinned for v in owner.instances)
        ]:
            for owner in map(hidden.pop, escaped):
                _pin_class(owner, f"it belongs to a {owner.name} that callers may see")

    def _pin_module(self, module: Class) -> None:
        for name, method in module.methods.items():
            is_private = name.startswith("_") and not name.endswith("__")
            if not (is_private and method.is_called) or name in self.dynamic_methods:
                method.pin(f"it passes through the signature of the public method {method.name}")
        for name, value in module.attributes.items():
            value.pin(f"it is kept in {module.name}.{name}, which is saved with the module")

    def _declare_members(self, source: Source, node: ast.ClassDef) -> None:
        owner = self.classes[f"{source.qualifier}.{node.name}"]
        for member in node.body:
            match member:
                case ast.FunctionDef(name=name):
                    owner.methods[name] = self.declare(source, member, f"{owner.name}.{name}")
                    if owner.base.endswith("Interface"):
                        self.dynamic_methods.add(name)
                case ast.AnnAssign(target=ast.Name(id=name)):
                    owner.attributes[name] = self.annotated(source, member.annotation)
                # How a name that is no identifier is declared: __annotations__["0"] = T
                case ast.Assign(targets=[ast.Subscript(slice=ast.Constant(value=str(name)))]):
                    owner.attributes[name] = self.annotated(source, member.value)


def _pin_class(owner: Class, reason: str) -> None:
    pin_all(owner.attributes.values(), reason)
    for method in owner.methods.values():
        method.pin(reason)
