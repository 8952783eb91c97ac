"""torch.compile keeps compiling after the warm-up."""

from collections.abc import Iterator

from recscope._analysis.blame import line_of_phase
from recscope._analysis.claims import Claim, all_time_in
from recscope._analysis.facts import Facts
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.totals import total_of
from recscope._reading.phases import Phase

# A healthy job compiles again for a second shape, for evaluation, and for a last short batch.
_LEAST_STEPS = 4
_LEAST_SHARE = 0.05


def find(facts: Facts) -> Iterator[Claim]:
    groups = [group for group in facts.groups if group.steps_with(Phase.COMPILE)]
    if (steps := total_of(groups, "compilations")) >= _LEAST_STEPS:
        yield Claim(
            "recompiles",
            "torch.compile compiled again in {count} steps from {step} on, which cost "
            "{cost}{mostly}.",
            "Run with TORCH_LOGS=recompiles to see what changes. Pad shapes or mark them dynamic, "
            "and pass numbers that change as tensors.",
            all_time_in(groups, [Phase.COMPILE]),
            Phase.COMPILE,
            line_of_phase(facts, groups, Phase.COMPILE),
            min(group.first_step for group in groups),
            _LEAST_SHARE * facts.total_ns,
            {"count": f"{steps:,}"},
        )


RULE = Rule(for_each_process(find), findings=["recompiles"])
