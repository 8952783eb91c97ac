"""Backward time goes to the forward scope that caused it."""

import asyncio
import collections
import threading
import time

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from transformer import Transformer, load_batch

import recscope
from recordings import SlowBackward, stats
from recscope import load, record, record_function
from support import profile, scopes

pytestmark = pytest.mark.parametrize("ops", [False, True], ids=["scopes", "ops"])


class Slept(collections.defaultdict):
    """How long each scope's backward has slept: a floor that no noise can break."""

    def __init__(self):
        super().__init__(list)

    def layer(self, name, x):
        with record_function(name):
            return SlowBackward.apply(x.sin(), self[name])

    def check(self, directory, wall_ns, prefix=""):
        rows = stats(directory)
        for name, times in self.items():
            assert rows[prefix + name].backward_ns >= sum(times) > 0
        # No time counts twice, so no scope has another's.
        assert sum(row.backward_ns or 0 for row in rows.values() if len(row.path) == 1) <= wall_ns


def timed(function, *args, **kwargs):
    start = time.monotonic_ns()
    function(*args, **kwargs)
    return time.monotonic_ns() - start


def leaf():
    return torch.ones(2, requires_grad=True)


def test_accumulation_and_retain_graph(ops, tmp_path):
    slept, x = Slept(), leaf()
    with record(tmp_path, ops=ops):
        with record_function("forward"):
            losses = [slept.layer("b", slept.layer("a", x)).sum() for _ in range(2)]
        with record_function("no nodes"), torch.no_grad():
            x.sin()
        with record_function("backward"):
            wall = sum(timed(loss.backward, retain_graph=True) for loss in losses * 2)
    slept.check(tmp_path, wall, "forward/")
    rows = stats(tmp_path)
    assert [len(times) for times in slept.values()] == [4, 4]
    assert (
        rows["forward"].backward_ns > rows["forward/a"].backward_ns + rows["forward/b"].backward_ns
    )
    assert (rows["no nodes"].backward_ns, rows["backward"].backward_ns) == (None, None)


def test_what_has_no_forward_scope_is_unattributed(ops, tmp_path):
    log = []
    before = SlowBackward.apply(leaf(), log)
    with record(tmp_path, ops=ops):
        loss = SlowBackward.apply(before, log).sum()
        with record_function("backward"):
            loss.backward()
    rows = stats(tmp_path)
    assert rows["(unattributed)"].backward_ns >= sum(log)
    assert rows["backward"].backward_ns is None


def test_backward_inside_the_forward_scope(ops, tmp_path):
    log = []
    with record(tmp_path, ops=ops), record_function("step"):
        SlowBackward.apply(leaf(), log).sum().backward()
    assert stats(tmp_path)["step"].backward_ns >= log[0]


def test_forward_on_threads_that_have_exited(ops, tmp_path):
    slept, outputs = Slept(), []
    with record(tmp_path, ops=ops):
        for name in "ab":  # Both number their nodes from zero.
            thread = threading.Thread(target=lambda n=name: outputs.append(slept.layer(n, leaf())))
            thread.start()
            thread.join()
        wall = timed(sum(outputs).sum().backward)
    slept.check(tmp_path, wall)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(ops, reentrant, tmp_path):
    slept = Slept()

    def block(x):
        with record_function("rerun"):
            start = time.monotonic_ns()
            time.sleep(0.02)
            if torch._C._current_graph_task_id() != -1:
                slept["rerun"].append(time.monotonic_ns() - start)
        return slept.layer("b", slept.layer("a", x))

    with record(tmp_path, ops=ops):
        with record_function("forward"):
            loss = checkpoint(block, leaf(), use_reentrant=reentrant).sum()
        with record_function("backward"):
            wall = timed(loss.backward)
    slept.check(tmp_path, wall, "forward/CheckpointFunction/" if ops and reentrant else "forward/")
    rows = stats(tmp_path)
    assert wall >= rows["forward"].backward_ns >= sum(map(sum, slept.values()))
    assert rows["backward"].backward_ns is None


