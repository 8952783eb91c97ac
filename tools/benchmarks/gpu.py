"""GPU time beside torch.profiler's, and what collecting it costs. It needs a GPU.

CUPTI's clients leave state behind, so the contenders cannot take turns. They run in the order
that disturbs least: plain, recording, plain again, and the profiler.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from harness import Row
from transformer import Transformer, load_batch, train_on

import recscope

STEPS = 30


def time_steps(step: Callable[[], object]) -> list[float]:
    samples: list[float] = []
    for _ in range(STEPS):
        start = time.perf_counter_ns()
        step()  # It ends by reading the loss, which waits for the GPU.
        samples.append(time.perf_counter_ns() - start)
    return samples


def kernel_sums(profiler: Any) -> Counter[str]:
    """By the name of each label, the kernels of the operators inside it."""
    sums: Counter[str] = Counter()
    # Other events can claim an operator's kernels a second time.
    operators = {e.id: e for e in profiler.events() if e.name.startswith("aten::")}
    for event in operators.values():
        ns = sum(1000 * kernel.duration for kernel in event.kernels)
        while ns and event is not None:
            sums[event.name] += ns * event.is_user_annotation
            event = event.cpu_parent
    return sums


class Job:
    def __init__(self, width: int, batch: int, length: int) -> None:
        self.model = Transformer(width, depth=8).cuda()
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        tokens, following = load_batch(batch, length)
        self.batch = tokens.cuda(), following.cuda()

    def plain(self) -> list[float]:
        return time_steps(lambda: train_on(self.batch, self.model, self.optimizer))

    def recorded(self) -> tuple[list[float], dict[str, int]]:
        """Also return the GPU time of each scope."""
        with tempfile.TemporaryDirectory() as directory:
            with recscope.label_modules(self.model), recscope.record(directory, gpu=True):
                samples = self.plain()
            run = recscope.load(directory)
        if lost := {cause: n for cause, n in run.losses().items() if "GPU" in cause}:
            raise SystemExit(f"the recording has losses: {lost}")
        return samples, {row.path[-1]: row.gpu_ns or 0 for row in run.stats()}

    def profiled(self) -> tuple[list[float], Counter[str]]:
        with recscope.label_modules(self.model), torch.profiler.profile() as profiler:
            samples = self.plain()
        return samples, kernel_sums(profiler)


def rows() -> Iterator[Row]:
    if not torch.cuda.is_available():
        raise SystemExit("the suite gpu needs a GPU")
    # The GPU sets the pace of the large one, which hides most of any observer's cost.
    large, small = Job(1024, 16, 512), Job(128, 8, 64)
    large.plain()
    small.plain()
    plain, small_plain = large.plain(), small.plain()
    (recorded, ours), (small_recorded, _) = large.recorded(), small.recorded()
    small_after = small.plain()
    (profiled, theirs), (small_profiled, _) = large.profiled(), small.profiled()

    yield Row("Large step, recorded against plain", recorded, plain, 1.03)
    yield Row("Large step, recorded against under torch.profiler", recorded, profiled, None)
    yield Row("Small step, recorded against plain", small_recorded, small_plain, None)
    yield Row(
        "Small step, recorded against under torch.profiler", small_recorded, small_profiled, 1
    )
    yield Row("Small step, after stopping against before starting", small_after, small_plain, None)
    for name in ("forward", "layers.0", "layers.7.linear1", "head", "Optimizer.step#AdamW.step"):
        what = f"GPU time of {name}, against torch.profiler"
        yield Row(what, [ours[name]], [theirs[name]], 1.03, near=True)
