"""Shares, groups and widths of the text tables, and the run that is read when none is named."""

import json
import os
import re
import shutil
import struct
import tempfile
from pathlib import Path

import pytest
import torch

import images
from commands import Terminal, error_of, recscope
from recordings import pause
from recscope import label_modules, load, record, record_function
from recscope._commands.reading import read
from recscope._reading.columns import COLUMNS
from recscope._reading.formatting import format_path
from recscope._reading.selection import Selection, largest
from recscope._views.table import format_scopes
from recscope._views.text import align, format_share, shorten, width_of, wrap


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.attn = torch.nn.Linear(4, 4)
        self.mlp = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))

    def forward(self, x):
        return self.mlp(self.attn(x))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    model = torch.nn.Sequential()
    model.layers = torch.nn.Sequential(*(Block() for _ in range(12)))
    with record(directory, keep_slowest="step"), label_modules(model):
        for step in range(7):
            with record_function("step"):
                with model.layers[5].register_forward_hook(
                    lambda *_, step=step: pause("stall", 300 * (step == 3))
                ):
                    model(torch.ones(4)).sum().backward()
    return directory


class MadeUpProcess:
    """The image of a process that has stopped, laid out as docs/format.md describes it."""

    SCOPE, KERNEL, BACKWARD_KERNEL = 0, 3, 4
    ROLES = ("main", "rank", "loader worker")
    CELL = ("count", "total_ns", "self_ns", "min_ns", "max_ns", "backward_ns", "rerun_ns")

    def __init__(self, rows):
        self.paths, self.classes, self.cells, self.octaves = [bytes(16)], [bytes(8)], [], []
        self.text = b""
        ids = {"": 0}
        for path, given in rows.items():
            if path:
                parent, _, name = path.rpartition("/")
                ids[path] = self.add_path(ids[parent], name, self.SCOPE, given.get("module_class"))
            self.add_figures(ids[path], {"count": 1} | given)
            for name, count, total_ns, is_backward in given.get("kernels", ()):
                kind = self.BACKWARD_KERNEL if is_backward else self.KERNEL
                kernel = self.add_path(ids[path], name, kind)
                self.add_figures(kernel, {"count": count, "total_ns": total_ns})

    def add_path(self, parent, name, kind, module_class=None):
        name, module_class = name.encode(), (module_class or "").encode()
        words = struct.unpack(f"<{len(name) // 8}Q{len(name) % 8}B", name)
        checksum = images.checksum(b"", [*words, parent, kind])
        folded = (checksum ^ checksum >> 32) % 2**32
        self.paths.append(struct.pack("<IHHB3xI", len(self.text), len(name), parent, kind, folded))
        self.classes.append(struct.pack("<II", len(self.text) + len(name), len(module_class)))
        self.text += name + module_class
        return len(self.paths) - 1

    def add_figures(self, path, given):
        self.cells.append(struct.pack("<8Q", path, *(given.get(name, 0) for name in self.CELL)))
        for ns, calls in given.get("histogram", {}).items():  # Below 64 ns, a bucket is 1 ns wide.
            counts = [calls * (bucket == ns % 32) for bucket in range(32)]
            self.octaves.append(struct.pack("<II32Q", path, ns // 32, *counts))

    def write(self, file, pid, role, wall_ns):
        sections = {1: self.paths, 2: [self.text], 3: self.cells, 4: self.octaves, 9: self.classes}
        sections |= {5: [], 6: [bytes(65536)]}  # It has no open scopes and no events.
        image, table = bytearray(images.PAGE), b""
        for kind, entries in sections.items():
            table += struct.pack("<3Q", kind, len(image), sum(map(len, entries)))
            image += b"".join(entries)
        table = table.ljust(64 * 24, b"\0")
        start_ns = pid
        identity = struct.pack("<8sIIQqQIiII72x", b"recscope", 4, 0, 1, 0, start_ns, pid, -1, 0, 0)
        counts = len(self.paths), len(self.text), len(self.cells), len(self.octaves)
        stop_ns, checksum = start_ns + wall_ns, images.checksum(identity)
        struct.pack_into("<128sQQ8x4I", image, 0, identity, checksum, stop_ns, *counts)
        role, checksum = self.ROLES.index(role), images.checksum(table)
        struct.pack_into("<I4xQ8xQ1536s", image, 440, role, start_ns, checksum, table)
        images.write_image(file, image)


def made_up(rows, processes=(("main", 1000),)):
    """Read a recording of processes that are given as (role, wall time) pairs.

    The first has `rows`, which are figures by "outer/inner". Backward time and kernels are a
    path's own, without its children's.
    """
    with tempfile.TemporaryDirectory() as directory:
        for pid, (role, wall_ns) in enumerate(processes, 1):
            process = MadeUpProcess(rows if pid == 1 else {})
            process.write(f"{directory}/{pid}.recscope", pid, role, wall_ns)
        return read(Path(directory))


def grouped(snapshot, group, **options):
    snapshot, nodes = Selection(group=group, **options).apply(snapshot)
    return {"/".join(snapshot.path(node)): snapshot.scopes[node] for node in nodes}


def cells(lines):
    return [re.split(r"(?<=\S)  +", line) for line in lines]


def scopes(*args):
    rows = json.loads(recscope("report", "--json", *args).stdout)["scopes"]
    return {"/".join(row["path"]): row for row in rows}


def test_cpu_time_is_a_share_of_the_wall_time_of_all_but_the_workers():
    processes = [("rank", 600), ("rank", 400), ("loader worker", 900)]
    snapshot = made_up({"a": {"total_ns": 250, "backward_ns": 500}, "b": {"count": 0}}, processes)
    assert snapshot.whole_ns == {"total_ns": 1000, "gpu_ns": 0}
    heading, a, b = cells(format_scopes(snapshot, snapshot.scopes))
    shares = [i for i, name in enumerate(heading) if name == "%"]
    assert [(heading[i - 1], a[i], b[i]) for i in shares] == [
        ("total", "25.0%", "-"),
        ("backward", "50.0%", "-"),
    ]
    assert made_up({"threads": {"total_ns": 4000}}).whole_ns["total_ns"] == 4000
    assert [format_share(share) for share in (0, 1e-5, 1)] == ["0.0%", "<0.1%", "100.0%"]


def test_gpu_time_is_a_share_of_all_gpu_time():
    layer = {"kernels": [("gemm", 1, 30, False), ("gemm", 1, 60, True)]}
    snapshot = made_up({"step": {}, "step/layer": layer, "": {"kernels": [("add", 1, 10, False)]}})
    assert snapshot.whole_ns["gpu_ns"] == 100
    assert cells(format_scopes(snapshot, [1]))[1][-4:] == ["30 ns", "30.0%", "60 ns", "60.0%"]


def test_layers_fold_with_all_beneath_them_and_keep_the_numbers_that_they_share():
    paths = ["s2.0", "s2.0/s2.0.fc1", "s2.1", "s2.1/s2.1.fc1", "s2.1/x7", "conv1d", "conv2d", ""]
    assert list(grouped(made_up({path: {"backward_ns": 1} for path in paths}), "layer")) == [
        "s2.*",
        "s2.*/s2.*.fc1",
        "s2.*/x7",
        "conv1d",
        "conv2d",
        "(unattributed)",
    ]


def test_a_folded_row_adds_each_figure_in_its_own_way():
    fast = {"count": 98, "total_ns": 980, "min_ns": 10, "max_ns": 10, "histogram": {10: 98}}
    slow = {"count": 2, "total_ns": 100, "min_ns": 50, "max_ns": 50, "histogram": {50: 2}}
    rows = {
        "h.0": fast | {"module_class": "A", "backward_ns": 7, "kernels": [("gemm", 1, 5, False)]},
        "h.1": slow | {"module_class": "B", "kernels": [("gemm", 2, 6, False)]},
        "h.1/inner": {"backward_ns": 2, "kernels": [("add", 1, 1, False)]},
        "h.2": {"count": 0},
    }
    snapshot, (node, _) = Selection(group="layer").apply(made_up(rows))
    row = snapshot.scopes[node]
    assert (row.count, row.total_ns, row.min_ns, row.max_ns) == (100, 1080, 10, 50)
    assert (row.p50_ns, row.p90_ns, row.p99_ns) == (10, 10, 50)
    assert (row.backward_ns, row.gpu_ns, row.gpu_backward_ns) == (9, 12, None)
    assert (row.module_class, row.folded) == (None, 3)
    assert snapshot.kernels[node] == [("gemm", 3, 11, False)]
    assert snapshot.reader.histograms()[node] == [(10, 11, 98), (50, 51, 2)]


def test_a_group_of_one_path_has_the_figures_of_that_path(run):
    reader = read(run).reader
    stats = reader.stats()
    assert reader.with_groups([[node] for node in stats]).group_stats() == list(stats.values())
    assert len(reader.histograms()) == len(reader.nodes())
    with pytest.raises(IndexError):
        reader.with_groups([[len(reader.nodes())]])


def test_a_class_counts_nested_time_once():
    def module(name, total_ns, self_ns, **more):
        return {"module_class": name, "total_ns": total_ns, "self_ns": self_ns, **more}

    rows = {
        "a": module("Seq", 100, 10, backward_ns=5),
        "a/b": module("Block", 90, 30, backward_ns=5),
        "a/b/c": module("Seq", 60, 60, backward_ns=40),
        "open": module("Seq", 0, 0, count=0),
        "open/d": module("Seq", 5, 5),
        "label": {"total_ns": 500},
    }
    classes = grouped(made_up(rows), "class")
    assert {
        name: (s.count, s.total_ns, s.self_ns, s.backward_ns) for name, s in classes.items()
    } == {
        "Seq": (3, 105, 75, 50),
        "Block": (1, 90, 30, 45),
    }


def test_a_very_deep_tree_is_grouped(tmp_path):
    with record(tmp_path):
        labels = [record_function("level").__enter__() for _ in range(3000)]
        for label in reversed(labels):
            label.__exit__(None, None, None)
    assert "[3000] level" in load(tmp_path).table(group="layer")


def test_report_folds_layers_as_text_and_as_json(run):
    table = load(run).table(group="layer", filter="LAYERS.11.mlp")
    assert [row[:2] for row in cells(table.splitlines()[1:])] == [
        ["step", "7"],
        ["  layers", "7"],
        ["    .* (x12)", "84"],
        ["      .mlp", "84"],
        ["        .* (x2)", "168"],
    ]
    assert table in recscope("report", run, "--group", "layer", "--filter", "layers.11.mlp").stdout
    plain, folded = scopes(run), scopes(run, "--group", "layer", "--depth", 3)
    layers = [plain[f"step/layers/layers.{n}"] for n in range(12)]
    row = folded["step/layers/layers.*"]
    assert (row["folded"], row["module_class"]) == (12, "Block")
    for name in ("count", "total_ns", "self_ns", "backward_ns"):
        assert row[name] == sum(layer[name] for layer in layers)
    assert folded["step"] == plain["step"]


def test_what_is_said_of_a_grouped_run_still_names_the_one_layer(run):
    for group in ("layer", "class"):
        assert "step > layers > .5 > stall" in recscope("report", run, "--group", group).stdout


def test_report_groups_by_class(run):
    rows = scopes(run, "--group", "class", "--sort", "count", "--flat")
    assert [(name, row["count"]) for name, row in rows.items()] == [
        ("Linear", 7 * 36),
        ("Sequential", 7 * 13),
        ("Block", 7 * 12),
    ]
    assert rows["Sequential"]["total_ns"] == scopes(run)["step/layers"]["total_ns"]
    assert list(scopes(run, "--group", "class", "--filter", "lin")) == ["Linear"]


def test_the_page_takes_folded_layers(run):
    assert '"name":"layers.*.attn"' in recscope("report", run, "--group=layer", "--html=-").stdout


def test_a_grouping_with_no_meaning_is_refused_in_one_line(run, tmp_path):
    assert "no tree" in error_of("report", run, "--group", "class", "--depth", 1)
    assert "form none" in error_of("report", run, "--group", "class", "--html", tmp_path / "a")
    assert list(tmp_path.iterdir()) == []
    with record(tmp_path):
        pause("step", 0)
    assert "--modules" in error_of("report", tmp_path, "--group", "class")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"depth": 0}, ValueError, "depth must be at least 1"),
        ({"depth": "2"}, TypeError, "depth must be an int"),
        ({"depth": True}, TypeError, "depth must be an int"),
        ({"sort": "total_ns"}, ValueError, "sort must be one of count, total"),
        ({"sort": ["self"]}, TypeError, "sort must be a str"),
        ({"filter": b"a"}, TypeError, "filter must be a str"),
        ({"group": "layers"}, ValueError, "group must be one of class, layer"),
        ({"group": "class", "depth": 1}, ValueError, "no tree"),
    ],
)
def test_table_checks_its_arguments(run, options, error, message):
    with pytest.raises(error, match=message):
        load(run).table(**options)


