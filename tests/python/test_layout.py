"""The direction of the package's imports, and what its binaries link."""

import ast
import graphlib
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import recscope

PACKAGE = Path(recscope.__file__).parent

SHARED = {"_common", "_plugin"}
# In each list, a part may import those before it and no others.
IN_THE_JOB = ["torch", "_C", "_torch", "_labels", "_compile", "_capture"]
READING = ["_reader", "_reading", "_analysis", "_views", "_api.run", "_attach", "_commands"]
ALLOWED = {
    **{part: set() for part in SHARED},
    **{part: set(parts[:i]) for parts in (IN_THE_JOB, READING) for i, part in enumerate(parts)},
    "_legacy": {"torch", "_torch"},
    "_api.job": {*IN_THE_JOB, "_legacy"},
    "_api.__init__": set(),
    "_api.fallback": {"torch"},
    "_api.trainers": {"_capture", "_views"},
    "transformers": {"_capture", "_api.trainers"},
    "lightning": {"_capture", "_api.trainers", "record_function"},
    "__init__": {"_api.fallback", "_api.job", "_legacy", "_api.run"},
    "__main__": {"_commands"},
}
EXCEPTIONS = {
    "_commands/migrate.py": {"_legacy"},
    "_plugin/loader.py": {"torch"},  # Only to load the plugin.
}


def imported_names(source):
    """Yield what it imports, even inside a function."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import hides its direction"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def module_of(file_name):
    return "recscope." + file_name.removesuffix(".py").replace("/", ".")


def part_of(name):
    """Each module of _api is a part of its own."""
    package, *rest = name.split(".")
    return package if package != "recscope" else ".".join(rest[: 1 + (rest[:1] == ["_api"])])


def wrong_imports(name, source):
    part = part_of(module_of(name))
    ours = (each for each in imported_names(source) if re.match(r"(torch|recscope)\b", each))
    allowed = {part, "__version__", *SHARED, *ALLOWED[part], *EXCEPTIONS.get(name, ())}
    return sorted(set(map(part_of, ours)) - allowed)


def sources():
    files = {str(file.relative_to(PACKAGE)): file.read_text() for file in PACKAGE.rglob("*.py")}
    assert len(files) > 50
    return files


def test_no_modules_import_each_other():
    modules = {module_of(name): source for name, source in sources().items()}
    graph = {
        module: {x if x in modules else x.rpartition(".")[0] for x in imported_names(source)}
        for module, source in modules.items()
    }
    graphlib.TopologicalSorter(graph).prepare()  # It raises with the cycle.


def test_imports_run_one_way():
    found = {name: wrong_imports(name, source) for name, source in sources().items()}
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
