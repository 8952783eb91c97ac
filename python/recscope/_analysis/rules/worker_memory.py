"""A loader's workers copy the pages that they were forked with."""

from collections.abc import Iterator

from recscope._analysis.claims import Claim
from recscope._analysis.facts import Facts
from recscope._analysis.loaders.fetches import loading_line, most_workers
from recscope._analysis.rule import Rule, for_each_process
from recscope._reading.formatting import count_of, format_bytes
from recscope._reading.phases import Phase

# Python copies some tens of MiB in any forked process.
_LEAST_BYTES = 64 << 20
_LEAST_SHARE = 0.15


def find(facts: Facts) -> Iterator[Claim]:
    """This needs two workers or more. A lone worker also comes to own the pages that its parent has
    written to, which would look like copying."""
    if (number := most_workers(facts)) < 2 or not facts.steps.windows:
        return
    size = max((x.steps.notes.pages.copied_bytes for x in facts.workers.sampled), default=0)
    resident = max(window.rss_bytes for window in facts.steps.windows)
    if size >= max(_LEAST_BYTES, _LEAST_SHARE * resident):
        yield Claim(
            "worker_memory",
            f"Each of the {count_of(number, 'worker')} has copied up to {format_bytes(size)} of "
            "the memory that it shared with the job. Reading a Python object changes its "
            "reference count, and so copies its page.",
            "Keep the dataset in a few NumPy arrays, tensors or buffers of bytes, in place of "
            "many Python objects.",
            phase=Phase.DATA,
            where=loading_line(facts, Phase.DATA)[0],
        )


RULE = Rule(for_each_process(find), findings=["worker_memory"])
