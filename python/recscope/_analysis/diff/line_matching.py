"""Matches the lines of one run with those of another, though the source has been edited.

A recording holds no source. So the lines of each function are aligned in their order, by what they
call, by how long they take, and by whether their neighbours have moved equally far.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import NamedTuple

from recscope._analysis.facts import Facts
from recscope._reading.steps import Frame

_MOST_STACKS = 4096
_COST_OF_A_SHIFT, _WORTH_OF_NO_SHIFT = 0.5, 0.15


class SourceLine(NamedTuple):
    file: str
    function: str
    line: int

    @staticmethod
    def of(frame: Frame) -> "SourceLine":
        return SourceLine(frame.file, frame.function, frame.line)


@dataclass
class LineProfile:
    """What a line is recognized by."""

    ns: float = 0  # In a step, including its callees.
    callees: set[str] = field(default_factory=set)
    is_library: bool = False


def line_profiles_of(facts: Facts) -> dict[SourceLine, LineProfile]:
    profiles: dict[SourceLine, LineProfile] = defaultdict(LineProfile)
    steps = max(sum(window.steps for window in facts.steps.windows), 1)
    samples = sorted(facts.steps.facts.samples(), key=lambda each: -each[-1])
    stacks = [(facts.steps.stack(frame), ns) for frame, *_, ns in samples[:_MOST_STACKS]]
    for worker in facts.workers.sampled:
        fetches = (each for each in worker.steps.loading() if each.is_fetch)
        stacks += [(worker.steps.stack(each.frame), each.ns) for each in fetches]
    for stack, ns in stacks:
        for caller, callee in itertools.zip_longest(stack, stack[1:]):
            profile = profiles[SourceLine.of(caller)]
            profile.ns += ns / steps
            profile.is_library = caller.is_library
            if callee:
                profile.callees.add(callee.function)
    for call in facts.mean_step.calls:
        if call.frame:
            profiles[SourceLine.of(call.frame)].callees.add(call.name)
    return dict(profiles)


def _likeness(old: LineProfile, new: LineProfile) -> float:
    by_time = 0.7 * min(old.ns, new.ns) / max(old.ns, new.ns, 1)
    if shared := len(old.callees & new.callees):
        return 0.3 + by_time + 2 * shared / min(len(old.callees), len(new.callees))
    if old.callees and new.callees:
        return 0.1
    return by_time + (0.1 if old.callees or new.callees else 0.3)


class _Chain(NamedTuple):
    """An alignment so far, as a linked list that begins with its last pair of lines."""

    score: float = 0
    pair: tuple[SourceLine, SourceLine] | None = None
    before: "_Chain | None" = None


def _align(
    old: Sequence[tuple[SourceLine, LineProfile]], new: Sequence[tuple[SourceLine, LineProfile]]
) -> Iterator[tuple[SourceLine, SourceLine]]:
    """Yield the pairs of the best alignment that keeps the lines of both runs in order.

    This is dynamic programming, as for an edit distance. `by_shift` has the best chain for each
    distance that its last line has moved, since changing that distance costs some score.
    """

    def score_of(chain: _Chain) -> float:
        return chain.score

    by_shift: dict[int, _Chain] = {}
    above = [_Chain()] * (len(new) + 1)  # The best chain for each prefix of the new lines.
    for place, profile in old:
        row = [_Chain()]
        for j, (other, its_profile) in enumerate(new):
            shift = other.line - place.line
            shifted = above[j]._replace(score=above[j].score - _COST_OF_A_SHIFT)
            before = max(by_shift.get(shift, _Chain()), shifted, key=score_of)
            score = (
                before.score + _likeness(profile, its_profile) + _WORTH_OF_NO_SHIFT * (shift == 0)
            )
            by_shift[shift] = _Chain(score, (place, other), before)
            row.append(max(by_shift[shift], above[j + 1], row[j], key=score_of))
        above = row
    chain: _Chain | None = above[-1]
    while chain is not None and chain.pair is not None:
        yield chain.pair
        chain = chain.before


def _match_files(
    old: Mapping[SourceLine, LineProfile], new: Mapping[SourceLine, LineProfile]
) -> dict[str, str]:
    """Return the new name of each old file. The runs may be from two checkouts, and a script may
    have been copied to another name."""

    def contents(profiles: Mapping[SourceLine, LineProfile]) -> dict[str, set[str]]:
        names: dict[str, set[str]] = defaultdict(set)
        for place, profile in profiles.items():
            names[place.file] |= {place.function, *profile.callees}
        return names

    before, after = contents(old), contents(new)
    matched = {file: file for file in before.keys() & after.keys()}
    libraries = {
        place.file for place, profile in (*old.items(), *new.items()) if profile.is_library
    }
    scores = []
    for one, other in itertools.product(before.keys() - matched, after.keys() - matched):
        tail = len(commonprefix([one.split("/")[::-1], other.split("/")[::-1]]))
        shared, sizes = len(before[one] & after[other]), (len(before[one]), len(after[other]))
        if (tail or 2 * shared >= min(sizes)) and (one in libraries) == (other in libraries):
            scores.append((shared / max(sizes) + bool(tail) / 2, tail, one, other))
    taken = set(matched.values())
    for *_, one, other in sorted(scores, reverse=True):
        if one not in matched and other not in taken:
            matched[one] = other
            taken.add(other)
    return matched


def _by_function(
    profiles: Mapping[SourceLine, LineProfile],
) -> dict[tuple[str, str], list[tuple[SourceLine, LineProfile]]]:
    functions = defaultdict(list)
    for place in sorted(profiles):
        functions[place.file, place.function].append((place, profiles[place]))
    return functions


def match(
    old: Mapping[SourceLine, LineProfile], new: Mapping[SourceLine, LineProfile]
) -> dict[SourceLine, SourceLine]:
    """Return the new place of each old line that has one."""
    files, before, after = _match_files(old, new), _by_function(old), _by_function(new)
    owners = {key: (files.get(key[0], ""), key[1]) for key in before}
    # A function that its file no longer has may have moved. Match it by name, if that is unique.
    left = after.keys() - owners.values()
    counts = Counter(function for _, function in left)
    moved = {key[1]: key for key in left if counts[key[1]] == 1}
    matched: dict[SourceLine, SourceLine] = {}
    for key, lines in before.items():
        owner = owners[key] if owners[key] in after else moved.pop(key[1], None)
        matched.update(_align(lines, after[owner]) if owner else ())
    return matched
