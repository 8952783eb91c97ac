"""Narrows some memory down to the line, the scope and the phase that made it."""

from collections import Counter
from collections.abc import Sequence

from recscope._analysis.blame import Blame
from recscope._analysis.facts import Facts
from recscope._reading.formatting import format_bytes
from recscope._reading.memory import Holding, MemoryOccasion, Use, size_of
from recscope._reading.phases import Phase
from recscope._reading.snapshot import ROOT
from recscope._reading.steps import Frame

EARLIER = ("(before the recording)",)  # As kEarlier in recording/write/memory.h.

_MOST = 0.6
_LEAST_SHARE_OF_A_LINE = 0.2


def frame_of(facts: Facts, holding: Holding) -> Frame | None:
    return next(iter(facts.steps.stack(holding.frame)), None)


def path_of(facts: Facts, holding: Holding) -> tuple[str, ...]:
    path = () if holding.node == ROOT else facts.path_of(holding.node)
    # Lightning runs the whole step as the optimizer's closure, so that scope locates nothing.
    is_closure = len(path) == 1 and path[0].startswith("Optimizer.step#")
    return () if is_closure and holding.phase != Phase.OPTIMIZER else path


def place_of(facts: Facts, holding: Holding) -> Blame:
    return Blame(frame_of(facts, holding), path_of(facts, holding) or None)


def _deepest_path(facts: Facts, holdings: Sequence[Holding]) -> tuple[str, ...] | None:
    """Return the deepest scope that holds most of the memory."""
    inside = [(path_of(facts, each), each.size) for each in holdings]
    path: tuple[str, ...] = ()
    while True:
        depth, children = len(path), Counter[str]()
        for names, size in inside:
            if len(names) > depth:
                children[names[depth]] += size
        if not children or max(children.values()) < _MOST * size_of(holdings):
            return path or None
        path += (children.most_common(1)[0][0],)
        inside = [each for each in inside if each[0][depth : depth + 1] == path[-1:]]


def blame(facts: Facts, holdings: Sequence[Holding]) -> Blame:
    lines: Counter[int] = Counter()
    for holding in holdings:
        lines[holding.frame] += holding.size
    frame, size = max(lines.items(), key=lambda line: line[1], default=(0, 0))
    total = size_of(holdings)
    stack = facts.steps.stack(frame) if size >= _LEAST_SHARE_OF_A_LINE * total else []
    line = stack[0] if stack else None
    return Blame(line, _deepest_path(facts, holdings), is_most=not line or 2 * size > total)


def phase_of(holdings: Sequence[Holding]) -> Phase | None:
    """Return the phase that allocated most of the memory, if there is one."""
    phases: Counter[Phase] = Counter()
    for holding in holdings:
        phases[Phase[Phase(holding.phase).shown.upper()]] += holding.size
    return next((phase for phase, size in phases.items() if 2 * size > size_of(holdings)), None)


def others(holdings: Sequence[Holding]) -> list[Holding]:
    """Return the holdings that are neither parameters, gradients nor an optimizer's state."""
    return [holding for holding in holdings if holding.use == Use.OTHER]


def describe_moment(facts: Facts, occasion: MemoryOccasion) -> str:
    """Return " in step 3, in backward", or as much of it as is known."""
    phase = Phase(occasion.asker.phase)
    parts = [f"in step {facts.number(occasion.step):,}"] if occasion.step is not None else []
    parts += [f"in {phase.shown}"] if phase is not Phase.OTHER else []
    return f" {', '.join(parts)}" if parts else ""


def describe_uses(facts: Facts, holdings: Sequence[Holding]) -> str:
    """Return "1 GiB of parameters and 2 GiB of other tensors"."""
    sizes = Counter(dict.fromkeys((use.shown for use in Use if use), 0))
    for each in holdings:
        is_earlier = path_of(facts, each) == EARLIER
        rest = "tensors from before the recording" if is_earlier else "other tensors"
        sizes[Use(each.use).shown if each.use else rest] += each.size
    if "other tensors" in sizes:  # They come last, since a clause about them may follow.
        sizes["other tensors"] = sizes.pop("other tensors")
    held = {name: size for name, size in sizes.items() if size > 0}
    if not held:
        return "no tensors"
    if list(held) == ["other tensors"]:
        return f"{format_bytes(sizes.total())} of tensors"
    *first, last = (f"{format_bytes(size)} of {name}" for name, size in held.items())
    return f"{', '.join(first)} and {last}" if first else last


def describe_makers(facts: Facts, holdings: Sequence[Holding]) -> str:
    """Return ", made mostly in forward at FILE:LINE, in PATH", or as much of it as is known."""
    where, phase = blame(facts, holdings), phase_of(holdings)
    places = [] if phase is None or phase is Phase.OTHER else [f"in {phase.shown}"]
    if where.words:
        places.append(where.words)
    how = "mostly" if where.is_most else "partly"
    return f", made {how} {', '.join(places)}" if places else ""


def describe(facts: Facts, holdings: Sequence[Holding]) -> str:
    made = [each for each in others(holdings) if path_of(facts, each) != EARLIER]
    return describe_uses(facts, holdings) + describe_makers(facts, made)
