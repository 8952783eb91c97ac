"""How late each rank was over the run, with its phases and scopes, as data for the page."""

from typing import Any

from recscope._analysis.rules import straggler
from recscope._reading.phases import PHASES, by_name
from recscope._reading.ranks import Basis
from recscope._reading.snapshot import Snapshot

_MOST_COLUMNS = 96
# The ranks share this many rows of scopes, so that the page of a large job stays small.
_ROWS_IN_ALL = 32_768
_LEAST_ROWS = 8


def as_data(snapshot: Snapshot) -> dict[str, Any] | None:
    paces = snapshot.paces
    if len(paces.ranks) < 2 or paces.basis is Basis.WHOLE:
        return None
    rounds, count = paces.rounds, min(len(paces.rounds), _MOST_COLUMNS)
    heat = paces.native.heat(count)
    limit = max(_ROWS_IN_ALL // len(paces.ranks), _LEAST_ROWS)
    scopes = [snapshot.scopes_of(pace.process, limit) for pace in paces.ranks]
    nodes = sorted({scope.node for own in scopes for scope in own})
    index = {node: i for i, node in enumerate(nodes)}
    return {
        "unit": "step" if paces.basis is Basis.STEPS else "collective",
        "edges": [rounds[i * len(rounds) // count].first for i in range(count)]
        + [rounds[-1].first + rounds[-1].count],
        "numbering": straggler.numbering_of(snapshot).entries,
        "late": straggler.rank_of(snapshot),
        "phases": PHASES,
        "paths": [snapshot.path(node) for node in nodes],
        "limit": limit,
        "ranks": [
            {
                "rank": snapshot.processes[pace.process].rank,
                "host": snapshot.processes[pace.process].host,
                "heat": heat[i * count : (i + 1) * count],
                "phases": [ns // pace.count for ns in by_name(pace.phases).values()],
                "scopes": [[index[node], *figures] for node, *figures in scopes[i]],
            }
            for i, pace in enumerate(paces.ranks)
        ],
    }
