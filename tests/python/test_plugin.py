"""Which plugin a process gets, how one is built, and what happens where none can be had.

A script stands in for the compiler. tools/test_install does all this with the real one.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import commands
import recscope
from commands import COMMAND, error_of, script
from recscope._plugin import prebuilt
from recscope._plugin.libtorch import LibTorch
from support import run_python

# It notes each link, which copies the real plugin, and fails while there is a file named broken.
COMPILER = """#!/bin/sh
cd "$(dirname "$0")"
case "$*" in *-fsyntax-only*) exit 1 ;; esac
if [ -e broken ]; then echo called >>failures; echo "error: no such thing" >&2; exit 1; fi
if [ "$1" = -shared ]; then sleep "${LINK_S:-0}"; echo linked >>links; cp real.so "$3"; fi
"""


class Install:
    """A copy of the package whose only plugin is for another torch."""

    def __init__(self, root):
        self.root = root
        self.package = shutil.copytree(Path(recscope.__file__).parent, root / "sïte dir/recscope")
        self.prebuilt = self.package / "prebuilt/local"
        shutil.rmtree(self.package / "prebuilt")
        self.prebuilt.mkdir(parents=True)
        (self.prebuilt / "torch_version.txt").write_text("2.0.1+cpu")
        shutil.copy(recscope.library_path(), root / "real.so")
        shutil.rmtree(self.package / "sources", ignore_errors=True)
        self.write_source("tools/bazel/flags.bzl", "COPTS = PLUGIN_LINKOPTS = []")
        self.write_source("ops/a.cpp", "")
        script(root, COMPILER, "c++").chmod(0o755)

    def write_source(self, name, text):
        (self.package / "sources" / name).parent.mkdir(parents=True, exist_ok=True)
        (self.package / "sources" / name).write_text(text)

    def count(self, name):
        return len((self.root / name).read_text().split()) if (self.root / name).exists() else 0


@pytest.fixture
def install(tmp_path, monkeypatch):
    made = Install(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(made.package.parent))
    monkeypatch.setenv("CXX", str(tmp_path / "c++"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RECSCOPE_CACHE_DIR", "~/my cäche/")
    monkeypatch.delenv("RECSCOPE_BUILD", raising=False)
    return made


def build(*options):
    result = subprocess.run([*COMMAND, "build", *options], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.removesuffix("\n")), result.stderr


def made_up_torch(root, version, layout="int a;"):
    (root / "include/ATen").mkdir(parents=True)
    (root / "version.py").write_text(f"__version__ = '{version}'\n")
    (root / "include/ATen/record_function.h").write_text(layout)
    (root / "include/ATen/Config.h").write_text(version)
    (root / "include/ATen/unused.h").write_text(version)
    return LibTorch(root)


@pytest.mark.parametrize(
    ("version", "layout", "fits"),
    [
        ("2.9.1+cu128", "int a;", True),
        ("2.9.0", "int a;", True),
        ("2.9.0a0+145a3a7", "int a;", True),
        ("2.9.2", "long a;", False),
        ("2.10.1", "int a;", False),
        ("2.91.1", "int a;", False),
    ],
)
def test_another_patch_is_accepted_only_if_its_headers_are_the_same(
    tmp_path, version, layout, fits
):
    built = made_up_torch(tmp_path / "built", "2.9.1+cpu")
    (directory := tmp_path / "prebuilt/one").mkdir(parents=True)
    (tmp_path / "prebuilt/.DS_Store").touch()
    included = [
        (built.include / "ATen" / name).resolve() for name in ("record_function.h", "Config.h")
    ]
    prebuilt.describe(directory, built, [*included, Path("/usr/include/stdio.h")])
    found = prebuilt.find(directory.parent, made_up_torch(tmp_path / "other", version, layout))
    assert found == (directory / "librecscope.so" if fits else None)


def test_build_has_nothing_to_do_where_a_plugin_fits(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert build() == (Path(recscope.library_path()), "")
    assert "RECSCOPE_BUILD=always" in error_of("build", "--force")


def test_many_processes_build_once_and_then_need_no_compiler(install, monkeypatch):
    monkeypatch.setenv("LINK_S", "2")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    ranks = [subprocess.Popen([*COMMAND, "build"], **pipes) for _ in range(4)]
    paths, notes = zip(*(rank.communicate(timeout=120) for rank in ranks), strict=True)
    assert install.count("links") == 1
    assert "".join(notes).count(f"building the plugin for torch {torch.__version__}, once") == 1

    monkeypatch.setenv("CXX", "no-such-compiler")
    plugin, said = build()
    assert (set(paths), said) == ({f"{plugin}\n"}, "")
    assert plugin.is_relative_to(install.root / "my cäche")


def test_a_change_of_the_sources_or_force_builds_again(install):
    first, _ = build()
    assert build("--force")[0] == first
    install.write_source("ops/a.h", "// Of a later release.")
    assert build()[0] != first and install.count("links") == 3


@pytest.mark.parametrize("damage", ["cut short", "emptied", "overwritten"])
def test_a_damaged_plugin_in_the_cache_is_built_again(install, monkeypatch, damage):
    plugin, _ = build()
    whole = plugin.read_bytes()
    kept = whole[: len(whole) // 4 * (damage != "emptied")]
    plugin.write_bytes(kept.ljust(len(whole) * (damage == "overwritten"), b"\0"))
    job = script(install.root, "import torch")
    with monkeypatch.context() as patch:
        patch.setenv("RECSCOPE_BUILD", "never")
        said = commands.recscope("run", job, status=2).stderr
        assert "is damaged" in said and "Run `recscope build`" in said
    assert f"{plugin} is damaged" in run_python("import torch, recscope").stderr
    assert (plugin.read_bytes() == whole, install.count("links")) == (True, 2)


def test_a_job_builds_in_place_of_a_plugin_that_does_not_load_and_imports_no_library(install):
    (install.prebuilt / "torch_version.txt").write_text(torch.__version__)
    (install.prebuilt / "librecscope.so").write_text("of another ABI")
    script(install.root, "raise SystemExit('a file of the job was run')", "platformdirs.py")
    code = """
        import sys, torch
        before = set(sys.modules)
        import recscope
        with recscope.record("run"), recscope.record_function("scope"):
            pass
        new = {name.partition(".")[0] for name in set(sys.modules) - before}
        new = {name for name in new - sys.stdlib_module_names if "_sysconfigdata" not in name}
        assert new <= {"recscope", "torch"}, new
        print(recscope.library_path())
    """
    assert "my cäche" in run_python(code).stdout
    assert recscope.load("run").stats()[0].path == ("scope",)


def test_build_finds_out_that_a_prebuilt_plugin_does_not_load(install, monkeypatch):
    (install.prebuilt / "torch_version.txt").write_text(torch.__version__)
    (install.prebuilt / "librecscope.so").write_text("of another ABI")
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "the prebuilt plugin does not load" in error_of("build")


@pytest.mark.parametrize("typed", ["./c++", "~/c++", "~/it's here"])
def test_the_compiler_may_be_named_as_users_type_it(install, monkeypatch, typed):
    shutil.copy(install.root / "c++", install.root / "it's here")
    monkeypatch.setenv("CXX", typed)
    assert build()[0].exists()


def test_the_log_of_a_failure_has_the_linkers_error_and_no_list_of_headers(install, monkeypatch):
    install.write_source("ops/a.cpp", "#include <cassert>")
    install.write_source("tools/bazel/flags.bzl", "COPTS, PLUGIN_LINKOPTS = [], ['-lnothing']")
    monkeypatch.setenv("RECSCOPE_CUDA", "0")
    monkeypatch.delenv("CXX")
    (install.root / "c++").unlink()  # PATH may have the working directory.
    commands.recscope("build", status=2)
    (log,) = install.root.glob("my cäche/*/failed.log")
    said = log.read_text().partition("\n")[2]
    assert "-lnothing" in said and "assert" not in said


def test_a_build_that_failed_is_tried_again_only_by_the_command(install):
    (install.root / "broken").touch()
    said = subprocess.run([*COMMAND, "build"], capture_output=True, text=True)
    (log,) = install.root.glob("my cäche/*/failed.log")
    assert said.returncode == 2 and str(log) in said.stderr
    assert "error: no such thing" in log.read_text()
    failures = install.count("failures")
    assert str(log) in error_of("run", script(install.root, "print('started')"))
    assert install.count("failures") == failures

    (install.root / "broken").unlink()
    assert build()[0].exists() and not log.exists()


@pytest.mark.parametrize(
    ("variable", "value", "advice"),
    [
        ("CXX", "no-such-compiler", "no C++ compiler (no-such-compiler). Install one"),
        ("RECSCOPE_BUILD", "never", "Run `recscope build`"),
        ("RECSCOPE_BUILD", "no", "must be always or never"),
        ("RECSCOPE_CACHE_DIR", "real.so/cache", "Set RECSCOPE_CACHE_DIR"),
    ],
)
def test_run_says_what_is_missing_before_the_job_starts(
    install, monkeypatch, variable, value, advice
):
    monkeypatch.setenv(variable, value)
    assert advice in error_of("run", script(install.root, "print('started')"))
    assert not Path("recscope-runs").exists()


@pytest.mark.parametrize("imports", ["torch, recscope", "recscope, torch"])
def test_labels_fall_back_to_pytorchs_with_one_warning(install, imports):
    code = f"""
        import {imports}
        import recscope._api.trainers
        from recscope import *

        @record_function("decorated")
        def work(recording: Recording | None = None):
            with record_function("inner", "args"):
                step()

        with torch.profiler.profile() as profiler:
            work()
        assert {{"decorated", "inner"}} <= {{event.name for event in profiler.events()}}
        assert Run.__module__ != "recscope._api.fallback"
        try:
            record("run")
        except ImportError as error:
            print(error)
    """
    result = run_python(code, CXX="no-such-compiler", PYTHONWARNINGS="error::RuntimeWarning")
    assert result.stderr.count("recscope: ") == 1 and "labels are PyTorch's own" in result.stderr
    assert "recscope.record needs the plugin" in result.stdout and "Install one" in result.stdout


@pytest.mark.parametrize(("version", "said"), [(None, "has none"), ("2.8.0", "2.9 or later")])
def test_with_no_torch_or_an_old_one_only_recording_is_refused(tmp_path, version, said):
    with recscope.record(tmp_path / "run"), recscope.record_function("scope"):
        pass
    if version:
        (made_up_torch(tmp_path / "torch", version).root / "__init__.py").touch()
    path = os.pathsep.join([str(Path(recscope.__file__).parent.parent), str(tmp_path)])

    def without_site_packages(*words):
        code = "import sys; from recscope._commands import main; sys.exit(main())"
        command = [sys.executable, "-S", "-c", code, *words]
        return subprocess.run(command, env={"PYTHONPATH": path}, capture_output=True, text=True)

    assert "scope" in without_site_packages("report", tmp_path / "run").stdout
    refused = without_site_packages("run", script(tmp_path, ""))
    assert refused.returncode == 2 and said in refused.stderr
