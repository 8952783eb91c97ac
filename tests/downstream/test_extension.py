"""A C++ extension that is compiled against the installed header and library."""

import os
import subprocess
from pathlib import Path

import torch
from torch.utils.cpp_extension import include_paths, library_paths

import recscope


def test_its_scopes_nest_under_those_of_python(tmp_path):
    libraries = [os.path.dirname(recscope.library_path()), *library_paths()]
    subprocess.run(
        [
            *(os.environ.get("CXX", "c++"), "-std=c++20", "-shared", "-fPIC", "-DNDEBUG"),
            *(f"-I{path}" for path in [recscope.include_path(), *include_paths()]),
            *(Path(__file__).with_name("extension.cpp"), "-o", tmp_path / "extension.so"),
            *(f"-L{path}" for path in libraries),
            *("-lrecscope", "-ltorch_cpu", "-lc10"),
        ],
        check=True,
    )
    torch.ops.load_library(tmp_path / "extension.so")
    with recscope.record(tmp_path), recscope.record_function("outer"):
        assert torch.ops.extension.twice(21) == 42
    inner = recscope.load(tmp_path).events()[-1]
    assert (inner.path, inner.args) == (("outer", "twice"), "21")
