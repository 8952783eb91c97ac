"""GPU time beside torch.profiler's, and what collecting it costs. It needs a GPU.

CUPTI's clients leave state behind, so the contenders cannot take turns. They run in the order
that disturbs least: plain, recording, plain again, and the profiler.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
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
    for event in profiler.events():
        ns = 0 if event.is_user_annotation else sum(1000 * k.duration for k in event.kernels)
        while ns and event is not None:
            sums[event.name] += ns * event.is_user_annotation
            event = event.cpu_parent
    return sums


def rows() -> Iterator[Row]:
    if not torch.cuda.is_available():
        raise SystemExit("the suite gpu needs a GPU")
    model = Transformer(width=1024, depth=8).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    tokens, following = load_batch(16, 512)
    batch = tokens.cuda(), following.cuda()

    def step() -> None:
        train_on(batch, model, optimizer)

    time_steps(step)
    plain = time_steps(step)
    with tempfile.TemporaryDirectory() as directory:
        with recscope.label_modules(model), recscope.record(Path(directory), gpu=True):
            recorded = time_steps(step)
        ours = {row.path[-1]: row.gpu_ns or 0 for row in recscope.load(directory).stats()}
    after = time_steps(step)
    with recscope.label_modules(model), torch.profiler.profile() as profiler:
        profiled = time_steps(step)

    yield Row("GPU training step, recorded vs plain", recorded, plain, 1.03)
    yield Row("GPU training step, recorded vs under torch.profiler", recorded, profiled, 1)
    yield Row("GPU training step, after stopping vs before starting", after, plain, None)
    theirs = kernel_sums(profiler)
    for name in ("forward", "layers.0", "layers.7.linear1", "head", "Optimizer.step#AdamW.step"):
        yield Row(
            f"GPU time of {name} vs torch.profiler", [ours[name]], [theirs[name]], 1.03, near=True
        )
