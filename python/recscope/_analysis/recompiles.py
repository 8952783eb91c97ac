"""torch.compile keeps compiling after the warm-up."""

from collections.abc import Iterator

from recscope._analysis.blame import line_of_phase
from recscope._analysis.facts import Facts, time_in
from recscope._reading.rows import Finding
from recscope._reading.steps import Phase

# A healthy job compiles again for a second shape, for evaluation, and for a last short batch.
_LEAST_STEPS = 4
_LEAST_SHARE = 0.05


def find(facts: Facts) -> Iterator[Finding]:
    profiles = [profile for profile in facts.profiles if profile.compiling_steps]
    steps = sum(profile.compiling_steps for profile in profiles)
    ns = time_in(profiles, [Phase.COMPILE])
    if steps < _LEAST_STEPS or ns < _LEAST_SHARE * facts.total_ns:
        return
    where, first = line_of_phase(facts, Phase.COMPILE), profiles[0].first_step
    yield Finding(
        "recompiles",
        f"torch.compile compiled again in {steps:,} steps from step {facts.number(first):,} on, "
        f"which cost {facts.describe_cost(ns)}{where.clause}.",
        "Run with TORCH_LOGS=recompiles to see what changes. Pad shapes or mark them dynamic, and "
        "pass numbers that change as tensors.",
        facts.cost(ns),
        "compile",
        location=where.location,
        step=first,
    )
