"""Compares the settings, versions and hardware of two runs."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from recscope._analysis.diagnosis import diagnose
from recscope._analysis.facts import Facts
from recscope._analysis.loaders.fetches import settings_of
from recscope._analysis.steps.totals import groups_of, steps_in, total_of
from recscope._reading.phases import Phase
from recscope._reading.snapshot import Snapshot

_NOT_SET = "not set"
# A last short batch, or samples of random lengths, do not make two runs differ.
_LEAST_CHANGE_OF_A_MEAN = 0.05


class Setting(NamedTuple):
    name: str
    old: str
    new: str


def _of_steps(facts: Facts) -> Iterator[tuple[str, str | float]]:
    if groups := groups_of(facts.shown_windows):
        steps = steps_in(groups)
        yield "samples in a step", facts.samples_in(groups) / steps
        if tokens := total_of(groups, "tokens"):
            yield "tokens in a step", tokens / steps
        elif samples := facts.samples_in(groups):
            yield "elements in a sample", total_of(groups, "input_elements") / samples
    dtypes: Counter[str] = Counter()
    for call in facts.mean_step.calls:
        if call.flops and call.tensors:
            dtypes[call.tensors[0].dtype] += round(call.flops)
    if facts.mean_step.is_whole:
        yield from (("dtype of products", dtype) for dtype, _ in dtypes.most_common(1))
        names = (call.name for call in facts.mean_step.calls)
        yield "compiled", str(any("Compiled" in name for name in names))


def _of_loader(facts: Facts) -> Iterator[tuple[str, str]]:
    if loader := settings_of(facts, Phase.DATA):
        yield "num_workers", str(loader.workers)
        yield "batch_size", str(loader.batch_size or None)
        yield "persistent_workers", str(loader.is_persistent)
        yield "pin_memory", str(loader.is_pinned)
        yield "collate_fn", loader.collate


def _known(snapshot: Snapshot) -> dict[str, str | float]:
    """Return the run's settings by name. One that is missing is unknown, as it is in a recording
    from an earlier release."""
    facts = diagnose(snapshot).leader
    notes, gpus = facts.steps.notes, facts.accelerators
    known: dict[str, str | float] = dict([*_of_steps(facts), *_of_loader(facts)])
    known["ranks"] = str(max(max(each.world_size for each in snapshot.processes), 1))
    if notes.cores:
        known["cores"] = str(notes.cores)
        known["GPUs"] = f"{gpus.number} {gpus.model}".strip() if gpus.number else "none"
    if notes.settings.parameters:
        known["parameters"] = f"{notes.settings.parameters:,}"
    if notes.settings.threads:
        known["threads"] = str(notes.settings.threads)
        known["switches for debugging"] = ", ".join(notes.settings.switches) or "none"
    return known


def differ(old: str | float, new: str | float) -> bool:
    if isinstance(old, str) or isinstance(new, str):
        return old != new
    return min(old, new) > 0 and abs(new / old - 1) > _LEAST_CHANGE_OF_A_MEAN


def _text(value: str | float) -> str:
    return (
        value
        if isinstance(value, str)
        else f"{value:,.{0 if value >= 100 else 1}f}".removesuffix(".0")
    )


def side_by_side(old: Snapshot, new: Snapshot) -> list[tuple[Setting, bool]]:
    """Return each setting that is known of both runs, with whether it differs."""
    before, after = _known(old), _known(new)
    first, second = (diagnose(each).leader.steps.notes.environment for each in (old, new))
    for name in {**first, **second} if first and second else ():
        before[name], after[name] = (str(each.get(name, _NOT_SET)) for each in (first, second))
    return [
        (Setting(name, _text(value), _text(after[name])), differ(value, after[name]))
        for name, value in before.items()
        if name in after
    ]
