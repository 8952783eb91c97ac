"""Real archives of old releases, before and after migration."""

import io
import json
import pickletools
import struct
import zipfile
from pathlib import Path

import pytest
import torch
from torch.jit._serialization import load, save

from recscope._legacy.migration import find_uses, migrate
from recscope._legacy.report import MigrationWarning
from support import let_forks_finish, names, paths, profile, run_python

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

ARCHIVES = Path(__file__).parent / "archives"
GENERATED = json.loads((ARCHIVES / "generated.json").read_text())
EXPECTED = json.loads((ARCHIVES / "expected.json").read_text()) | GENERATED
STUCK = ["c_handle_flow.pt", "mobile_1_10.pt"]
CONVERTIBLE = sorted(EXPECTED.keys() - STUCK)
NETS = [name for name in GENERATED if name.startswith(("scripted", "traced", "frozen"))]


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    directory = tmp_path_factory.mktemp("migrated")
    for name in CONVERTIBLE:
        report = migrate(ARCHIVES / name, directory / name)
        assert report.converted and not report.left, name
    return directory


def records(path):
    with zipfile.ZipFile(path) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def check_behaviour(module, name):
    expected = EXPECTED[name]
    # The executor optimizes a graph only after it has run.
    for _ in range(3):
        with profile() as profiler:
            output = module(torch.tensor(expected["input"]))
            let_forks_finish("in_fork" in expected["labels"])
        assert output.tolist() == expected["output"]
        labels = [label for label in names(profiler) if label != "in_fork"]
        assert labels == [label for label in expected["labels"] if label != "in_fork"]


def legacy_nodes(module):
    """By TorchScript's own resolution of overloads, not by the analysis under test."""
    graphs = (getattr(module, name).inlined_graph for name in module._c._method_names())
    return [
        node
        for graph in graphs
        for kind in ("_record_function_enter", "_record_function_exit")
        for node in graph.findAllNodes(f"profiler::{kind}")
        if "_RecordFunction" not in node.schema()
    ]


@pytest.mark.parametrize("name", CONVERTIBLE)
def test_outputs_and_labels_are_unchanged(migrated, name):
    check_behaviour(load(migrated / name), name)


@pytest.mark.parametrize("name", CONVERTIBLE)
def test_only_code_and_its_debug_records_change(migrated, name):
    before, after = records(ARCHIVES / name), records(migrated / name)
    assert list(before) == list(after)
    assert all(record.startswith("code/") for record in before if before[record] != after[record])
    assert find_uses(migrated / name) == ()
    assert not any(b"_enter(" in after[record] for record in after if record.endswith(".py"))


@pytest.mark.parametrize("name", CONVERTIBLE)
def test_migrating_twice_changes_nothing(migrated, tmp_path, name):
    report = migrate(migrated / name, tmp_path / name)
    assert (report.converted, report.left) == ((), ())
    assert (tmp_path / name).read_bytes() == (migrated / name).read_bytes()


@pytest.mark.parametrize("name", NETS)
def test_submodules_methods_and_extra_files(migrated, name):
    extra = {"config.json": ""}
    module = load(migrated / name, _extra_files=extra)
    assert json.loads(extra["config.json"]) == {"op": "ops.profiler._record_function_enter(name)"}
    with profile() as profiler:
        module(torch.ones(2, 3))
        assert module.project(torch.ones(1, 2), torch.ones(2, 1)).item() == 2
    assert paths(profiler) == ["net", "net/first", "net/second", "project"]


@pytest.mark.parametrize("name", ["b_direct_ops.pt", "flow_1_10.pt", "traced_1_13.pt"])
def test_torchscript_chooses_the_object_overloads(migrated, name):
    assert legacy_nodes(load(ARCHIVES / name))
    assert not legacy_nodes(load(migrated / name))


