"""What `import recscope` checks and offers."""

from pathlib import Path

import pytest

import recscope
from support import run_python


def test_reading_imports_no_torch(tmp_path):
    with recscope.record(tmp_path), recscope.record_function("scope"):
        pass
    code = """
        import sys, recscope
        run = recscope.load(sys.argv[1])
        assert run.stats()[0].path == run.events()[0].path == ("scope",) and run.table()
        assert "torch" not in sys.modules
    """
    run_python(code, tmp_path)


@pytest.mark.parametrize(
    "imports",
    ["import recscope, torch", "from recscope import *; import torch"],
)
def test_operators_and_labels_work_whichever_is_imported_first(imports):
    run_python(f"""
        {imports}
        assert torch.ops.recscope._record_function_enter_new("x").name() == "x"
        assert torch.classes.recscope._RecordFunction("y").name() == "y"
        handle = torch.ops.profiler._record_function_enter_new("z")
        for _ in range(2):
            torch.ops.profiler._record_function_exit._RecordFunction(handle)

        import recscope
        from compiling import label_paths, run
        from support import jit

        def function(x):
            with recscope.record_function("label"):
                return x + 1

        compiled = torch.compile(function, backend="eager", fullgraph=True)
        for made in (compiled, jit.script(function)):
            assert label_paths(run(made, torch.ones(1))) == ["label"]
    """)


def test_the_package_has_its_header_and_stubs():
    assert Path(recscope.include_path(), "recscope/recscope.h").is_file()
    assert Path(recscope.__file__).with_name("_C.pyi").is_file()


@pytest.mark.parametrize("dynamo_first", [False, True])
def test_dynamo_is_not_imported_and_either_order_works(dynamo_first):
    run_python(
        """
        import sys, torch
        if sys.argv[1] == "True":
            import torch._dynamo
        from recscope import label_modules, record_function
        from compiling import label_paths, run

        def function(x):
            with record_function("label"):
                return x + 1

        record_function("decorated")(function)(torch.ones(1))
        label_modules(torch.nn.Sequential(torch.nn.ReLU()))
        assert ("torch._dynamo" in sys.modules) == (sys.argv[1] == "True")
        compiled = torch.compile(function, backend="eager", fullgraph=True)
        assert label_paths(run(compiled, torch.ones(1))) == ["label"]
        """,
        dynamo_first,
    )
