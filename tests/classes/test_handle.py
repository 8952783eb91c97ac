"""torch.classes.recscope._RecordFunction."""

import io

import pytest
import torch

import recscope  # noqa: F401
from support import jit, mark, names, open_at, paths, profile

RecordFunction = torch.classes.recscope._RecordFunction


def test_tells_its_name_args_and_state():
    handle = torch.ops.recscope._record_function_enter_new("step", "batch=32")
    assert (handle.name(), handle.args(), handle.is_open()) == ("step", "batch=32", True)
    handle.end()
    assert (handle.name(), handle.is_open()) == ("step", False)


def test_a_constructed_handle_begins_when_entered():
    handle = RecordFunction("later")
    with profile() as profiler:
        mark("before")
        assert not handle.is_open()
        handle.__enter__()
        mark("inside")
        handle.end()
    assert (open_at(profiler, "before"), open_at(profiler, "inside")) == ([], ["later"])


class Labelled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.kept = RecordFunction("kept")

    def forward(self, x):
        with torch.ops.recscope._record_function_enter_new("outer") as outer:
            with torch.classes.recscope._RecordFunction("inner", "args"), self.kept:
                if x.numel() == 0:
                    raise ValueError("empty")
                x = x + 1
        return x, outer.name(), outer.is_open()


def test_with_in_torchscript_survives_save_and_load():
    file = io.BytesIO()
    jit.save(jit.script(Labelled()), file)
    model = jit.load(io.BytesIO(file.getvalue()))
    with profile() as profiler:
        results = [model(torch.tensor(1)) for _ in range(3)]
    assert results == [(2, "outer", False)] * 3
    assert paths(profiler) == ["outer", "outer/inner", "outer/inner/kept"] * 3


def test_an_exception_in_torchscript_leaves_nothing_open():
    model = jit.script(Labelled())
    with profile() as profiler:
        with pytest.raises(torch.jit.Error, match="empty"):
            model(torch.ones(0))
        mark("after")
    assert names(profiler) == ["outer", "inner", "kept"]
    assert open_at(profiler, "after") == []