@pytest.mark.parametrize("name", ["scripted_1_10.pt", "frozen_1_13.pt", "d_future.pt"])
def test_a_migrated_module_can_be_saved_again(migrated, tmp_path, name):
    save(load(migrated / name), tmp_path / name)
    check_behaviour(load(tmp_path / name), name)
    assert find_uses(tmp_path / name) == ()


def test_migrated_archives_run_without_the_plugin(migrated):
    code = """
        import json, sys, torch
        from support import let_forks_finish
        from torch.jit._serialization import load
        x = torch.tensor([[1.0, 2.0, 3.0], [-1.0, 0.5, 2.0]])
        results = []
        for path in sys.argv[1:]:
            module = load(path)
            with torch.autograd.profiler.profile() as profiler:
                output = module(x)
                let_forks_finish(path.endswith("d_future.pt"))
            results.append([output.tolist(), [event.name for event in profiler.function_events]])
        assert "librecscope" not in open("/proc/self/maps").read()
        print(json.dumps(results))
    """
    results = json.loads(run_python(code, *(migrated / name for name in CONVERTIBLE)).stdout)
    for name, (output, events) in zip(CONVERTIBLE, results, strict=True):
        assert output == EXPECTED[name]["output"]
        assert set(EXPECTED[name]["labels"]) <= set(events)


@pytest.mark.parametrize("name", STUCK)
def test_what_is_left_works_and_is_reported(tmp_path, name):
    with pytest.warns(MigrationWarning) as caught:
        report = migrate(ARCHIVES / name, tmp_path / name)
    check_behaviour(load(tmp_path / name), name)
    (warning,) = caught.list
    assert warning.filename == __file__
    assert len(report.left) == 2
    for use in report.left:
        line = records(tmp_path / name)[use.file].splitlines()[use.line - 1]
        assert use.operator.replace("::", ".").encode() in line
        assert use.place in str(warning.message)
        assert ("bytecode" if "mobile" in name else "public method C.end") in use.reason


@pytest.mark.parametrize("name", ["scripted_1_10.pt", "scripted_1_13.pt"])
def test_debug_records_point_at_the_same_code(migrated, name):
    def integers(data):
        return [value for _, value, _ in pickletools.genops(data) if type(value) is int]

    before, after = records(ARCHIVES / name), records(migrated / name)
    code = "code/__torch__/torch/autograd/profiler.py"
    pairs = zip(*(integers(r[f"{code}.debug_pkl"]) for r in (before, after)), strict=True)
    moved = [(old, new) for old, new in pairs if old != new]
    assert len(moved) > 10
    for old, new in moved:
        assert before[code][:old].count(b"\n") == after[code][:new].count(b"\n")


@pytest.mark.parametrize("name", NETS)
def test_tracebacks_name_the_same_line_of_the_authors_source(migrated, name):
    def original_traceback(path):
        with pytest.raises(RuntimeError) as error:
            load(path)(torch.ones(2, 5))
        return str(error.value).partition("original code")[2]

    assert "make_archives.py" in original_traceback(ARCHIVES / name)
    assert original_traceback(migrated / name) == original_traceback(ARCHIVES / name)


def test_records_are_aligned_and_keep_their_compression(migrated):
    data = (migrated / "scripted_1_13.pt").read_bytes()
    with zipfile.ZipFile(io.BytesIO(data)) as new:
        with zipfile.ZipFile(ARCHIVES / "scripted_1_13.pt") as old:
            for before, entry in zip(old.infolist(), new.infolist(), strict=True):
                name_size, extra_size = struct.unpack_from("<HH", data, entry.header_offset + 26)
                assert (entry.header_offset + 30 + name_size + extra_size) % 64 == 0
                assert entry.compress_type == before.compress_type


def test_records_too_large_for_plain_zip(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 40)
    migrate(ARCHIVES / "scripted_1_13.pt", tmp_path / "new.pt")
    check_behaviour(load(tmp_path / "new.pt"), "scripted_1_13.pt")
    assert (
        torch._C.PyTorchFileReader(str(tmp_path / "new.pt")).get_record_offset("data/1") % 64 == 0
    )