def test_double_backward(ops, tmp_path):
    second = []

    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return SlowBackward.apply(gradient * ctx.saved_tensors[0], second)

    slept, x, gradients = Slept(), leaf(), []
    with record(tmp_path, ops=ops):
        loss = slept.layer("forward", Twice.apply(x)).sum()
        with record_function("penalty"):
            wall = timed(lambda: gradients.extend(torch.autograd.grad(loss, x, create_graph=True)))
        wall += timed(gradients[0].sum().backward)
    slept["penalty"] = second
    slept.check(tmp_path, wall)


def test_hooks_are_their_nodes_only_with_ops(ops, tmp_path):
    with record(tmp_path, ops=ops):
        with record_function("forward"):
            y = leaf().sin()
        y.register_hook(lambda _: time.sleep(0.3))
        y.sum().backward()
    slow = [path for path, row in stats(tmp_path).items() if (row.backward_ns or 0) >= 0.3e9]
    assert slow == ["forward" if ops else "(unattributed)"]


def test_a_compiled_graph_is_charged_to_the_scope_around_its_call(ops, tmp_path):
    @torch.compile(backend="aot_eager", fullgraph=True)
    def compiled(x):
        with record_function("inside"):
            return x.sin().sum()

    with record(tmp_path, ops=ops):
        with record_function("call"):
            loss = compiled(leaf())
        wall = timed(loss.backward)
    rows = stats(tmp_path)
    (inside,) = (row for row in rows.values() if row.path[-1] == "inside")
    assert (inside.count, inside.backward_ns) == (1, None)
    assert 0 < rows["call"].backward_ns <= wall


def test_agrees_with_torch_profiler_on_the_same_run(ops, tmp_path):
    model = Transformer(width=64, depth=1)
    recscope.label_modules(model)
    with record(tmp_path, ops=ops), profile() as profiler:
        model(load_batch()[0]).sum().backward()
    theirs = profiler.profiler.kineto_results.events()
    made_at = {}  # The last operator that saw a number is the one that took it.
    for event in sorted(theirs, key=lambda event: event.start_ns()):
        if event.sequence_nr() >= 0 and event.fwd_thread_id() == 0:
            made_at[event.sequence_nr()] = event.start_ns()
    expected = collections.Counter()
    for event in theirs:
        if event.fwd_thread_id() and event.name().startswith("autograd::engine") == ops:
            for scope in scopes(profiler):
                if scope.start <= made_at.get(event.sequence_nr(), 0) <= scope.end:
                    expected[scope.name] += event.duration_ns()
    ours = {row.path[-1]: row.backward_ns for row in load(tmp_path).stats()}
    for name in ["embed", "layers.0", "layers.0.self_attn", "layers.0.linear1", "head"]:
        assert ours[name] == pytest.approx(expected[name], rel=0.1, abs=200_000)


def test_a_scope_is_not_charged_for_another_task_or_after_its_end(ops, tmp_path):
    slept, outputs = Slept(), []

    async def waiting():
        with record_function("waiting"):
            await asyncio.sleep(0.01)

    async def working():
        outputs.append(SlowBackward.apply(leaf(), []))
        await asyncio.sleep(0.02)
        outputs.append(slept.layer("working", leaf()))

    async def main():
        await asyncio.gather(waiting(), working())

    with record(tmp_path, ops=ops):
        asyncio.run(main())
        label = record_function("ended elsewhere").__enter__()
        thread = threading.Thread(target=label.__exit__, args=[None] * 3)
        thread.start()
        thread.join()
        outputs.append(SlowBackward.apply(leaf(), []))
        wall = timed(sum(outputs).sum().backward)
    slept.check(tmp_path, wall)
    rows = stats(tmp_path)
    assert (rows["waiting"].backward_ns, rows["ended elsewhere"].backward_ns) == (None, None)
