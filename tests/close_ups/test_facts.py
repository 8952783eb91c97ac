"""What close-ups record."""

import functools
import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import commands
import recscope
from recordings import MS, counts
from recscope._reading.snapshot import read_quietly
from support import events, profile


def train(directory, model, loss_of, steps=6, **options):
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    with recscope.record(directory, **options):
        for _ in range(steps):
            loss_of().backward()
            optimizer.step()
    return recscope.load(directory)


def close_ups(directory):
    return read_quietly(directory).steps_of(0).close_ups


def flops(run):
    return sum(row.flops or 0 for row in run.operators())


def output_of(model, inputs):
    output = model(inputs)
    return (output[0] if isinstance(output, tuple) else output).sum()


def encoder():
    return nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(16, 8), (3, 5, 16)),
        (lambda: nn.Linear(16, 8, bias=False), (16,)),
        (lambda: nn.Conv1d(4, 6, 3, padding="same"), (2, 4, 19)),
        (lambda: nn.Conv2d(4, 6, (3, 2), stride=2, padding=1, dilation=2), (2, 4, 17, 12)),
        (lambda: nn.ConvTranspose2d(4, 6, 3, stride=2), (2, 4, 7, 7)),
        (lambda: nn.Conv3d(2, 3, 2), (2, 2, 5, 5, 5)),
        (encoder, (2, 40, 32)),
        (lambda: nn.LSTM(8, 16, 2, bidirectional=True), (100, 3, 8)),
        (lambda: nn.GRU(8, 16), (10, 3, 8)),
    ],
)
def test_flops_are_those_of_pytorchs_counter(tmp_path, make, shape):
    model, inputs = make(), torch.rand(shape, requires_grad=True)
    run = train(tmp_path, model, lambda: output_of(model, inputs))
    # PyTorch's FLOP counter does not know the CPU's fused kernels.
    with torch.backends.mkldnn.flags(enabled=False), sdpa_kernel(SDPBackend.MATH):
        with FlopCounterMode(display=False) as counter:
            output_of(model, inputs).backward()
    assert flops(run) == pytest.approx(counter.get_total_flops(), rel=0.005)
    assert run.layers()[0].flops == pytest.approx(flops(run))


def test_flops_that_the_counter_gets_wrong(tmp_path):
    depthwise, images = nn.Conv2d(8, 8, 3, groups=8), torch.rand(2, 8, 12, 12, requires_grad=True)
    run = train(tmp_path / "depthwise", depthwise, lambda: depthwise(images).sum())
    assert flops(run) == 3 * 2 * 2 * 10 * 10 * 8 * 9

    linear, batch = nn.Linear(16, 16), torch.rand(4, 16, requires_grad=True)
    model, once = nn.Sequential(linear, nn.Linear(16, 16)), 2 * 4 * 16 * 16
    # The rerun stops as soon as the second product has saved its inputs.
    run = train(
        tmp_path / "rerun", model, lambda: checkpoint(model, batch, use_reentrant=False).sum()
    )
    assert flops(run) == 7 * once
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        run = train(tmp_path / "autocast", linear, lambda: (linear(batch) @ linear.weight).sum())
    assert flops(run) == 6 * once


@pytest.mark.slow
def test_flops_under_inductor(tmp_path):
    model, inputs = nn.Sequential(nn.Linear(32, 32), encoder()), torch.rand(2, 40, 32)
    eager, compiled = (
        train(tmp_path / "eager", model, lambda: model(inputs).sum()),
        torch.compile(model),
    )
    run = train(tmp_path / "compiled", model, lambda: compiled(inputs).sum())
    assert flops(run) == pytest.approx(flops(eager), rel=0.02)


class Dawdler(nn.Module):
    def forward(self, x):
        time.sleep(0.02)
        return x


