"""Moving off tensor handles one call site at a time."""

from pathlib import Path

import pytest
import torch

import recscope
from openers import OPERATORS
from support import jit, mark, names, open_at, profile, run_python

ops = torch.ops.recscope
ARCHIVES = Path(__file__).parent / "archives"
CONVERSIONS = [
    ("recscope-tensor", recscope.to_object_handle, "recscope-object"),
    ("profiler-tensor", recscope.to_object_handle, "recscope-object"),
    ("profiler-tensor", ops._to_profiler_handle, "profiler-object"),
    ("recscope-object", recscope.to_tensor_handle, "profiler-tensor"),
    ("profiler-object", recscope.to_tensor_handle, "recscope-tensor"),
]


@pytest.mark.parametrize(("opener", "convert", "closer"), CONVERSIONS)
def test_a_converted_handle_is_the_same_scope(opener, convert, closer):
    with profile() as profiler:
        converted = convert(OPERATORS[opener].enter("scope"))
        mark("original dropped")
        OPERATORS[closer].exit(converted)
        mark("after")
    assert names(profiler) == open_at(profiler, "original dropped") == ["scope"]
    assert open_at(profiler, "after") == []


def test_ending_either_handle_ends_both_in_torchscript():
    @jit.script
    def script(name: str):
        handle = torch.ops.recscope._record_function_enter_new(name)
        tensor = torch.ops.recscope._to_tensor_handle(handle)
        was_open = handle.is_open()
        torch.ops.recscope._to_object_handle(tensor).end()
        return was_open, handle.is_open()

    assert script("scope") == (True, False)


def test_converting_what_is_no_handle():
    with pytest.raises(RuntimeError, match=r"_to_object_handle: .* not a handle"):
        recscope.to_object_handle(torch.zeros(1))
    with pytest.raises(RuntimeError, match="expected a _RecordFunction, not Tensor"):
        recscope.to_tensor_handle(torch.zeros(1))


def test_pytorchs_own_handles_convert_too():
    run_python(
        """
        import torch, recscope
        from support import mark, open_at, profile

        stock, ours = torch.ops.profiler, torch.ops.recscope
        with profile() as profiler:
            a = recscope.to_object_handle(stock._record_function_enter("a"))
            b = recscope.to_tensor_handle(stock._record_function_enter_new("b"))
            mark("open")
            ours._record_function_exit(a), ours._record_function_exit(b)
            mark("after")
        assert (open_at(profiler, "open"), open_at(profiler, "after")) == (["a", "b"], [])
        """,
        RECSCOPE_OVERRIDE_PROFILER_OPS="0",
    )


@pytest.mark.parametrize(("name", "uses"), [(name, 3 * ("tensor" in name)) for name in OPERATORS])
def test_the_counter_counts_legacy_calls_only(name, uses):
    opener, before = OPERATORS[name], recscope.legacy_uses()
    handle = opener.enter("scope")
    opener.exit_on_future(handle, torch.futures.Future())
    opener.exit(handle)
    assert recscope.legacy_uses() - before == uses


def test_forbidding_makes_each_use_an_error():
    handle = ops._record_function_enter("scope")
    assert recscope.forbid_legacy_ops() is False
    try:
        for use in [
            lambda: torch.ops.profiler._record_function_enter("scope"),
            lambda: ops._record_function_exit(handle),
            lambda: ops._call_end_callbacks_on_jit_fut(handle, torch.futures.Future()),
        ] * 2:
            with pytest.raises(RuntimeError, match=r"forbidden.*_record_function_enter_new"):
                use()
        with torch.profiler.record_function("still fine"):
            pass
    finally:
        assert recscope.forbid_legacy_ops(False) is True


def test_the_environment_can_forbid_them():
    code = "import recscope, torch; torch.ops.profiler._record_function_enter('x')"
    assert "forbidden" in run_python(code, check=False, RECSCOPE_FORBID_LEGACY_OPS="1").stderr


@pytest.mark.parametrize(
    "use",
    [
        "torch.ops.profiler._record_function_enter('x')",
        f"jit.load({str(ARCHIVES / 'a_with_nested.pt')!r})(torch.ones(2, 3))",
    ],
    ids=["operator", "archive"],
)
def test_the_first_use_gives_one_deprecation_warning(use):
    result = run_python(f"""
        import warnings, recscope, torch
        from support import jit
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(3):
                {use}
        (warning,) = (each for each in caught if "tensor handle" in str(each.message))
        assert warning.category is DeprecationWarning
        assert "use profiler::_record_function_enter_new" in str(warning.message)
        """)
    assert result.stderr == ""
