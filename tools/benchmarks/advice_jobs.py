"""A job for each piece of advice that neither slow_jobs.py nor the scoreboard follows.

Each runs whole, as it is or with the advice `followed`, and gets through the same data either way.
"""

import functools
import random
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

_Job = Callable[[bool], None]

# By some words of the advice that each should be given.
JOBS: dict[str, _Job] = {}


def _advised(words: str) -> Callable[[_Job], _Job]:
    return functools.partial(JOBS.setdefault, words)


def _mlp(width: int = 256) -> nn.Module:
    return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))


def _train(model: nn.Module, losses: Iterable[Tensor]) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for loss in losses:
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()


def _train_on(batches: Iterable[Any]) -> None:
    model, rows = _mlp(), torch.rand(256, 256)
    _train(model, (model(rows).sum() for _ in batches))


@functools.cache
def _corpus() -> bytes:
    return bytes(random.Random(0).choices(b"abcdefgh ", k=1_000_000))


def _compress(level: int, times: int) -> int:
    return sum(len(zlib.compress(_corpus(), level)) for _ in range(times))


@_advised("Run it on smaller tensors")
def costly_operator(followed: bool) -> None:
    class Ranker(nn.Linear):
        def forward(self, input: Tensor) -> Tensor:
            scores = super().forward(input)
            return (scores[:, :64] if followed else scores).sort().values

    model, batch = Ranker(32, 2048), torch.rand(128, 32)
    _train(model, (model(batch).sum() for _ in range(100)))


@_advised("a fused module such as nn.LSTM")
def recurrence(followed: bool) -> None:
    class Unrolled(nn.LSTMCell):
        def forward(self, input: Tensor, hx: Any = None) -> Any:
            for frame in input:
                hx = super().forward(frame, hx)
            return hx

    model, batch = (nn.LSTM if followed else Unrolled)(16, 16), torch.rand(100, 4, 16)
    _train(model, (model(batch)[0].sum() for _ in range(100)))


@_advised("Put samples of similar length")
def ragged_batches(followed: bool) -> None:
    rows = [torch.randint(2, 500, (120 if i % 16 == 0 else 20 + i % 7,)) for i in range(1280)]
    rows = sorted(rows, key=len) if followed else rows
    model = nn.Sequential(nn.Embedding(500, 256), _mlp())
    batches = (nn.utils.rnn.pad_sequence(rows[i : i + 16], True) for i in range(0, 1280, 16))
    _train(model, (model(batch).sum() for batch in batches))


@_advised("move the wait to another thread")
def waiting_for_a_logger(followed: bool) -> None:
    def send() -> None:
        time.sleep(0.003)  # It stands for a round trip to a server.

    def batches(pool: ThreadPoolExecutor) -> Iterator[object]:
        for _ in range(300):
            if followed:
                pool.submit(send)
            else:
                send()
            yield None

    with ThreadPoolExecutor(4) as pool:
        _train_on(batches(pool))


@_advised("choose the batches in advance")
def slow_sampler(followed: bool) -> None:
    weights = [random.random() for _ in range(200_000)]

    def choose(count: int) -> list[int]:
        return random.choices(range(len(weights)), weights, k=count)

    def sampler() -> Iterator[list[int]]:
        chosen = choose(8 * 200) if followed else []
        for i in range(200):
            yield chosen[8 * i : 8 * i + 8] or choose(8)

    indices: Any = range(len(weights))
    _train_on(DataLoader(indices, batch_sampler=sampler()))


class _Pieces(Dataset[list[Tensor]]):
    def __init__(self, pieces: int) -> None:
        self.sample = list(torch.zeros(4096).chunk(pieces))

    def __len__(self) -> int:
        return 100

    def __getitem__(self, index: int) -> list[Tensor]:
        return [each.clone() for each in self.sample]


@_advised("Return a few large tensors")
def many_small_tensors(followed: bool) -> None:
    _train_on(DataLoader(_Pieces(1 if followed else 64), batch_size=None, num_workers=1))


@_advised("Make the DataLoader once, and not for each pass")
def loader_made_for_each_pass(followed: bool) -> None:
    def make() -> DataLoader[int]:
        indices: Any = range(10)
        return DataLoader(indices, num_workers=1, persistent_workers=True)

    kept = make()
    _train_on(batch for _ in range(30) for batch in (kept if followed else make()))


@_advised('torch.autocast("cpu", torch.bfloat16)')
def float32_beside_bfloat16_units(followed: bool) -> None:
    model, batch = _mlp(1024), torch.rand(512, 1024)
    call = torch.autocast("cpu", torch.bfloat16, enabled=followed)(model.__call__)
    _train(model, (call(batch).float().sum() for _ in range(40)))


@_advised("Do that once and keep the result")
def slow_start(followed: bool) -> None:
    if not followed:  # Otherwise it is kept from an earlier run.
        _compress(9, 40)
    _train_on(range(200))


@_advised("Make that cheaper, or leave it")
def slow_shutdown(followed: bool) -> None:
    _train_on(range(200))
    _compress(1 if followed else 9, 40)
