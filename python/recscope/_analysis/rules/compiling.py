"""torch.compile takes most of the run."""

from collections.abc import Iterator

from recscope._analysis.blame import line_of_phase
from recscope._analysis.claims import Claim, all_time_in
from recscope._analysis.facts import Facts
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.totals import SECOND, time_in
from recscope._reading.phases import Phase


def find(facts: Facts) -> Iterator[Claim]:
    outside = facts.outside
    groups = [outside.startup, *facts.all_groups, outside.between, outside.tail]
    least_ns = max(SECOND, (facts.life_ns - outside.imports_ns - facts.stages.idle) / 2)
    if time_in(groups, [Phase.COMPILE]) >= least_ns:
        yield Claim(
            "compiling",
            "Compiling took {cost}{mostly}.",
            "Keep TORCHINDUCTOR_CACHE_DIR from run to run, compile only the block that repeats, or "
            "leave so short a job uncompiled.",
            all_time_in(groups, [Phase.COMPILE]),
            Phase.COMPILE,
            line_of_phase(facts, groups, Phase.COMPILE),
            least_ns=least_ns,
        )


RULE = Rule(for_each_process(find), findings=["compiling"])
