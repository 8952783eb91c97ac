"""Jobs whose kernels take a known time, on a GPU or on the emulator.

Each is a generator that yields once it is set up, and after each step.
"""

import functools
import inspect
import itertools
import time
from typing import NamedTuple

import torch
from torch import nn

import recscope

WARM_UP = 4


@functools.cache
def _cycles_in_a_ms():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(50_000_000)  # So that the first event does not wait for the second kernel.
    start.record()
    torch.cuda._sleep(50_000_000)
    end.record()
    end.synchronize()
    return 50_000_000 / start.elapsed_time(end)


class Spin(torch.autograd.Function):
    """One kernel of `ms`, and one of twice that in the backward pass."""

    launched_ms = 0

    @staticmethod
    def launch(ms):
        Spin.launched_ms += ms
        torch.cuda._sleep(int(ms * _cycles_in_a_ms()))

    @staticmethod
    def forward(ctx, x, ms):
        ctx.ms = ms
        with torch.cuda.device(x.device):
            Spin.launch(ms)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        Spin.launch(2 * ctx.ms)
        return gradient, None


class Layer(nn.Linear):
    def __init__(self, ms, width=64):
        super().__init__(width, width, device="cuda")
        self.ms = ms

    def forward(self, x):
        return Spin.apply(super().forward(x), self.ms)


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        self.function(x)
        return x


def trainer(*layers, rows=8, width=64):
    model = nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    batch = torch.zeros(rows, width, device=next(model.parameters()).device)

    def update():
        optimizer.zero_grad()
        loss = model(batch).mean()
        loss.backward()
        optimizer.step()
        return loss

    return update


class Outcome(NamedTuple):
    run: recscope.Run
    step_ms: float
    idle_share: float  # If all of the device's work is that of Spin.
    cause: str | None  # The line that ends in "# cause".
    directory: object

    @property
    def findings(self):
        """A test's machine may really be busy, or slow to provide fresh memory."""
        return [x for x in self.run.findings() if x.kind not in ("cpu_contention", "slow_start")]

    @property
    def measured_idle_share(self):
        steps = self.run.steps()[WARM_UP:]
        return sum(step.device_idle_ns for step in steps) / len(steps) / 1e6 / self.step_ms


def record(directory, job, steps=60, options=None, **arguments):
    _cycles_in_a_ms()
    with recscope.record(directory, **options or {}):
        stepping = job(**arguments)
        list(itertools.islice(stepping, 1 + WARM_UP))
        torch.cuda.synchronize()
        start, Spin.launched_ms = time.perf_counter(), 0
        list(itertools.islice(stepping, steps - WARM_UP))
        torch.cuda.synchronize()
        ms = 1000 * (time.perf_counter() - start)
    lines, first = inspect.getsourcelines(job)
    marked = (first + i for i, line in enumerate(lines) if line.rstrip().endswith("# cause"))
    cause = next((f"{inspect.getsourcefile(job)}:{line}" for line in marked), None)
    idle_share = 1 - Spin.launched_ms / ms
    return Outcome(recscope.load(directory), ms / (steps - WARM_UP), idle_share, cause, directory)


def reads_each_loss():
    update = trainer(Layer(2), Layer(8))
    while True:
        yield
        update().item()


def hides_its_python():
    update = trainer(Layer(2), Call(lambda _: time.sleep(0.015)), Layer(8))
    while True:
        yield
        update()


def fills_the_queue():
    """The host is always ahead, by less than a backward pass."""
    update = trainer(*(Layer(0.15) for _ in range(250)))
    while True:
        yield
        update()


def keeps_the_device_half_busy():
    def dawdle(_):
        Spin.launch(0.5)
        until = time.perf_counter() + 0.001
        while time.perf_counter() < until:
            pass

    update = trainer(Layer(0.1), *(Call(dawdle) for _ in range(30)))
    while True:
        yield
        update()


def launches_tiny_kernels(fixed=False):
    update = trainer(*(nn.Linear(64, 64, device="cuda") for _ in range(100)), rows=1)
    if fixed:
        update = captured(update).replay
    while True:
        yield
        update()


