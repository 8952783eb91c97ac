"""Following each piece of advice for a GPU makes its job faster. test_causes.py has the rest."""

import contextlib
import time

import emulator
import jobs
import pytest
import torch
from jobs import Call, Layer, trainer
from torch import nn

pytestmark = pytest.mark.skipif(not emulator.is_loaded(), reason="tools/test_emulator runs these")


def repeating(*actions):
    while True:
        yield
        for action in actions:
            action()


def unfused_optimizer(followed):
    class Many(Layer):
        def __init__(self):
            super().__init__(0.05)
            self.more = nn.ParameterList(torch.zeros(8, device="cuda") for _ in range(200))

    model, batch = Many(), torch.zeros(8, 64, device="cuda")
    for each in model.more:
        each.grad = torch.zeros_like(each)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False, fused=followed)
    yield from repeating(lambda: model(batch).mean().backward(), optimizer.step)


def small_batch(followed):
    """A step is four small batches, or one that is four times as large."""
    layers = (nn.Linear(64, 64, device="cuda") for _ in range(50))
    update = trainer(*layers, rows=4 if followed else 1)
    yield from repeating(*[update] * (1 if followed else 4))


def large_update(followed):
    model = nn.Sequential(nn.Linear(8192, 8192, device="cuda"))
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    optimizer.register_step_pre_hook(lambda *_: jobs.Spin.launch(5))
    batch = torch.zeros(4 if followed else 1, 8192, device="cuda")
    update = [lambda: model(batch).mean().backward(), optimizer.step]
    yield from repeating(*update * (1 if followed else 4))


def operators_on_the_host(followed):
    table = torch.rand(512, 512, device="cuda" if followed else "cpu")
    yield from repeating(trainer(Layer(0.5), Call(lambda _: table @ table @ table)))


def waiting(wait, instead):
    def job(followed):
        def look(x):
            (instead if followed else wait)(x)
            time.sleep(0.012)

        yield from repeating(trainer(Layer(2), Call(look), Layer(8)))

    return job


def scaler(followed):
    model, batch = nn.Sequential(Layer(4)), torch.zeros(8, 64, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=0, fused=followed)
    scaler = torch.amp.GradScaler()
    yield from repeating(
        lambda: scaler.scale(model(batch).mean()).backward(),
        lambda: scaler.step(optimizer),
        scaler.update,
        lambda: time.sleep(0.008),
    )


def pageable_upload(followed):
    batch = torch.zeros(2**24, pin_memory=followed)
    yield from repeating(lambda: batch.to("cuda", non_blocking=followed), trainer(Layer(5)))


def pinned_upload(followed):
    batch, stream = torch.zeros(2**26, pin_memory=True), torch.cuda.Stream()

    def upload():
        with torch.cuda.stream(stream) if followed else contextlib.nullcontext():
            batch.to("cuda", non_blocking=True)

    yield from repeating(upload, trainer(Layer(5)))


def wide_upload(followed):
    batch = torch.zeros(2**26, dtype=torch.uint8 if followed else torch.float32, pin_memory=True)
    yield from repeating(lambda: batch.to("cuda", non_blocking=True), trainer(Layer(0.5)))


def float32_products(followed):
    torch.set_float32_matmul_precision("high" if followed else "highest")
    yield from jobs.multiplies()


def _pinned_copy(x):
    torch.empty(x.shape, pin_memory=True).copy_(x.detach(), non_blocking=True)


# By some words of the advice that each should be given.
JOBS = {
    "make it with fused=True": unfused_optimizer,
    "a larger batch than 1": small_batch,
    "Give the model a larger batch": large_update,
    "Move those tensors to the GPU": operators_on_the_host,
    "whose result has a fixed size": waiting(lambda x: x[x > 0], lambda x: x.masked_fill(x > 0, 0)),
    "Make the tensor on the GPU": waiting(
        lambda _: torch.ones(8).cuda(), lambda _: torch.ones(8, device="cuda")
    ),
    "into pinned memory with non_blocking": waiting(torch.Tensor.cpu, _pinned_copy),
    "if it only serves to time": waiting(lambda _: torch.cuda.synchronize(), lambda _: None),
    "A gradient scaler need not wait": scaler,
    "The host's memory is not pinned": pageable_upload,
    "Copy on a second stream": pinned_upload,
    "Send less, as in a smaller dtype": wide_upload,
    'set_float32_matmul_precision("high")': float32_products,
}


@pytest.mark.parametrize("words", JOBS)
def test_following_the_advice_makes_the_job_faster(tmp_path, request, words):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    slow = jobs.record(tmp_path / "slow", JOBS[words], steps=80, followed=False)
    advice = [each.advice for each in (*slow.findings, *slow.run.opportunities())]
    assert any(words in each for each in advice), advice
    fixed = jobs.record(tmp_path / "fixed", JOBS[words], steps=40, followed=True)
    print(f"{fixed.step_ms / slow.step_ms:.2f}x ", end="")
    assert fixed.step_ms < 0.9 * slow.step_ms
