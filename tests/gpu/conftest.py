"""Runs code in a process that has the stand-in for the driver and CUPTI."""

import platform
import textwrap
from pathlib import Path

import pytest
from stand_ins import HERE, build

from support import run_python

PRELUDE = f"""
import sys
sys.path.insert(0, {str(HERE.absolute())!r})
import stand_ins
cuda = stand_ins.Cuda()
import os, threading, time, pytest, torch, recscope
from recscope import record_function
directory = sys.argv[1]

def recording(**options):
    return recscope.record(directory, gpu=True, **options)

def launch_in(scope, *args, **options):
    with record_function(scope):
        cuda.launch(*args, **options)

class Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        cuda.launch("gemm", 1000)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        cuda.launch("gemm", 2500)
        return gradient
"""


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    if platform.machine() != "x86_64":
        pytest.skip("the stand-in reads the TSC")
    library = tmp_path_factory.mktemp("cuda") / "libcupti.so.stand-in"
    flags = ["-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic"]
    includes = build("CUPTI", "cuda_stand_in.cpp", library, *flags)
    real = [file for path in includes for file in Path(path).parent.glob("lib*/libcupti.so.1?")]
    if not real:
        pytest.skip("there is no libcupti beside its headers")
    return {"STAND_IN": str(library), "REAL_CUPTI": str(real[0])}


@pytest.fixture
def run(variables, tmp_path):
    return lambda code: run_python(PRELUDE + textwrap.dedent(code), tmp_path, **variables)
