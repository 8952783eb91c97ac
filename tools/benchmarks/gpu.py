"""GPU time beside torch.profiler's, and what collecting it costs. It needs a GPU.

CUPTI's clients leave state behind, so the contenders cannot take turns. This process runs plain,
recording and plain again. torch.profiler runs afterwards in another, which is this file as a
script. RECSCOPE_KEEP_DIR names a directory in which to keep the recordings and the reference.
"""

import contextlib
import json
import os
import subprocess
import sys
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

    def recorded(self, directory: Path) -> tuple[list[float], dict[str, int]]:
        """Also return the GPU time of each scope."""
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


def warm_jobs() -> tuple[Job, Job]:
    # The GPU sets the pace of the large one, which hides most of any observer's cost.
    large, small = Job(1024, 16, 512), Job(128, 8, 64)
    large.plain()
    small.plain()
    return large, small


def write_reference(file: Path) -> None:
    torch.set_num_threads(1)  # As run.py does.
    large, small = warm_jobs()
    (samples, kernels), (small_samples, _) = large.profiled(), small.profiled()
    file.write_text(json.dumps({"large": samples, "small": small_samples, "kernels": kernels}))


def rows() -> Iterator[Row]:
    if not torch.cuda.is_available():
        raise SystemExit("the suite gpu needs a GPU")
    kept = os.environ.get("RECSCOPE_KEEP_DIR")
    with contextlib.nullcontext(kept) if kept else tempfile.TemporaryDirectory() as directory:
        yield from compare(Path(directory))


def compare(directory: Path) -> Iterator[Row]:
    large, small = warm_jobs()
    plain, small_plain = large.plain(), small.plain()
    recorded, ours = large.recorded(directory / "large")
    small_recorded, _ = small.recorded(directory / "small")
    small_after = small.plain()
    yield Row("Large step, recorded against plain", recorded, plain, 1.03)
    yield Row("Small step, recorded against plain", small_recorded, small_plain, None)
    yield Row("Small step, after stopping against before starting", small_after, small_plain, 1.05)

    del large, small
    torch.cuda.empty_cache()  # The other process needs as much of the GPU's memory.
    file = directory / "reference.json"
    subprocess.run([sys.executable, __file__, file], check=True)
    reference = json.loads(file.read_text())
    theirs = Counter(reference["kernels"])
    against = "recorded against under torch.profiler"
    yield Row(f"Large step, {against}", recorded, reference["large"], None)
    yield Row(f"Small step, {against}", small_recorded, reference["small"], 1)
    for name in ("forward", "layers.0", "layers.7.linear1", "head", "Optimizer.step#AdamW.step"):
        what = f"GPU time of {name}, against torch.profiler"
        yield Row(what, [ours[name]], [theirs[name]], 1.03, near=True)


if __name__ == "__main__":
    write_reference(Path(sys.argv[1]))