def test_layers_and_operators_divide_a_mean_step(tmp_path):
    blocks = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))
    model = nn.Sequential(*blocks, nn.Sequential(Dawdler()))
    run = train(tmp_path, model, lambda: model(torch.ones(5, 8)).sum(), steps=12)
    layers = {row.path[1:]: row for row in run.layers()}
    assert list(layers) == [(), ("0",), ("1",), ("2",), ("3",), ("3", "3.0")]
    assert layers["3", "3.0"].module_class == "Dawdler"
    assert layers["3", "3.0"].forward_ns >= 15 * MS and layers["3", "3.0"].backward_ns == 0
    assert layers["1",].backward_ns > 0 and layers["1",].flops == 3 * 2 * 5 * 8 * 8

    (forward,) = (row for row in run.operators() if row.name == "aten::addmm")
    assert (forward.calls, forward.shapes, forward.dtypes) == (
        3,
        ((8,), (5, 8), (8, 8)),
        ("float32",) * 3,
    )
    assert forward.location.startswith(f"{__file__}:")
    assert sum(row.ns for row in run.operators()) < max(step.duration_ns for step in run.steps())
    assert set(counts(tmp_path)) == {"Optimizer.step#SGD.step"}


def test_samples_tokens_and_padding_are_counted_and_no_value_is_stored(tmp_path):
    model, secret = nn.Embedding(2_000_000, 1), 1_234_567
    ids = torch.tensor([[secret, 5, 6] + [0] * 7, [7, 8, 9, 3, 4, 2] + [0] * 4])
    run = train(tmp_path, model, lambda: (model(ids).sum() + model(ids.flip(1)).sum()) * secret)
    assert {(step.samples, step.tokens) for step in run.steps()} == {(4, 40)}
    rates = run.throughput()
    assert rates["tokens_per_s"] == pytest.approx(40 * rates["steps_per_s"])
    assert [(x.tokens, x.padding, x.spare_padding) for x in close_ups(tmp_path)] == [(40, 22, 16)]
    (file,) = tmp_path.iterdir()
    assert str(secret).encode() not in file.read_bytes()


@pytest.mark.parametrize(
    "ids", [torch.ones(2, 16), torch.arange(16)[None], torch.ones(16, 16).tril()]
)
def test_masks_and_positions_are_no_padding(tmp_path, ids):
    model = nn.Embedding(16, 1)
    train(tmp_path, model, lambda: model(ids.long()).sum())
    assert [each.tokens for each in close_ups(tmp_path)] == [0]


def test_they_come_ever_more_seldom_and_can_be_turned_off(tmp_path):
    model = nn.Linear(4, 4)
    train(tmp_path / "on", model, lambda: model(torch.ones(4)).sum(), steps=30)
    assert {3, 9, 27} <= {each.step for each in close_ups(tmp_path / "on") if each.is_whole}
    run = train(tmp_path / "off", model, lambda: model(torch.ones(4)).sum(), close_ups=False)
    assert run.layers() == run.operators() == []
    assert set(run.throughput()) == {"steps_per_s", "samples_per_s"}


def test_their_space_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("RECSCOPE_CLOSE_UPS", "always")
    model = nn.Linear(4, 4)

    def loss_of():
        return model(torch.ones(4)).sum() + sum(torch.ones(n).sum() for n in range(13_000))

    run = train(tmp_path, model, loss_of, steps=10)
    assert len(close_ups(tmp_path)) == 6
    assert not any(each.is_whole for each in close_ups(tmp_path))
    assert run.operators() and "flops_per_s" not in run.throughput()


@pytest.mark.parametrize("threads", [0, 3])
def test_a_short_job_that_does_not_train_has_them_too(tmp_path, threads):
    model = torch.no_grad()(nn.Linear(4, 4))
    with recscope.record(tmp_path), ThreadPoolExecutor(threads or 1) as pool:
        for _ in range(12):
            pool.submit(model, torch.ones(2, 4)).result() if threads else model(torch.ones(2, 4))
    assert flops(recscope.load(tmp_path)) == 2 * 2 * 4 * 4


def test_a_job_with_no_steps_gets_a_stretch(tmp_path):
    def has_one():
        torch.mm(torch.ones(8, 8), torch.ones(8, 8))
        return "aten::mm" in [row.name for row in recscope.load(tmp_path).operators()]

    with recscope.record(tmp_path):
        commands.wait_for(has_one)
    assert "a stretch of" in " ".join(
        commands.recscope("report", tmp_path, "--operators").stdout.split()
    )


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_other_threads_and_a_fork_are_left_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("RECSCOPE_CLOSE_UPS", "always")
    model, steps = nn.Linear(4, 4), iter(range(8))

    def loss_of():
        other = threading.Thread(target=torch.eye, args=[3])
        other.start()
        other.join()
        if next(steps) == 4:
            if os.fork() == 0:
                os._exit(int(torch.ones(7).sum()))
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        return model(torch.ones(4)).sum()

    run = train(tmp_path, model, loss_of, steps=8)
    assert 4 not in [each.step for each in close_ups(tmp_path)]
    assert {row.name for row in run.operators()} & {"aten::eye", "aten::linear"} == {"aten::linear"}


