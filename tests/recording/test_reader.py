"""What recscope._reader returns, for two real jobs that freeze format 4.

fixtures/version4_jobs.tar.xz holds each job's script and its recording. They must never be
recorded again: a change to the layout has to keep reading them.
"""

import __future__

import dataclasses
import json
import lzma
import subprocess
import sys
import tarfile
import types
import typing
from collections.abc import Mapping
from pathlib import Path

import pytest

import recscope
from recscope import _reader
from recscope._reading.snapshot import read_quietly
from recscope._reading.steps import Operators, Stage

FIXTURES = Path(__file__).parent / "fixtures"
# The arguments of the methods that take any but a process.
ARGUMENTS = {
    "with_groups": [[[0, 1]]],
    "frame": [1],
    "spots": [Stage.STEPS, Operators.ALL],
    "saving": [[1]],
    "excess_by_phase": [1, 0],
    "heat": [4],
    "write_trace": [len],
}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("jobs")
    with tarfile.open(FIXTURES / "version4_jobs.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (directory / member.name).parent.mkdir(exist_ok=True)
            (directory / member.name).write_bytes(archive.extractfile(member).read())
    return directory


@pytest.fixture(scope="module")
def stub():
    """The names in _reader.pyi, which is run as Python."""
    source = Path(_reader.__file__).with_name("_reader.pyi").read_text()
    names = {}
    exec(compile(source, "_reader.pyi", "exec", __future__.annotations.compiler_flag), names)
    return names


def methods_of(value):
    return [name for name in dir(value) if not name.startswith("_")]


def results_of(directory):
    """Call every method of the extension, and yield (class, method, process, result)."""
    reader = read_quietly(directory).reader.with_groups([[0, 1]])
    of_run = {"other_attempts", "losses", "problems", "collective_times", "nodes", "stats"}
    of_run |= {"histograms", "kernels", "group_stats", "processes", "open", "kept", "paces"}
    of_run |= {"with_groups", "write_trace"}
    for name in sorted(of_run):
        yield "Reader", name, None, getattr(reader, name)(*ARGUMENTS.get(name, ()))
    if (paces := reader.paces()).ranks():
        for name in methods_of(paces):
            yield "RankComparison", name, None, getattr(paces, name)(*ARGUMENTS.get(name, ()))
    for process in range(len(reader.processes())):
        for name in sorted(set(methods_of(reader)) - of_run):
            limit = [5] if name == "scopes" else []
            yield "Reader", name, process, getattr(reader, name)(process, *limit)
        facts = reader.steps(process)
        weights = [(*group.place, 1) for window in facts.windows() for group in window.groups]
        arguments = ARGUMENTS | {"break_down": [weights]}
        for name in methods_of(facts):
            yield "StepFacts", name, process, getattr(facts, name)(*arguments.get(name, ()))


def fields_of(row):
    return {name: getattr(row, name) for name in row.__match_args__}


def has_type(value, hint, met):
    """Adds the classes of the rows in `value` to the set `met`."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return any(has_type(value, part, met) for part in parts)
    if origin is typing.Literal:
        return value in parts
    if origin is None:
        if hasattr(hint, "__match_args__") and type(value) is hint:
            met.add(hint)
            hints = typing.get_type_hints(hint)
            return all(has_type(x, hints[name], met) for name, x in fields_of(value).items())
        if hint.__module__ == "builtins" and hint.__name__ in (
            "Reader",
            "StepFacts",
            "RankComparison",
        ):
            hint = getattr(_reader, hint.__name__)
        return type(value) is hint or (hint is float and type(value) is int)
    if not isinstance(value, origin):
        return False
    if origin is tuple:
        return all(has_type(*pair, met) for pair in zip(value, parts, strict=True))
    if issubclass(origin, Mapping):
        return all(has_type(item, tuple[parts], met) for item in value.items())
    return all(has_type(item, parts[0], met) for item in value)


def test_the_stub_has_the_functions_of_the_extension(stub):
    for name in ("Reader", "StepFacts", "RankComparison"):
        assert methods_of(stub[name]) == methods_of(getattr(_reader, name))
    assert set(methods_of(_reader)) <= set(stub)


def test_every_value_has_the_type_that_is_declared_for_it(stub, jobs, tmp_path):
    directories = [jobs / "train", jobs / "ranks"]
    for name in ("version2", "version3_every_section"):  # They have kernels and a failure.
        directories.append(tmp_path / f"{name}.recscope")
        directories[-1].write_bytes(
            lzma.decompress((FIXTURES / f"{name}.recscope.xz").read_bytes())
        )
    met = set()
    assert has_type(_reader.columns(), typing.get_type_hints(stub["columns"])["return"], met)
    for directory in directories:
        for owner, name, _, result in results_of(directory):
            hint = typing.get_type_hints(getattr(stub[owner], name))["return"]
            assert has_type(result, hint, met), f"{owner}.{name} of {directory.name}"
    assert {each for each in stub.values() if hasattr(each, "__match_args__")} <= met


def life_under(declaration, directory):
    """Read a Life in a new process, in which `declaration` gives that class's fields."""
    program = f"""
import collections, sys
from recscope._reading import snapshot, steps
fields = list(steps.Life._fields)
steps.Life = collections.namedtuple("Life", {declaration})
print(dict(sorted(snapshot.read_quietly(sys.argv[1]).life_of(0)._asdict().items())))
"""
    command = [sys.executable, "-c", program, directory]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_the_order_of_a_rows_fields_is_only_in_its_class(jobs):
    life = read_quietly(jobs / "train").life_of(0)
    assert life_under("fields[::-1]", jobs / "train").stdout == (
        f"{dict(sorted(life._asdict().items()))}\n"
    )


@pytest.mark.parametrize("fields", ["fields[1:]", "[*fields, 'more']", "['other', *fields[1:]]"])
def test_a_row_whose_class_has_other_fields_is_an_error(jobs, fields):
    assert "TypeError: steps.Life declares the fields" in life_under(fields, jobs / "train").stderr


def plain(value, most_rows):
    """Return it with tuples for rows. Of a long list of rows, it keeps the length and a sample."""
    if dataclasses.is_dataclass(value):
        value = tuple(fields_of(value).values())
    if isinstance(value, tuple):
        return tuple(plain(each, most_rows) for each in value)
    if isinstance(value, set):
        return sorted(value)
    if isinstance(value, dict):
        return {str(key): plain(each, most_rows) for key, each in value.items()}
    if isinstance(value, list):
        if len(value) > most_rows and isinstance(value[0], tuple):
            value = [len(value), *value[:: len(value) // most_rows + 1], value[-1]]
        return [plain(each, most_rows) for each in value]
    return value


def without_additions(found, stored):
    """Leave out the fields that rows have gained since, and the series and keys that are new."""
    if isinstance(found, tuple) or (isinstance(found, list) and len(found) == len(stored)):
        return list(map(without_additions, found, stored))
    if isinstance(found, dict):
        return {key: without_additions(found.get(key), stored[key]) for key in stored}
    return found


def what_the_reader_returns(directory):
    return {
        f"{owner}.{name}({'' if process is None else process})": plain(result, most_rows=3)
        for owner, name, process, result in results_of(directory)
        # Those are objects, a path, and figures by position, which `stats` has by name.
        if name not in ("with_groups", "paces", "steps", "stacks", "file", "stats", "group_stats")
    }


def what_load_returns(directory):
    run = recscope.load(directory)
    whole = ("stats", "stages", "lines", "layers", "operators", "throughput", "losses")
    return {
        **{name: plain(getattr(run, name)(), most_rows=100) for name in whole},
        **{name: plain(getattr(run, name)(), 10) for name in ("steps", "history", "events")},
        # Each release words and weighs its findings anew, from the same facts.
        "findings": [finding.kind for finding in run.findings()],
    }


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("read", [what_the_reader_returns, what_load_returns])
@pytest.mark.parametrize("job", ["train", "ranks"])
def test_format_4_reads_as_it_did_when_it_was_frozen(jobs, job, read):
    stored = json.loads((FIXTURES / "version4_jobs.json").read_text())[job][read.__name__]
    assert without_additions(read(jobs / job), stored) == stored


def test_the_jobs_have_what_format_4_added(jobs):
    train, ranks = read_quietly(jobs / "train"), read_quietly(jobs / "ranks")
    assert [each.role for each in train.processes] == ["main", "loader worker"]
    assert [each.role for each in ranks.processes] == ["main", "rank", "rank"]
    steps = train.steps_of(0)
    assert {Stage.STARTUP, Stage.STEPS, Stage.SHUTDOWN} <= {line.stage for line in steps.lines}
    assert any(len(window.groups) > 1 for window in steps.windows)
    assert any(group.steps > 1 for window in steps.windows for group in window.groups)
    assert sum(window.series["saves"] for window in steps.windows) == 4
    assert any(each.is_whole and each.padding for each in steps.close_ups)
    assert [loader.workers for loader in steps.notes.loaders] == [1]
    assert steps.devices[0].peak and steps.devices[0].floors
    assert len(ranks.paces.ranks) == 2
