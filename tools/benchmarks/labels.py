"""The cost of one empty scope."""

from collections.abc import Iterator
from typing import Any

import nvtx
import torch
from harness import Row, Sampler, google_benchmark, interleave, statement
from torch._C._profiler import _RecordFunctionFast

from recscope import record_function, replace_torch_labels


def scope(label: Any, number: int) -> Sampler:
    return statement('with label("layer"): pass', number, label=label)


def profile() -> torch.profiler.profile:
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])


def _profiled(sampler: Sampler) -> Sampler:
    def sample() -> float:
        with profile():
            return sampler()

    return sample


def _replaced(sampler: Sampler) -> Sampler:
    def sample() -> float:
        with replace_torch_labels():
            return sampler()

    return sample


def rows() -> Iterator[Row]:
    idle = interleave(
        {
            "ours": scope(record_function, 100_000),
            "torch.profiler.record_function": scope(torch.profiler.record_function, 2_000),
            "_RecordFunctionFast": scope(_RecordFunctionFast, 50_000),
            "nvtx.annotate": scope(nvtx.annotate, 50_000),
            "replaced": _replaced(scope(torch.profiler.record_function, 30_000)),
        },
        rounds=41,
    )
    targets = {"torch.profiler.record_function": 40, "_RecordFunctionFast": 1.7, "nvtx.annotate": 1}
    for peer, target in targets.items():
        yield Row(f"Idle, against {peer}", idle["ours"], idle[peer], target, cheaper=True)
    stock = idle["torch.profiler.record_function"]
    yield Row("PyTorch's label, replaced against stock", idle["replaced"], stock, 10, cheaper=True)

    profiled = interleave(
        {
            "ours": _profiled(scope(record_function, 10_000)),
            "peer": _profiled(scope(_RecordFunctionFast, 10_000)),
        },
        rounds=21,
    )
    yield Row(
        "Under torch.profiler, against _RecordFunctionFast", profiled["ours"], profiled["peer"], 1.2
    )

    cpp = google_benchmark("^idle")
    yield Row(
        "C++ idle, against RECORD_USER_SCOPE", cpp["idleScope"], cpp["idleRecordUserScope"], 1
    )