def test_grouping_leaves_the_run_as_it_was(run):
    loaded = load(run)
    before = loaded.table(), loaded.stats()
    assert loaded.table(group="layer") != loaded.table(group="class")
    assert (loaded.table(), loaded.stats()) == before


def test_a_repeated_prefix_is_left_out_and_different_paths_stay_different():
    paths = [("a", "a.b"), ("a", "b"), ("a", ".b"), ("a", "ab"), ("a.b",), ("a", "a.b", "a.b.c")]
    assert list(map(format_path, paths)) == [
        "a > .b",
        "a > b",
        'a > ".b"',
        "a > ab",
        "a.b",
        "a > .b > .c",
    ]
    snapshot = made_up({"a": {}, "a/a.b": {}})
    assert cells(format_scopes(snapshot, [1, 2]))[2][0] == "  .b"
    assert cells(format_scopes(snapshot, [2]))[1][0] == "  a.b"


def test_a_pipe_shortens_only_names_and_keeps_them_apart():
    lines = align([["scope", "a", "b"], ["x" * 600, "1", "2"]], None, ["a", "b"])
    assert (max(map(len, lines)), lines[1].split()[1:]) == (160, ["1", "2"])
    alike = [[f"{'x' * 200}{n}{'y' * 200}", "1"] for n in range(2)]
    assert len(set(align([["scope", "a"], *alike]))) == 3


