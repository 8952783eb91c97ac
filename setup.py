"""Builds the plugin and the Python extension against the installed torch.

Sources are found by directory and flags come from tools/bazel/flags.bzl, as in
the Bazel build.
"""

import os
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import SetupError

FLAGS = runpy.run_path("tools/bazel/flags.bzl")
PLUGIN_DIRECTORIES = [
    "classes",
    "ops",
    "legacy_compat",
    "observers",
    "interface",
    "recording/format",
    "recording/read",
    "recording/write",
]
READER_DIRECTORIES = [
    "python/reader",
    "recording/format",
    "recording/read",
    "recording/analysis",
    "recording/export",
]
TORCH = ["-ltorch_cpu", "-lc10"]
MAX_JOBS = 8  # A compiler that reads LibTorch's headers takes about 1 GB.


def extension(name: str, directories: list[str], link_args: list[str]) -> Extension:
    return Extension(
        name,
        sources=sorted(str(file) for path in directories for file in Path(path).rglob("*.cpp")),
        include_dirs=[".", "include"],
        extra_compile_args=[*FLAGS["COPTS"], "-O2", "-g0", "-DNDEBUG"],
        extra_link_args=link_args,
        language="c++",
    )


PLUGIN = extension("recscope.librecscope", PLUGIN_DIRECTORIES, [*FLAGS["PLUGIN_LINKOPTS"], *TORCH])
BINDINGS = extension("recscope._C", ["python/csrc"], ["-ldl"])
READER = extension("recscope._reader", READER_DIRECTORIES, [])


class Build(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        if fullname.endswith("librecscope"):  # No Python module, so no ABI tag.
            return os.path.join(*fullname.split(".")) + ".so"
        return str(super().get_ext_filename(fullname))  # type: ignore[no-untyped-call]

    def run(self) -> None:
        try:
            import torch
            from torch.utils import cpp_extension
        except ImportError as error:
            raise SetupError(
                f"recscope is compiled against the torch that you run ({error}). Install torch, "
                "then run `pip install --no-build-isolation` so that the build can see it."
            ) from error

        PLUGIN.library_dirs += cpp_extension.library_paths()
        for target in self.extensions:  # The extensions take only pybind11 from there.
            for path in cpp_extension.include_paths():
                target.extra_compile_args += ["-isystem", path]
        cuda = runpy.run_path("tools/bazel/cuda_headers.py")["find"]()
        PLUGIN.extra_compile_args += cuda.flags()
        for part in cuda.missing:
            self.warn(f"building without {part}, whose headers were not found: set CUDA_HOME")
        self.force = True  # Files left in build/ may be for another torch.
        self.parallel = None  # Files are compiled in parallel instead.
        super().run()

        package = self._package_directory()
        shutil.copytree("include/recscope", package / "include/recscope", dirs_exist_ok=True)
        (package / "torch_version.txt").write_text(torch.__version__)

    def build_extensions(self) -> None:
        compile_in_turn = self.compiler.compile

        objects: dict[str, str] = {}  # Two of the libraries share sources.

        def compile_in_parallel(sources: list[str], **options: Any) -> list[str]:
            new = [source for source in sources if source not in objects]
            jobs = int(os.environ.get("MAX_JOBS", min(len(os.sched_getaffinity(0)), MAX_JOBS)))
            with ThreadPoolExecutor(jobs) as pool:
                made = pool.map(lambda one: compile_in_turn([one], **options)[0], new)
                objects.update(zip(new, made, strict=True))
            return [objects[source] for source in sources]

        self.compiler.compile = compile_in_parallel
        super().build_extensions()

    def _package_directory(self) -> Path:
        return Path(self.get_ext_fullpath(PLUGIN.name)).parent


setup(ext_modules=[PLUGIN, BINDINGS, READER], cmdclass={"build_ext": Build})
