"""Whether following each piece of advice makes its job faster."""

import tempfile
import time
from collections.abc import Callable, Iterator

import advice_jobs
import torch
from harness import Row

import recscope


def _record(job: Callable[[bool], None], followed: bool) -> tuple[list[str], int]:
    with tempfile.TemporaryDirectory() as directory:
        with recscope.record(directory):
            start = time.perf_counter_ns()
            job(followed)
            ns = time.perf_counter_ns() - start
        run = recscope.load(directory)
        return [each.advice for each in (*run.findings(), *run.opportunities())], ns


def rows() -> Iterator[Row]:
    torch.optim.SGD([torch.zeros(1)]).step()  # The first optimizer imports much.
    for words, job in advice_jobs.JOBS.items():
        advice, slow_ns = _record(job, followed=False)
        if any(words in each for each in advice):
            yield Row(
                f"{job.__name__}: followed / as it is", [_record(job, True)[1]], [slow_ns], 0.9
            )
        else:  # Some advice is only for some processors.
            print(f"{job.__name__} is not given its advice, but {advice}")
