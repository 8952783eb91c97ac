"""recscope.record_function under TorchScript."""

import io
import threading

import pytest
import torch
from torch import nn
from torch.nn.functional import relu

import recscope
from recscope import record_function
from support import jit, mark, names, open_at, paths, profile, run_python


class Model(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.label = record_function("attribute")

    @record_function("decorator")
    def forward(self, x):
        local = record_function("local", args="a=1")
        with recscope.record_function("outer") as outer:
            with local, local:
                x = relu(x)  # A global that only this module has.
            with self.label:
                return torch.mm(x, self.weight) * len(outer.name)


PATHS = ["outer", "outer/local", "outer/local/local", "outer/attribute"]
TRACED = ["decorator"] + [f"decorator/{path}" for path in PATHS]


def saved_and_loaded(module):
    file = io.BytesIO()
    jit.save(module, file)
    return jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("saved", [False, True], ids=["direct", "saved"])
@pytest.mark.parametrize("frozen", [False, True], ids=["plain", "frozen"])
@pytest.mark.parametrize("how", ["script", "trace"])
def test_keeps_the_labels(how, frozen, saved):
    model, x = Model().eval(), torch.rand(2, 3)
    compiled = jit.script(model) if how == "script" else jit.trace(model, x)
    compiled = jit.freeze(compiled) if frozen else compiled
    compiled = saved_and_loaded(compiled) if saved else compiled
    with profile() as profiler:
        results = [compiled(x) for _ in range(4)]  # The later runs are optimized.
    expected = PATHS if how == "script" else TRACED
    assert all(torch.equal(result, model(x)) for result in results)
    assert paths(profiler) == expected * 4
    assert paths(profiler, of="aten::mm") == expected[-1:] * 4


def test_a_traced_archive_runs_without_the_plugin(tmp_path):
    model = nn.Sequential(Model())
    recscope.label_modules(model)
    jit.save(jit.trace(model, torch.rand(2, 3)), tmp_path / "traced.pt")
    result = run_python(
        """
        import sys, torch
        from support import jit, names, profile
        with profile() as profiler:
            jit.load(sys.argv[1])(torch.rand(2, 3))
        print(*names(profiler))
        """,
        tmp_path / "traced.pt",
    )
    assert result.stdout == "0 decorator outer local local attribute\n"


def test_an_exception_leaves_nothing_open():
    model = jit.script(Model())
    with profile() as profiler:
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            model(torch.ones(2, 5))
        mark("after")
    assert (paths(profiler), open_at(profiler, "after")) == (PATHS, [])


def test_threads_that_share_a_scripted_label_each_get_their_scopes():
    model, x = jit.script(Model()), torch.rand(64, 3)
    threads = [threading.Thread(target=lambda: [model(x) for _ in range(200)]) for _ in range(3)]
    config = torch.profiler._ExperimentalConfig(profile_all_threads=True)
    with profile(experimental_config=config) as profiler:
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
    assert paths(profiler, of="aten::mm") == ["outer/attribute"] * 600


def test_a_label_is_an_argument_and_can_wait_for_a_future():
    @jit.script
    def call(label: record_function, future: torch.jit.Future[int]):
        with label:
            return label._call_end_callbacks_on_future(future)

    future = torch.futures.Future()
    with profile() as profiler:
        chained = call(record_function("call"), future)
        mark("pending")
        future.set_result(3)
        mark("done")
    assert (chained.wait(), names(profiler)) == (3, ["call"])
    assert (open_at(profiler, "pending"), open_at(profiler, "done")) == (["call"], [])


def test_a_scripted_label_is_no_legacy_call(tmp_path):
    jit.save(jit.script(Model()), tmp_path / "old.pt")
    report = recscope.migrate(tmp_path / "old.pt", tmp_path / "new.pt")
    assert (report.converted, report.left) == ((), ())