def waits_in_forward(wait=torch.Tensor.item, fixed=False):
    def look(x):
        fixed or wait(x.sum())  # cause
        time.sleep(0.012)

    update = trainer(Layer(2), Call(look), Layer(8))
    while True:
        yield
        update()


def waits_twice():
    """Without the wait for the loss, the host would only wait longer for the other."""

    def look(x):
        for _ in range(200):
            x.sum().item()  # cause

    update = trainer(Layer(1), Call(look), Layer(2))
    while True:
        yield
        update().item()


def loads_slowly(ms):
    class Data(torch.utils.data.IterableDataset):
        def __iter__(self):
            while True:
                time.sleep(ms / 1000)  # cause
                yield 0

    update = trainer(Layer(10))
    yield
    for _ in torch.utils.data.DataLoader(Data()):
        update()
        yield


def uploads(is_pinned):
    update, batch = trainer(Layer(5)), torch.zeros(2**26 if is_pinned else 2**24)
    batch = batch.pin_memory() if is_pinned else batch
    while True:
        yield
        batch.to("cuda", non_blocking=is_pinned)  # cause
        update()


def works_outside_the_passes(fixed=False):
    update, weights = trainer(Layer(5)), torch.zeros(8, device="cuda")
    while True:
        yield
        loss = update()
        fixed or Spin.apply(weights, 10)  # cause
        loss.item()


def grows(factor):
    layers = Layer(2), Layer(4)
    update = trainer(*layers)
    for step in itertools.count():
        yield
        for layer in layers:
            layer.ms *= factor if step == 50 else 1
        update().item()


def stalls():
    update = trainer(layer := Layer(5))
    for step in itertools.count():
        yield
        layer.ms = 200 if step == 30 else 5
        update()


def captured(function):
    with torch.cuda.stream(torch.cuda.Stream()):
        function()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        function()
    return graph


def replays(pause_ms):
    graph = captured(trainer(Layer(5)))
    while True:
        yield
        time.sleep(pause_ms / 1000)  # cause
        graph.replay()
        Spin.launched_ms += 15


def spans_two_devices():
    class Across(Layer):
        def forward(self, x):
            return super().forward(x.to(self.weight.device))

    update = trainer(Layer(1), Across(9).to("cuda:1"))
    while True:
        yield
        update().item()


def multiplies():
    update = trainer(
        *(nn.Linear(4096, 4096, device="cuda") for _ in range(2)), width=4096, rows=128
    )
    while True:
        yield
        update()


def infers(python_ms=0):
    model, batch = Layer(2), torch.zeros(8, 64, device="cuda")
    while True:
        yield
        with torch.no_grad():
            Spin.apply(model(batch), 15).cpu()
        until = time.perf_counter() + python_ms / 1000
        while time.perf_counter() < until:
            pass


def infers_frozen():
    class Frozen(nn.Module):
        def forward(self, x):
            return Spin.apply(x, 10)

    model, batch = Frozen(), torch.zeros(8, device="cuda")
    while True:
        yield
        model(batch)


def computes_on_its_own_stream():
    stream = torch.cuda.Stream()

    def aside(_):
        with torch.cuda.stream(stream):
            Spin.launch(80)
        stream.synchronize()

    update = trainer(Layer(0.1), Call(aside))
    while True:
        yield
        update()


def works_now_and_then():
    update, weights = trainer(Layer(3)), torch.zeros(8, device="cuda")
    for step in itertools.count():
        yield
        loss = update()
        Spin.apply(weights, 100 if step % 10 == 5 else 0)  # cause
        loss.item()


def scales_its_gradients():
    model, batch = nn.Sequential(Layer(4)), torch.zeros(8, 64, device="cuda")
    optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0), torch.amp.GradScaler()
    while True:
        yield
        scaler.scale(model(batch).mean()).backward()
        scaler.step(optimizer)  # cause
        scaler.update()
        time.sleep(0.008)
