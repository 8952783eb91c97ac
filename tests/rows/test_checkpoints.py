"""A rerun counts once, as the backward time of the scopes that first ran it."""

import functools
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils import checkpoint as checkpoints
from torch.utils.checkpoint import checkpoint

import recscope
from commands import recscope as command
from recordings import MS, stats
from recscope import load, record, record_function


def layer(name, ms, x):
    with record_function(name):
        time.sleep(ms / 1000)
        return x.sin()


def region(x):
    return layer("fast", 0, layer("slow", 50, x))


class Recompute(torch.autograd.Function):
    """A checkpoint of some other library's."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return region(x)

    @staticmethod
    def backward(ctx, gradient):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            return torch.autograd.grad(region(x), x, gradient)


def selective():
    return checkpoints.create_selective_checkpoint_contexts([torch.ops.aten.mm.default])


KINDS = {
    "reentrant": functools.partial(checkpoint, region, use_reentrant=True),
    "not reentrant": functools.partial(checkpoint, region, use_reentrant=False),
    "selective": functools.partial(checkpoint, region, use_reentrant=False, context_fn=selective),
    "another library's": Recompute.apply,
}


@pytest.mark.parametrize("ops", [False, True], ids=["scopes", "ops"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_rerun_is_no_call_and_goes_to_its_own_layer(kind, ops, tmp_path):
    with record(tmp_path, ops=ops), record_function("step"):
        for _ in range(2):
            KINDS[kind](torch.ones(2, requires_grad=True)).sum().backward()
    rows = [row for row in load(tmp_path).stats() if row.path[-1] in ("step", "slow", "fast")]
    step, slow, fast = sorted(rows, key=lambda row: -row.total_ns)
    assert [(row.path[-1], row.count) for row in (slow, fast)] == [("slow", 2), ("fast", 2)]
    assert step.backward_ns >= step.rerun_ns >= slow.rerun_ns >= 100 * MS > fast.rerun_ns
    assert step.self_ns + slow.total_ns + slow.backward_ns <= step.total_ns


def test_a_label_of_a_backward_function_keeps_its_row(tmp_path):
    class Inner(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            with torch.enable_grad():
                return layer("solve", 10, gradient)

    with record(tmp_path), record_function("step"):
        for _ in range(3):
            Inner.apply(torch.ones(2, requires_grad=True)).sum().backward()
    rows = stats(tmp_path)
    assert (rows["step/solve"].count, rows["step/solve"].self_ns) == (3, 0)
    assert rows["step"].backward_ns >= rows["step/solve"].total_ns >= 30 * MS
    assert rows["step"].rerun_ns is None


def test_a_first_run_from_before_the_recording_is_unattributed(tmp_path):
    with record(tmp_path / "first"):
        loss = KINDS["not reentrant"](torch.ones(2, requires_grad=True)).sum()
    with record(tmp_path / "second"):
        loss.backward()
    (row,) = load(tmp_path / "second").stats()
    assert (row.path, row.rerun_ns >= 50 * MS) == (("(unattributed)",), True)


def test_the_column_shows_only_where_something_was_rerun(tmp_path):
    for name, function in (("plain", region), ("saved", KINDS["reentrant"])):
        with record(tmp_path / name):
            function(torch.ones(2, requires_grad=True)).sum().backward()
        assert ("rerun" in recscope.load(tmp_path / name).table()) == (name == "saved")
    scopes = json.loads(command("report", tmp_path / "saved", "--json").stdout)["scopes"]
    assert scopes[0]["rerun_ns"] == stats(tmp_path / "saved")["slow"].rerun_ns


@pytest.mark.parametrize("kind", ["reentrant", "not reentrant"])
def test_a_checkpoint_that_is_handed_to_a_pool(kind, tmp_path):
    x = torch.ones(2, requires_grad=True)
    with record(tmp_path, follow_tasks=True), ThreadPoolExecutor(1) as pool:
        with record_function("step"):
            y = pool.submit(KINDS[kind], x).result()
        y.sum().backward()
    assert stats(tmp_path)["step/slow"].rerun_ns >= 50 * MS


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_generator_is_rerun_after_its_first_yield_too(is_reentrant, tmp_path):
    @record_function("stream")
    def stream(x):
        yield x.sin()
        time.sleep(0.05)
        yield x.cos()

    x = torch.ones(2, requires_grad=True)
    with record(tmp_path), record_function("step"):
        checkpoint(lambda x: sum(stream(x)), x, use_reentrant=is_reentrant).sum().backward()
    row = stats(tmp_path)["step/stream"]
    assert (row.count, row.rerun_ns >= 50 * MS) == (1, True)
