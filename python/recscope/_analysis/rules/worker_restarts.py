"""A loader starts its workers again for each pass."""

from collections.abc import Iterator

from recscope._analysis.blame import Blame
from recscope._analysis.claims import Claim, all_time_in
from recscope._analysis.facts import Facts
from recscope._analysis.loaders.advice import fetching_ns
from recscope._analysis.loaders.fetches import LoadedBy, settings_of, worker_fetches
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.totals import MS, time_in
from recscope._reading.notes import LoaderSettings
from recscope._reading.phases import Phase
from recscope._reading.steps import Group

_LEAST_STARTS = 3
_LEAST_SHARE, _LEAST_COST_NS = 0.1, 250 * MS


def _share_of_starting(facts: Facts, phase: Phase, workers: int) -> float:
    """Return the share of a phase that goes into starting workers.

    No sample is taken while the process forks, so that share is the rest, once the waits for
    batches are taken out. Those waits count only up to the time that the workers spent fetching.
    """
    waiting_ns = sum(
        each.ns
        for each in facts.steps.loading()
        if each.phase == phase
        and not {"_get_iterator", "_shutdown_workers"}
        & {frame.function for frame in facts.steps.stack(each.frame)}
    )
    fetch_ns = fetching_ns(facts, worker_fetches(facts, phase), LoadedBy.WORKERS) / workers
    total_ns = sum(group.host_phases[phase] for group in facts.all_groups)
    return max(1 - min(waiting_ns, fetch_ns) / max(total_ns, 1), 0)


def find(facts: Facts) -> Iterator[Claim]:
    claimed: dict[tuple[Group, Phase], float] = {}
    loaders: dict[LoaderSettings, float] = {}
    for phase in (Phase.DATA, Phase.EVALUATION_DATA):
        loader = settings_of(facts, phase)
        if loader and loader.workers and loader.starts >= _LEAST_STARTS:
            share = _share_of_starting(facts, phase, loader.workers)
            claimed |= {part: ns * share for part, ns in all_time_in(facts.groups, [phase]).items()}
            loaders[loader] = loaders.get(loader, 0) + share * time_in(facts.groups, [phase])
    if not (loaders := {each: ns for each, ns in loaders.items() if ns}):
        return
    loader = max(loaders, key=loaders.__getitem__)
    yield Claim(
        "worker_restarts",
        "Workers were started again for each pass over the data, {starts} times{mostly}, which "
        "cost {cost}.",
        "Make the DataLoader once, and not for each pass."
        if loader.is_persistent
        else "Make each DataLoader once, with persistent_workers=True.",
        claimed,
        Phase.DATA,
        Blame(loader.line),
        least_ns=max(_LEAST_SHARE * facts.total_ns, _LEAST_COST_NS),
        evidence={"starts": f"{sum(each.starts for each in loaders):,}"},
        covers_callees=True,
    )


RULE = Rule(for_each_process(find), findings=["worker_restarts"])
