"""What is slow in every step is named. tools/benchmark close_ups measures the stated gains."""

import json
import re
import runpy
from pathlib import Path

import pytest
import torch

import recscope
from browser import cells, chromium_page, texts
from commands import recscope as command

FILE = str(Path("tools/benchmarks/slow_jobs.py").absolute())
SLOW_JOBS = runpy.run_path(FILE)


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


def record(directory, make, fixed=False):
    step, steps = make(fixed)
    with recscope.record(directory):
        for number in range(steps):
            step(number)
    return recscope.load(directory)


def answers(run):
    found = run.findings() + run.opportunities()
    if "cpu_contention" in [each.kind for each in found]:
        pytest.skip("the machine is so busy that waiting for it explains the time")
    return {each.kind: each for each in found}


@pytest.mark.parametrize("kind", SLOW_JOBS["JOBS"])
@pytest.mark.slow
def test_each_cause_is_named_with_its_line_and_not_once_it_is_mended(tmp_path, kind):
    if kind == "emulated_precision" and re.search("_fp16|fphp", Path("/proc/cpuinfo").read_text()):
        pytest.skip("this processor multiplies in float16")
    make = SLOW_JOBS["JOBS"][kind]
    run = record(tmp_path / "slow", make)
    found = answers(run)[kind]
    assert found.location.startswith(FILE) and Path(found.location).name in found.text
    assert 0 < found.cost_ns < run.stages()["steps"]
    is_a_fault = kind in ("tiny_operators", "no_cache", "emulated_precision")
    assert (found in run.findings()) == is_a_fault
    # A still larger batch or lower precision may be advised after the fix.
    if kind not in ("small_batch", "precision"):
        assert kind not in answers(record(tmp_path / "fixed", make, fixed=True))


def test_a_well_tuned_job_has_no_finding_and_at_most_one_opportunity(tmp_path):
    run = record(tmp_path, SLOW_JOBS["well_tuned"])
    assert len(answers(run)) == len(run.opportunities()) <= 1


def test_the_views_show_the_opportunities_the_layers_and_the_operators(tmp_path):
    run = record(tmp_path, SLOW_JOBS["padding"])
    text = " ".join(command("report", tmp_path, "--layers").stdout.split())
    assert "Could be faster: 75% of the tokens are padding" in text
    assert re.search(
        r"tokens/s, [\d.]+ .FLOP/s\..* 1 TransformerEncoderLayer .* \.linear2 Linear", text
    )
    assert "float32 128 2048x64 64x128" in command("report", tmp_path, "--operators").stdout
    document = json.loads(command("report", tmp_path, "--json").stdout)
    for name in ("opportunities", "layers", "operators"):
        rows = getattr(run, name)()
        assert document[name] == json.loads(json.dumps([each._asdict() for each in rows]))
        assert list(run.to_pandas(name).columns) == list(rows[0]._fields)
    assert document["throughput"] == run.throughput()

    run.export_html(tmp_path / "page.html")
    with chromium_page() as page:
        page.goto((tmp_path / "page.html").as_uri())
        assert texts(page, "#opportunity-list .what") == [x.text for x in run.opportunities()]
        assert [row[0] for row in cells(page, "#layers tbody tr")] == [
            x.path[-1] for x in run.layers()
        ]
        assert cells(page, "#operators tbody tr")[0][0] == run.operators()[0].name


def test_diff_goes_by_the_time_for_each_sample(tmp_path):
    for name, fixed in (("small", False), ("large", True)):
        record(tmp_path / name, SLOW_JOBS["small_batch"], fixed)
    runs = tmp_path / "small", tmp_path / "large"
    assert "4 samples in the old run, and 32" in command("diff", *runs, "--fail-above", 0).stdout
    command("diff", *reversed(runs), "--fail-above", 100, status=1)


def loop_over(loss_of):
    model, batch = torch.nn.Linear(16, 4), torch.rand(128, 16)
    return lambda _: SLOW_JOBS["training"](model, lambda _: loss_of(model(batch)), 500)


def recurrence(state):
    for _ in range(100):
        state = torch.tanh(state) + 1
    return state.sum()


def without_gradients(output):
    with torch.no_grad():
        best = max(float(output[i].max().abs()) for i in range(len(output)) for _ in range(3))
    return output.sum() * best


SOFTPLUS = torch.nn.Softplus()


@pytest.mark.parametrize(
    ("loss_of", "is_a_fault"),
    [
        pytest.param(lambda x: sum(SOFTPLUS(row).sum() for row in x), True, id="a module"),
        pytest.param(lambda x: sum(x[:n].exp().sum() for n in range(128)), True, id="ragged"),
        (without_gradients, True),
        (recurrence, False),
    ],
)
def test_a_loop_is_no_small_batch_and_a_recurrence_no_fault(tmp_path, loss_of, is_a_fault):
    run = record(tmp_path, loop_over(loss_of))
    assert (answers(run)["tiny_operators"] in run.findings()) == is_a_fault


@pytest.mark.parametrize("is_packed", [False, True])
def test_padding_costs_only_where_it_is_computed(tmp_path, is_packed):
    embedding, lstm = torch.nn.Embedding(50, 64), torch.nn.LSTM(64, 128, batch_first=True)
    ids, lengths = torch.nn.functional.pad(torch.randint(2, 50, (32, 20)), (0, 60)), [20] * 32

    def loss_of(_):
        vectors = embedding(ids)
        packed = torch.nn.utils.rnn.pack_padded_sequence(vectors, lengths, batch_first=True)
        return lstm(packed if is_packed else vectors)[1][0].sum()

    run = record(tmp_path, lambda _: SLOW_JOBS["training"](lstm, loss_of, 40))
    assert answers(run).keys() & {"padding", "slice_gradients"} == (
        set() if is_packed else {"padding"}
    )


def test_diff_scales_a_path_by_the_samples_of_its_own_calls(tmp_path):
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters())
    for every in (4, 1):
        with recscope.record(tmp_path / str(every)):
            for i in range(1, 81):
                with recscope.record_function("batch"):
                    model(torch.ones(2, 4)).sum().backward()
                if i % every == 0:
                    optimizer.step()
    rows = json.loads(command("diff", tmp_path / "4", tmp_path / "1", "--json").stdout)
    (row,) = (each for each in rows if (each["path"], each["measure"]) == (["batch"], "cpu"))
    (exact,) = (each for each in recscope.load(tmp_path / "1").stats() if each.path == ("batch",))
    assert row["new_ns"] == pytest.approx(exact.total_ns / 80)


def test_other_inputs_that_happen_to_grow_need_no_cache(tmp_path):
    model = torch.nn.Sequential(torch.nn.Embedding(1000, 128), torch.nn.GRU(128, 128))

    def step(number):
        with torch.no_grad():
            model(torch.randint(1000, (4, 20 + number)))

    assert "no_cache" not in answers(record(tmp_path, lambda _: (step, 200)))
