"""Tensor handles, and archives that PyTorch 1.10.2 saved with them."""

import json
from pathlib import Path

import pytest
import torch

import recscope
from support import jit, let_forks_finish, mark, names, open_at, profile, run_python

ARCHIVES = Path(__file__).parent / "archives"
EXPECTED = json.loads((ARCHIVES / "expected.json").read_text())
each_namespace = pytest.mark.parametrize("namespace", ["recscope", "profiler"])


def test_no_tensor_operation_damages_a_handle():
    run_python(
        """
        import sys, torch
        from support import mark, open_at, profile
        torch.ops.load_library(sys.argv[1])

        harmless = [
            lambda h: h.zero_(),
            lambda h: h.fill_(255),
            lambda h: h.random_(),
            lambda h: h.untyped_storage().fill_(7),
            lambda h: h.resize_(0),
        ]
        replacing = [
            lambda h: h.set_(),
            lambda h: h.share_memory_(),
            lambda h: h.resize_(1 << 22),
            lambda h: torch.ones(1 << 22, dtype=torch.uint8, out=h),
        ]
        for ops in (torch.ops.recscope, torch.ops.profiler):
            for damage in harmless + replacing:
                with profile() as profiler:
                    handle = ops._record_function_enter("scope")
                    damage(handle)
                    handle.zero_()
                    mark("damaged")
                    try:
                        ops._record_function_exit(handle)
                    except RuntimeError as error:
                        assert damage in replacing and "storage was replaced" in str(error)
                    mark("after")
                assert open_at(profiler, "damaged") == (["scope"] if damage in harmless else [])
                assert open_at(profiler, "after") == []
        """,
        recscope.library_path(),
    )


NO_HANDLES = {
    "placeholder": lambda handle: torch.zeros(1),
    "clone": torch.Tensor.clone,
    "empty": lambda handle: torch.empty(0, dtype=torch.uint8),
    "meta": lambda handle: handle.to("meta"),
    "sparse": lambda handle: torch.ones(1).to_sparse(),
    "gradient": lambda handle: torch.ones(1, requires_grad=True),
}


@each_namespace
@pytest.mark.parametrize("make", NO_HANDLES.values(), ids=NO_HANDLES)
def test_a_tensor_that_is_no_handle_gets_an_error(namespace, make):
    ops = getattr(torch.ops, namespace)
    tensor = make(ops._record_function_enter("scope"))
    with pytest.raises(RuntimeError, match=f"{namespace}::_record_function_exit: .* not a handle"):
        ops._record_function_exit(tensor)
    with pytest.raises(RuntimeError, match=f"{namespace}::_call_end_.* not a handle"):
        ops._call_end_callbacks_on_jit_fut(tensor, torch.futures.Future())


def test_a_view_of_a_handle_works_in_either_namespace():
    with profile() as profiler:
        handle = torch.ops.profiler._record_function_enter("scope")
        torch.ops.recscope._record_function_exit(handle.detach()[0])
        mark("after")
    assert open_at(profiler, "after") == []


@pytest.mark.parametrize("name", EXPECTED)
def test_an_old_archive_gives_its_output_and_labels(name):
    expected = EXPECTED[name]
    model = jit.load(ARCHIVES / name)
    for _ in range(4):  # The later runs are optimized.
        with profile() as profiler:
            output = model(torch.tensor(expected["input"]))
            mark("after")
            let_forks_finish("in_fork" in expected["labels"])
        assert output.tolist() == expected["output"]
        assert (names(profiler), open_at(profiler, "after")) == (expected["labels"], [])
