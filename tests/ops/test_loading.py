"""torch.ops.load_library, with no Python package imported."""

import shutil
import subprocess

import pytest

import recscope
from support import run_python

LIBRARY = recscope.library_path()
# Stock PyTorch's tensor handle is as large as the object that it points at.
IS_SERVED = """
        import sys, torch
        torch.ops.load_library(sys.argv[1])
        assert "recscope" not in sys.modules
        print(torch.ops.profiler._record_function_enter("x").numel() == 1)
        print(torch.ops.recscope._record_function_enter_new("x").name())
"""


@pytest.mark.parametrize(("switch", "served"), [(None, True), ("1", True), ("0", False)])
def test_serves_profiler_ops_silently_unless_switched_off(switch, served):
    environment = {} if switch is None else {"RECSCOPE_OVERRIDE_PROFILER_OPS": switch}
    result = run_python(
        IS_SERVED, LIBRARY, PYTHONWARNINGS="ignore::DeprecationWarning", **environment
    )
    assert (result.stdout.split(), result.stderr) == ([str(served), "x"], "")


def test_loads_twice_and_from_a_second_copy(tmp_path):
    copy = shutil.copy(LIBRARY, tmp_path / "a cöpy.so")
    result = run_python(
        """
        import sys, torch
        for path in sys.argv[1:]:
            torch.ops.load_library(path)
        import recscope
        print(torch.ops.recscope._record_function_enter_new("x").name())
        """,
        copy,
        copy,
        LIBRARY,
    )
    assert (result.stdout, result.stderr) == ("x\n", "")


def test_loads_inside_open_scopes():
    run_python(
        """
        import sys, torch
        from support import mark, open_at, profile

        ops, future = torch.ops.profiler, torch.futures.Future()
        on_future = ops._call_end_callbacks_on_jit_fut  # Looked up before the load.
        with profile() as profiler:
            with torch.profiler.record_function("label"):
                tensor = ops._record_function_enter("tensor")
                waiting = [ops._record_function_enter("a"), ops._record_function_enter_new("b")]
                torch.ops.load_library(sys.argv[1])
                waiting += [ops._record_function_enter("c"), ops._record_function_enter_new("d")]
                chained = [on_future(handle, future) for handle in waiting]
                ops._record_function_exit(tensor)
            mark("pending")
            future.set_result(1)
            mark("done")
        assert open_at(profiler, "pending") == ["a", "b", "c", "d"]
        assert open_at(profiler, "done") == []
        assert [each.wait() for each in chained] == [1] * 4
        """,
        LIBRARY,
    )


def test_a_script_that_ran_before_the_load_still_ends_its_scope():
    run_python(
        """
        import sys, torch
        from support import jit, mark, open_at, profile

        @jit.script
        def script(name: str, future: torch.jit.Future[int]):
            handle = torch.ops.profiler._record_function_enter_new(name)
            return handle, torch.ops.profiler._call_end_callbacks_on_jit_fut(handle, future)

        for _ in range(3):
            script("call", torch.futures.Future())
        torch.ops.load_library(sys.argv[1])
        future = torch.futures.Future()
        with profile() as profiler:
            kept = script("call", future)
            mark("pending")
            future.set_result(1)
            mark("done")
        assert (open_at(profiler, "pending"), open_at(profiler, "done")) == (["call"], [])
        """,
        LIBRARY,
    )


def test_needs_nothing_from_python():
    dynamic = subprocess.check_output(["readelf", "--wide", "--dynamic", "--dyn-syms", LIBRARY])
    assert b"libtorch_cpu.so" in dynamic
    assert [
        word for word in (b"libpython", b"torch_python", b" Py", b" _Py") if word in dynamic
    ] == []
