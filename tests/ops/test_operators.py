"""Both forms of the operators, in both namespaces."""

import contextlib

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

from openers import OPENERS, OPERATORS
from support import jit, mark, names, open_at, operators, paths, profile, scopes

each_opener = pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)
each_operator = pytest.mark.parametrize("opener", OPERATORS.values(), ids=OPERATORS)


@each_opener
def test_scopes_nest_and_the_operators_are_no_events(opener):
    with profile() as profiler:
        outer = opener.enter("outer")
        opener.exit(opener.enter("inner"))
        future = torch.futures.Future()
        opener.exit_on_future(outer, future)
        future.set_result(None)
    assert (paths(profiler), operators(profiler)) == (["outer", "outer/inner"], [])


@each_opener
def test_args_reach_observers_that_ask_for_inputs(opener):
    with profile(record_shapes=True) as profiler:
        opener.exit(opener.enter("with", "batch=32"))
        opener.exit(opener.enter("without"))
    assert [event.num_inputs for event in scopes(profiler)] == [1, 0]


@each_opener
def test_names_are_text(opener):
    texts = ["café 🔥", 'a"b', "a\\b", "tab\t", "line\n", "x" * 10_000]
    with profile() as profiler:
        for text in [*texts, "nul\0byte"]:
            opener.exit(opener.enter(text))
    assert names(profiler) == [*texts, "nul\\x00byte"]


@each_opener
def test_a_future_ends_the_scope_and_passes_on_its_value(opener):
    future, value = torch.futures.Future(), object()
    with profile() as profiler:
        handle = opener.enter("call")
        chained = opener.exit_on_future(handle, future)
        mark("pending")
        future.set_result(value)
        mark("done")
    assert chained.wait() is value
    assert (open_at(profiler, "pending"), open_at(profiler, "done")) == (["call"], [])


@each_opener
def test_a_future_passes_on_its_error(opener):
    future = torch.futures.Future()
    with profile() as profiler:
        handle = opener.enter("call")
        chained = opener.exit_on_future(handle, future)
        future.set_exception(ValueError("boom"))
        mark("done")
    with pytest.raises((RuntimeError, ValueError), match="boom"):
        chained.wait()
    assert open_at(profiler, "done") == []


MODES = {
    "inference": torch.inference_mode,
    "fake": FakeTensorMode,
    "meta": lambda: torch.device("meta"),
    "decomposing": lambda: FlopCounterMode(display=False),
    "autocast": lambda: torch.autocast("cpu"),
}


@each_opener
@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_under_a_mode(opener, mode):
    with profile() as profiler:
        with mode():
            handle = opener.enter("scope")
            result = torch.ones(2, 3) + 1
            opener.exit(handle)
        mark("after")
    assert result.shape == (2, 3)
    assert (names(profiler), open_at(profiler, "after")) == (["scope"], [])


@each_opener
@pytest.mark.parametrize("mode", ["inference", "meta", "decomposing"])
@pytest.mark.parametrize("side", ["enter", "exit"])
def test_a_handle_crosses_a_mode(opener, mode, side):
    def at(place):
        return MODES[mode]() if place == side else contextlib.nullcontext()

    with profile() as profiler:
        with at("enter"):
            handle = opener.enter("scope")
        mark("inside")
        with at("exit"):
            opener.exit(handle)
        mark("after")
    assert (open_at(profiler, "inside"), open_at(profiler, "after")) == (["scope"], [])


def linear_in_scope(opener):
    enter, exit = opener.enter, opener.exit

    class Model(torch.nn.Linear):
        def forward(self, x):
            handle = enter("scope")
            x = torch.mm(x, self.weight)
            exit(handle)
            return x

    return Model(3, 3).eval()


@each_operator
@pytest.mark.parametrize("frozen", [False, True], ids=["plain", "frozen"])
@pytest.mark.parametrize("how", ["script", "trace"])
def test_torchscript_keeps_the_scope(opener, how, frozen):
    model, x = linear_in_scope(opener), torch.rand(2, 3)
    compiled = jit.script(model) if how == "script" else jit.trace(model, x)
    if frozen:
        compiled = jit.freeze(compiled)
    with profile() as profiler:
        results = [compiled(x) for _ in range(4)]  # The later runs are optimized.
    assert all(torch.equal(result, model(x)) for result in results)
    assert names(profiler) == ["scope"] * 4
    assert paths(profiler, of="aten::mm") == ["scope"] * 4