def test_the_samples_of_sequences_with_time_first_and_of_a_list_of_images(tmp_path):
    for make, is_batch_first in itertools.product((nn.LSTM, nn.GRU), (False, True)):
        cell = make(4, 4, batch_first=is_batch_first)
        compute = functools.partial(output_of, cell, torch.ones(35, 40, 4))
        run = train(tmp_path / f"{cell}", cell, compute)
        assert {step.samples for step in run.steps()} == {35 if is_batch_first else 40}

    class Detector(nn.Conv2d):
        def forward(self, images):
            return super().forward(torch.stack(images))

    model = Detector(3, 1, 1)
    run = train(tmp_path / "list", model, lambda: model([torch.ones(3, 4, 4)] * 16).sum())
    assert {step.samples for step in run.steps()} == {16}


def test_a_mask_of_keys_tells_the_padding_of_any_sequence(tmp_path):
    model, mask = encoder(), torch.arange(20) >= torch.tensor([[5], [10]])
    train(tmp_path, model, lambda: model(torch.ones(2, 20, 32), src_key_padding_mask=mask).sum())
    assert [(x.tokens, x.padding, x.spare_padding) for x in close_ups(tmp_path)] == [(40, 25, 20)]


def test_modules_that_are_made_for_one_call_keep_their_classes(tmp_path):
    class Net(nn.Linear):
        def forward(self, x):
            for kind in (nn.ReLU, nn.Tanh, nn.Sigmoid):
                x = kind()(super().forward(x))
            return x

    model = Net(4, 4)
    run = train(tmp_path, model, lambda: model(torch.ones(4)).sum())
    assert [row.module_class for row in run.layers()] == ["Net", "ReLU", "Tanh", "Sigmoid"]


def test_a_profiler_that_begins_during_one_sees_nothing_of_it(tmp_path, monkeypatch):
    monkeypatch.setenv("RECSCOPE_CLOSE_UPS", "always")
    model, steps, seen = nn.Sequential(nn.Sequential(nn.ReLU())), iter(range(6)), set()

    def loss_of():
        batch = torch.ones(4, requires_grad=True)
        if next(steps) != 4:
            return model(batch).sum()
        with profile(with_stack=True) as profiler:
            loss = model(batch).sum()
        seen.update(each.name for each in events(profiler))
        return loss

    train(tmp_path, nn.Linear(1, 1), loss_of)
    assert "aten::relu" in seen and not [name for name in seen if "layer_call" in name]
    assert 4 not in [each.step for each in close_ups(tmp_path) if each.is_whole]


def test_a_compiled_model_is_one_layer_of_its_own_class(tmp_path):
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    compiled = torch.compile(model, backend="aot_eager")
    run = train(tmp_path, model, lambda: compiled(torch.ones(2, 4)).sum(), steps=12)
    assert [(row.path, row.module_class) for row in run.layers()] == [
        (("Sequential",), "Sequential")
    ]


def test_a_close_up_asks_a_tensors_subclass_nothing(tmp_path, monkeypatch):
    """Python that ran inside the observer could collect garbage, which would deadlock."""
    asked = []

    class Spy(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(cls, operator, types, args, kwargs=None):
            asked.append(operator)
            return torch.device("cpu") if operator is torch.ops.prim.device.default else args[1]

    spy = torch.Tensor._make_wrapper_subclass(Spy, (4, 8), dispatch_device=True)
    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)

    def train():
        asked.clear()
        for _ in range(6):
            model(torch.add(spy, torch.ones(4, 8))).sum().backward()
            optimizer.step()
        return list(asked)

    plain = train()
    monkeypatch.setenv("RECSCOPE_CLOSE_UPS", "always")
    with recscope.record(tmp_path):
        assert train() == plain
    assert "aten::add" in {row.name for row in recscope.load(tmp_path).operators()}
