"""torch.compile keeps compiling after the warm-up, or compiles for most of the run."""

from collections.abc import Iterator

from recscope._analysis.blame import line_of_phase
from recscope._analysis.claims import Claim, whole
from recscope._analysis.facts import Facts
from recscope._analysis.sums import SECOND, time_in, total_of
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
            whole(groups, [Phase.COMPILE]),
            Phase.COMPILE,
            line_of_phase(facts, groups, Phase.COMPILE),
            min(group.first_step for group in groups),
            _LEAST_SHARE * facts.total_ns,
            {"count": f"{steps:,}"},
        )
    outside = facts.outside
    groups = [outside.startup, *facts.all_groups, outside.between, outside.tail]
    least_ns = max(SECOND, (facts.life_ns - outside.imports_ns - facts.stages.idle) / 2)
    if time_in(groups, [Phase.COMPILE]) >= least_ns:
        yield Claim(
            "compiling",
            "Compiling took {cost}{mostly}.",
            "Keep TORCHINDUCTOR_CACHE_DIR from run to run, compile only the block that repeats, or "
            "leave so short a job uncompiled.",
            whole(groups, [Phase.COMPILE]),
            Phase.COMPILE,
            line_of_phase(facts, groups, Phase.COMPILE),
            least_ns=least_ns,
        )
