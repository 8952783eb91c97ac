"""Hooks are registered again and again, and never removed."""

import itertools
from collections.abc import Iterator

from recscope._analysis.blame import Blame, name_line
from recscope._analysis.claims import Claim
from recscope._analysis.facts import Facts
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.rules import slowdown

_LEAST_HOOKS = 200


def find(facts: Facts) -> Iterator[Claim]:
    """The hooks are counted each time that the model's calls have doubled. They pile up if the last
    three gains grow about as fast as the calls."""
    counts, line = facts.steps.notes.hooks
    gains = [after - before for before, after in itertools.pairwise(counts)][-3:]
    if len(gains) < 3 or not 0 < 1.5 * gains[0] <= gains[1] <= gains[2] / 1.5:
        return
    slower = next(slowdown.find(facts), None)
    if counts[-1] < _LEAST_HOOKS and not slower:
        return
    what = f", such as the function at {name_line(line)}" if line else ""
    sentence = f"The model's hooks pile up: it has had {counts[-1]:,}{what}."
    advice = "Register each hook once, or keep its handle and call remove() on it."
    claim = Claim("hooks", sentence, advice, where=Blame(line))
    if slower:
        yield claim._replace(
            sentence="{hooks} Steps have grown from {before} to {after}, which cost {cost}.",
            claimed=slower.claimed,
            phase=slower.phase,
            step=slower.step,
            least_ns=slower.least_ns,
            evidence={**slower.evidence, "hooks": sentence},
            covers_callees=True,
        )
    else:
        yield claim


RULE = Rule(for_each_process(find), findings=["hooks"])