@pytest.mark.parametrize(
    ("text", "columns"),
    [("ab", 2), ("注意", 4), ("e\u0301", 1), ("\u2764\ufe0f", 2), ("\u1112\u1161\u11ab", 2)],
)
def test_a_text_takes_the_columns_that_a_terminal_gives_it(text, columns):
    assert width_of(text) == columns


def test_wide_letters_line_up_in_every_column_and_in_sentences():
    lines = align([["scope", "class"], ["注意", "線形"], ["e\u0301", "Linear"]])
    assert lines == ["scope   class", "注意     線形", "e\u0301      Linear"]
    assert wrap("in 注意 注意 注意", 7, "  ") == ["in 注意", "  注意", "  注意"]


def test_a_name_is_cut_between_its_letters_and_fills_its_room():
    assert shorten("e\u0301" * 20, 9) == "e\u0301" * 2 + "..." + "e\u0301" * 4
    assert shorten("  一二三四五六七八九十", 17) == "  一二...七八九十"


def test_pandas_gets_every_column_and_keeps_every_nanosecond(tmp_path, run):
    pytest.importorskip("pandas", reason="pandas is not installed")
    rows, frame = load(run).stats(), load(run).to_pandas()
    assert list(frame) == ["path", *(column.name for column in COLUMNS)]
    assert list(frame["path"]) == [row.path for row in rows]
    assert set(frame["module_class"].dropna()) == {row.module_class for row in rows} - {None}

    with record(tmp_path, step="step"), record_function("open"):
        pause("step", 1)
        live = load(tmp_path)
        assert live.to_pandas("events")["end_ns"].dropna().tolist() == [live.events()[1].end_ns]
    (step,), (row,) = live.steps(), live.to_pandas("steps").to_dict("records")
    assert {phase: row[f"{phase}_ns"] for phase in step.phases} == step.phases
    assert row["device_forward_ns"] is None
    assert live.to_pandas("findings").shape == (0, 9)
    with pytest.raises(ValueError, match="one of stats, steps"):
        live.to_pandas("table")


