"""What close-ups cost, and how right their layers, their arithmetic and their advice are."""

import tempfile
import time
from collections.abc import Callable, Iterator

import slow_jobs
import torch
import transformers
from harness import Row
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import recscope
from recscope._analysis.diagnosis import diagnose
from recscope._analysis.steps.totals import total_of


def _record(job: slow_jobs.Job) -> tuple[recscope.Run, int]:
    step, steps = job
    with tempfile.TemporaryDirectory() as directory:
        with recscope.record(directory):
            start = time.perf_counter_ns()
            for number in range(steps):
                step(number)
            ns = time.perf_counter_ns() - start
        return recscope.load(directory), ns


def _gains() -> Iterator[Row]:
    for kind, make in slow_jobs.JOBS.items():
        (run, slow_ns), (_, fixed_ns) = _record(make(False)), _record(make(True))
        costs = [x.cost_ns or 0 for x in (*run.findings(), *run.opportunities()) if x.kind == kind]
        yield Row(
            f"The stated gain of {kind} / the true one",
            [sum(costs)],
            [slow_ns - fixed_ns],
            1.33,
            near=True,
        )


def _models() -> Iterator[tuple[str, nn.Module, Callable[[], Tensor]]]:
    gpt = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
    tokens = torch.randint(50_000, (2, 64))
    yield "distilgpt2", gpt, lambda: gpt(tokens).logits.mean()
    sizes = [64, 128, 256, 512]
    config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=sizes)
    resnet = transformers.ResNetForImageClassification(config)
    images = torch.rand(4, 3, 224, 224)
    yield "ResNet-18", resnet, lambda: resnet(images).logits.mean()
    lstm = nn.Sequential(nn.Embedding(1000, 256), nn.LSTM(256, 256, 2, batch_first=True))
    words = torch.randint(1000, (32, 100))
    yield "an LSTM", lstm, lambda: lstm(words)[0].mean()


def _true_flops(loss_of: Callable[[], Tensor]) -> int:
    """PyTorch's counter knows neither the fused attention nor the fused LSTM of the CPU."""
    unfused = torch.backends.mkldnn.flags(enabled=False)
    with unfused, sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        torch.autograd.backward(loss_of())
    return int(counter.get_total_flops())


def _accuracy() -> Iterator[Row]:
    for name, model, loss_of in _models():
        job = slow_jobs.training(model, lambda _: loss_of(), 30)  # noqa: B023
        run, _ = _record(job)
        flops = sum(row.flops or 0 for row in run.operators())
        yield Row(
            f"FLOPs of {name} / the true count", [flops], [_true_flops(loss_of)], 1.02, near=True
        )
        with recscope.label_modules(model):
            exact, _ = _record(job)
        totals = [sum(step.duration_ns for step in each.steps()) / 30 for each in (run, exact)]
        shares = {x.path[1:]: (x.forward_ns + x.backward_ns) / totals[0] for x in run.layers()}
        errors = [
            abs(shares[x.path] - (x.total_ns + (x.backward_ns or 0)) / 30 / totals[1])
            for x in exact.stats()
            if x.module_class
        ]
        yield Row(
            f"The worst layer's error for {name} / 5 (points)",
            [100 * max(errors)],
            [5],
            1,
        )


def _cost() -> Iterator[Row]:
    step, _ = slow_jobs.small_batch(False)
    run, ns = _record((step, 20_000))
    cost_ns = total_of(diagnose(run._snapshot).leader.all_groups, "close_up_ns")
    yield Row("A run of all overhead / that without its close-ups", [ns], [ns - cost_ns], 1.003)


def rows() -> Iterator[Row]:
    yield from _gains()
    yield from _accuracy()
    yield from _cost()
