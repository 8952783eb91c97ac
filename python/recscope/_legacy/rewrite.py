"""Deciding which legacy calls to convert, and editing their code."""

from dataclasses import dataclass

from recscope._legacy.archive import Archive
from recscope._legacy.debug_records import move_offsets
from recscope._legacy.flow import ENTER, EXIT, EXIT_ON_FUTURE, OBJECT, Call, Flow, follow
from recscope._legacy.parsing import check_tokens
from recscope._legacy.program import Program
from recscope._legacy.report import Use
from recscope._legacy.source import Source
from recscope._legacy.values import TENSOR, Value

_OPTIONAL_OBJECT = f"Optional[{OBJECT}]"


@dataclass(frozen=True)
class Plan:
    uses: tuple[Use, ...]
    records: dict[str, bytes]
    """The new content of each record that changes."""


def plan(archive: Archive) -> Plan:
    code = archive.code()
    names = [name.encode() for name in (ENTER, EXIT, EXIT_ON_FUTURE)]
    if not any(name in text for text in code.values() for name in names):
        return Plan((), {})

    check_tokens(code)
    sources = [Source(name, text) for name, text in code.items()]
    program = Program(sources)
    flow = follow(program, archive.pickle("data.pkl") + archive.pickle("constants.pkl"))
    calls = _legacy_calls(program, flow)
    # A placeholder becomes None, which makes its whole set optional.
    nullable = {site.value.root for site in flow.placeholders}
    _pin_unconvertible(calls, nullable, has_bytecode="bytecode.pkl" in archive)
    _edit(program, flow, [call for call in calls if not call.handle.root.pinned], nullable)

    uses = sorted(map(_use, calls), key=lambda use: (use.file, use.line))
    return Plan(tuple(uses), _changed_records(archive, sources))


def _legacy_calls(program: Program, flow: Flow) -> list[Call]:
    """Return the calls whose handle is a tensor.

    The two overloads of an exit are spelled alike, so its argument decides. An argument of unknown
    type counts as a tensor, unless object handles are the only ones that could not be followed.
    """
    tensors_lost = any(handle.root.pinned for handle in flow.tensor_handles)
    objects_lost = any(handle.root.pinned for handle in program.object_handles)
    kinds = {TENSOR} if objects_lost and not tensors_lost else {TENSOR, None}
    return [call for call in flow.calls if call.handle.root.kind in kinds]


def _pin_unconvertible(calls: list[Call], nullable: set[Value], has_bytecode: bool) -> None:
    entered = {call.handle.root for call in calls if call.name == ENTER}
    for handle in (call.handle.root for call in calls):
        if has_bytecode:
            handle.pin("the archive's mobile bytecode holds a second copy of the call")
        elif handle.kind != TENSOR or (handle in nullable and handle not in entered):
            handle.pin("it does not come from an enter operator")
        elif handle in nullable and handle.optional:
            handle.pin("it may be either None or a placeholder tensor")


def _edit(program: Program, flow: Flow, calls: list[Call], nullable: set[Value]) -> None:
    converted = {call.handle.root for call in calls}
    for source, node, value in program.tensor_annotations:
        if value.root in converted:
            source.replace(node, _OPTIONAL_OBJECT if value.root in nullable else OBJECT)
    for source, node, value in flow.placeholders:
        if value.root in converted:
            source.replace(node, f"annotate({_OPTIONAL_OBJECT}, None)")
    # Exits first: one may have an enter as its argument, and must wrap it from outside.
    for call in sorted(calls, key=lambda call: call.name == ENTER):
        source = call.function.source
        name = f"{ENTER}_new" if call.name == ENTER else call.name
        source.replace(call.node.func, f"ops.profiler.{name}")
        if call.handle.root not in nullable:
            continue
        if call.name == ENTER:
            source.wrap(call.node, f"unchecked_cast({_OPTIONAL_OBJECT}, ")
        else:
            source.wrap(call.node.args[0], "torch._unwrap_optional(")


def _changed_records(archive: Archive, sources: list[Source]) -> dict[str, bytes]:
    records = {}
    for source in (source for source in sources if source.is_edited):
        records[source.name] = source.edited()
        if (debug := f"{source.name}.debug_pkl") in archive:
            records[debug] = move_offsets(debug, archive.pickle(debug), source.moved)
    return records


def _use(call: Call) -> Use:
    return Use(
        operator=f"{call.namespace}::{call.name}",
        file=call.function.source.name,
        line=call.node.lineno,
        function=call.function.name,
        reason=call.handle.root.pinned,
    )
