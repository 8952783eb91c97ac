"""A job is recorded, shown and put into pandas inside a real Jupyter kernel."""

import json
import os
import sys
import textwrap

import pytest

from browser import cells, chromium_page
from recscope._reading.columns import COLUMNS
from serving import NAMES

nbclient = pytest.importorskip("nbclient", reason="nbclient is not installed")
nbformat = pytest.importorskip("nbformat", reason="nbformat is not installed")
pytest.importorskip("ipykernel", reason="ipykernel is not installed")
pytest.importorskip("pandas", reason="pandas is not installed")

CELLS = {
    "start": """
        import json, time
        import torch
        import recscope

        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        recscope.label_modules(model)
        recording = recscope.record("<i>run", memory=True)
    """,
    "train": f"""
        class Slow(torch.utils.data.Dataset):
            def __len__(self):
                return 40

            def __getitem__(self, index):
                time.sleep(0.02)
                return torch.ones(8)

        for batch in torch.utils.data.DataLoader(Slow()):
            for name in {NAMES!r}:
                with recscope.record_function(name):
                    pass
            model(batch).sum().backward()
            optimizer.step()
    """,
    "live": "recscope.load(recording.directory)",
    "ended": """
        recording.stop()
        run = recscope.load("<i>run")
        run.export_html("page.html")
        run
    """,
    "frames": """
        names = ["stats", "steps", "history", "findings", "events"]
        frames = {name: run.to_pandas(name) for name in names}
        print(json.dumps({name: json.loads(frame.to_json()) for name, frame in frames.items()}))
    """,
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="module")
def outputs(directory):
    """Of each cell, by its name."""
    kernel = directory / "kernels" / "this"
    kernel.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(json.dumps({"argv": command, "display_name": "this"}))
    sources = [nbformat.v4.new_code_cell(textwrap.dedent(code)) for code in CELLS.values()]
    notebook = nbformat.v4.new_notebook(cells=sources)
    paths = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, paths)))
        for name in ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
            patch.setenv(name, str(directory))
        nbclient.execute(notebook, cwd=str(directory), kernel_name="this", timeout=240)
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def test_recording_across_cells_prints_nothing(outputs):
    assert outputs["start"] == outputs["train"] == []


def test_a_run_shows_its_findings_while_it_is_recorded_and_afterwards(outputs, directory):
    (live,), (ended,) = outputs["live"], outputs["ended"]
    assert live.data["text/plain"].endswith(", running>")
    assert ended.data["text/plain"].startswith("<recscope.Run '<i>run': 1 process, ")
    for output in (live, ended):
        assert "Waiting for data" in output.data["text/html"]
    assert "Waiting for data" in (directory / "page.html").read_text()


def test_a_browser_shows_its_names_as_text(outputs):
    with chromium_page() as page:
        page.set_content(outputs["ended"][0].data["text/html"])
        rows = {row[0].strip(): row for row in cells(page, "tbody tr")}
        assert page.locator("#injected, i, script").count() == 0
        assert page.text_content("p").startswith("<i>run: ")
    assert [rows[name.replace("\n", "\\n")][1] for name in NAMES] == ["40"] * len(NAMES)
    assert "Linear" in [row[-1] for row in rows.values()]


def test_pandas_gets_every_column(outputs):
    frames = json.loads("".join(output.text for output in outputs["frames"]))
    assert set(frames["stats"]) == {"path", *(column.name for column in COLUMNS)}
    assert "Linear" in frames["stats"]["module_class"].values()
    assert max(frames["stats"]["peak_bytes"].values()) > 0
    assert list(frames["steps"]["index"].values()) == list(range(40))
    assert sum(frames["history"]["steps"].values()) == 40
    assert "input_bound" in frames["findings"]["kind"].values()
    assert set(NAMES) <= set(frames["events"]["name"].values())
    assert min(frames["steps"]["data_ns"].values()) >= 20_000_000
