"""A rule: a function from facts to claims, with the kinds of finding that it can report."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from recscope._analysis.claims import Claim
from recscope._analysis.facts import Facts
from recscope._reading.snapshot import Snapshot

_FindInJob = Callable[[Snapshot, Sequence[Facts]], Iterator[tuple[Facts, Claim]]]


class Rule(NamedTuple):
    """`find` gets the run and the processes that are examined, and yields each claim with the
    process that it is about. The kinds are declared, so that each has a metric before it occurs."""

    find: _FindInJob
    findings: Sequence[str] = ()
    opportunities: Sequence[str] = ()


def with_rank(snapshot: Snapshot, facts: Facts, claim: Claim) -> Claim:
    """Give a claim the rank of its process, and name that rank if the job has several."""
    has_ranks = len({snapshot.processes[i].rank for i in snapshot.principals}) > 1
    prefix = f"Rank {facts.rank}: " if has_ranks and facts.rank is not None else ""
    return claim._replace(rank=facts.rank, sentence=prefix + claim.sentence)


def for_each_process(find: Callable[[Facts], Iterable[Claim]]) -> _FindInJob:
    """Adapt a function that looks at one process at a time, as most rules do."""

    def find_in_job(snapshot: Snapshot, examined: Sequence[Facts]) -> Iterator[tuple[Facts, Claim]]:
        for facts in examined:
            for claim in find(facts):
                yield facts, with_rank(snapshot, facts, claim)

    return find_in_job