def test_a_run_in_a_notebook_is_small_and_its_names_are_text(tmp_path, run):
    assert re.fullmatch(r"<recscope.Run '.*': 1 process, [\d.]+ m?s>", repr(load(run)))
    assert ".* (x12)</td>" in load(run)._repr_html_()
    with record(tmp_path):
        for length in range(200):
            pause("<" * 300 + "z" * length, 0)
    shown = load(tmp_path)._repr_html_()
    assert (shown.count("<tr>"), "<<" in shown, "170 more scopes" in shown) == (31, False, True)
    assert len(shown) < 25_000


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_a_flat_table_fits_the_terminal_with_the_share_that_it_is_sorted_by(run, columns):
    _, output = Terminal("report", run, "--flat", "--sort", "self", columns=columns).finish()
    paragraphs = re.sub(r"\x1b\[\dm", "", output).split("\n\n")
    (lines,) = (each.splitlines() for each in paragraphs if each.startswith("scope "))
    heading, *rows = cells(lines)
    assert max(map(len, lines)) <= columns
    assert heading[heading.index("self") + 1] == "%"
    assert len({row[0] for row in rows}) == len(rows)


def test_the_largest_rows_form_a_tree():
    totals = {"small": 1, "open": 0, "open/a": 200, "open/b": 2, "big": 100}
    rows = {path: {"total_ns": ns} for path, ns in totals.items()}
    snapshot = made_up(rows | {"gradients": {"backward_ns": 150}})
    nodes = largest(snapshot, snapshot.select(), 4)
    assert [snapshot.names[node] for node in nodes] == ["open", "a", "gradients", "big"]


@pytest.mark.parametrize("command", [["report", "--json"], ["top"], ["stacks"], ["trace", "-o-"]])
def test_with_no_directory_the_latest_run_is_read(run, tmp_path, command):
    runs = tmp_path / "recscope-runs"
    for name, written in [("new", 2000), ("old", 1000)]:
        (runs / name).mkdir(parents=True)
        (file,) = run.iterdir()
        os.utime(shutil.copy(file, runs / name), (written, written))
    (runs / "empty").mkdir()
    (runs / "stray.recscope").write_text("stray")
    (runs / "old" / "report.html").write_text("stray")
    result = recscope(*command, cwd=tmp_path)
    assert result.stderr == "recscope: reading the latest run, recscope-runs/new\n"
    assert result.stdout.startswith("{") or command[0] in ("top", "stacks")
    shutil.rmtree(runs)


@pytest.mark.parametrize("make", [lambda _: None, os.mkdir, lambda name: open(name, "w").close()])
def test_with_no_directory_and_no_run_it_says_so(tmp_path, make):
    make(tmp_path / "recscope-runs")
    result = recscope("report", cwd=tmp_path, status=2)
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert line.startswith("recscope report: there is no run in recscope-runs/")
