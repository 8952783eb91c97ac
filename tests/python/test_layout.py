"""The direction of the package's imports, and what its binaries link."""

import ast
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import recscope

PACKAGE = Path(recscope.__file__).parent

SHARED = {
    "_import_hook",
    "_launchers",
    "_library",
    "_names",
    "_output",
    "_plugin",
    "_timeout",
    "_warning",
}
# In each list, a part may import those before it and no others.
IN_THE_JOB = ["torch", "_C", "_torch_private", "_patching", "_labels", "_compile", "_capture"]
READING = ["_reader", "_reading", "_analysis", "_views", "_run", "_attach", "_commands"]
ALLOWED = {
    **{part: set() for part in SHARED},
    **{part: set(parts[:i]) for parts in (IN_THE_JOB, READING) for i, part in enumerate(parts)},
    "_legacy": {"torch", "_torch_private"},
    "_job": {*IN_THE_JOB, "_legacy"},
    "_fallback": {"torch"},
    "_trainers": {"_capture", "_views"},
    "transformers": {"_capture", "_trainers"},
    "lightning": {"_capture", "_trainers", "record_function"},
    "__init__": {"_fallback", "_job", "_legacy", "_run"},
    "__main__": {"_commands"},
}
EXCEPTIONS = {
    "_commands/migrate.py": {"_legacy"},
    "_library.py": {"torch"},  # Only to load the plugin.
}


def imported_parts(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import hides its direction"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for package, part, *_ in (f"{name}.".split(".") for name in names):
            if package in ("torch", "recscope") and part != "__version__":
                yield "torch" if package == "torch" else part


def wrong_imports(name, source):
    part = name.partition("/")[0].removesuffix(".py")
    allowed = {part, *SHARED, *ALLOWED[part], *EXCEPTIONS.get(name, ())}
    return sorted(set(imported_parts(source)) - allowed)


def test_imports_run_one_way():
    files = {str(file.relative_to(PACKAGE)): file.read_text() for file in PACKAGE.rglob("*.py")}
    assert len(files) > 50
    found = {name: wrong_imports(name, source) for name, source in files.items()}
    assert {name: wrong for name, wrong in found.items() if wrong} == {}


@pytest.mark.parametrize(
    ("name", "source", "wrong"),
    [
        ("_views/table.py", "def late():\n    import torch.nn", "torch"),
        ("_reading/rows.py", "from recscope._views.text import escape", "_views"),
        ("_labels/modules.py", "from recscope import _compile", "_compile"),
        ("_capture/record.py", "from recscope import load", "load"),
    ],
)
def test_the_check_sees_an_import_that_runs_backwards(name, source, wrong):
    assert wrong_imports(name, source) == [wrong]


def test_the_package_has_no_link_to_a_directory_or_out_of_itself():
    # Under Bazel, each file is itself a link to the one in the checkout.
    source = (PACKAGE / "__init__.py").resolve().parent
    files = (file.relative_to(PACKAGE) for file in PACKAGE.rglob("*.py"))
    assert [file for file in files if (PACKAGE / file).resolve() != source / file] == []


def dynamic_section(pattern):
    if shutil.which("readelf") is None:
        pytest.skip("readelf is not on PATH")
    (library,) = PACKAGE.glob(pattern)
    command = ["readelf", "--wide", "--dynamic", "--dyn-syms", library]
    text = subprocess.check_output(command, text=True)
    return re.findall(r"\(NEEDED\).*\[(.*)\]", text), re.findall(r" UND (\w+)", text)


@pytest.mark.parametrize("extension", ["_C*.so", "_reader*.so"])
def test_the_extensions_link_neither_libtorch_nor_the_plugin(extension):
    libraries, symbols = dynamic_section(extension)
    assert "PyErr_SetString" in symbols
    assert [name for name in libraries if re.search("torch|c10|recscope", name)] == []
    assert [name for name in symbols if re.search("3c10|2at|5torch|recscope", name)] == []


def test_the_plugin_links_no_python():
    libraries, symbols = dynamic_section("prebuilt/*/librecscope.so")
    assert "libc10.so" in libraries
    assert [name for name in [*libraries, *symbols] if re.search("^_?Py|python", name)] == []
