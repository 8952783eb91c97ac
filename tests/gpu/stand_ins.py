"""Builds the stand-ins, and drives the one for CUDA from inside a test's process."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent


def _current_revisions(header):
    """The library steps through a buffer by their sizes. Older ones are in another header."""
    for macro, record in (("KERNEL", "Kernel"), ("COPY", "Memcpy")):
        numbers = re.findall(rf"}} CUpti_Activity{record}(\d+);", header.read_text())
        yield f"-D{macro}_REVISION=CUpti_Activity{record}{max(map(int, numbers))}"


def build(part, source, output, *flags):
    """Return CUDA's include directories, or skip the test if `part` has no headers."""
    import pytest

    from recscope._plugin import cuda_headers

    found = cuda_headers.find()
    if part in found.missing:
        pytest.skip(f"the {part} headers were not found")
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-O1", "-shared", "-fPIC"]
    if part == "CUPTI":
        command += _current_revisions(Path(found.headers["cupti_activity.h"]))
    subprocess.run([*command, *found.flags(), *flags, HERE / source, "-o", output], check=True)
    return found.directories


class Cuda:
    """Make it before torch is imported, so that it is the first libcupti in the process."""

    def __init__(self):
        self.library = ctypes.CDLL(os.environ["STAND_IN"])
        self.library.useRealCupti(os.fsencode(os.environ["REAL_CUPTI"]))
        self.library.readClock.restype = ctypes.c_uint64
        self.library.takeLog.restype = self.library.callsLeftOut.restype = ctypes.c_char_p

    def set(self, **options):
        for name, value in options.items():
            self.library.setOption(name.encode(), ctypes.c_int64(value))

    def launch(self, name, ns, device=0, stream=7, count=1, how=""):
        self.library.launch(name.encode(), ctypes.c_uint64(ns), device, stream, count, how.encode())

    def flush(self):
        self.library.cuptiActivityFlushAll(0)

    def calls(self):
        """The calls since last time, without repeats."""
        calls = self.library.takeLog().decode().split()
        return [call for i, call in enumerate(calls) if calls[i - 1 : i] != [call]]
