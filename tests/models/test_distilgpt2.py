"""An unchanged Transformers job under `recscope run --modules`. tools/test_models runs this."""

import bisect
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest

from commands import COMMAND
from recordings import MS
from recscope import load

HERE = Path(__file__).parent
TRAINING, GENERATING = "GPT2LMHeadModel", "GPT2LMHeadModel (eval)"
CALLS = {TRAINING: 4, GENERATING: 5}
# The layers that are one matrix product, which Inductor leaves to a library.
PRODUCTS = ("c_attn", "c_proj", "c_fc", "lm_head")
BLOCK = ["", ".ln_1", ".attn", ".attn.c_attn", ".attn.c_proj", ".attn.resid_dropout", ".ln_2"]
BLOCK += [".mlp", ".mlp.c_fc", ".mlp.act", ".mlp.c_proj", ".mlp.dropout"]
LAYERS = {
    "transformer",
    *(f"transformer.{name}" for name in ("wte", "wpe", "drop", "ln_f")),
    *(f"transformer.h.{index}{name}" for index in range(6) for name in BLOCK),
    "lm_head",
}


class Event(NamedTuple):
    name: str
    start_ns: int
    end_ns: int
    is_scope: bool
    sequence_nr: int

    @property
    def duration_ns(self):
        return self.end_ns - self.start_ns


class Profile:
    """What torch.profiler saw. On the CPU, both passes run on one thread."""

    def __init__(self, path):
        events = sorted(map(Event._make, json.loads(path.read_text())), key=lambda e: e.start_ns)
        self._operators = [e for e in events if e.name.startswith("aten::")]
        self._starts = [e.start_ns for e in self._operators]
        self._nodes = {
            e.sequence_nr: e
            for e in events
            if e.sequence_nr >= 0 and "Backward" in e.name and "evaluate_function" not in e.name
        }
        # Operators share a number until one of them makes a node.
        self._makers = {e.sequence_nr: e for e in self._operators}
        self.calls = defaultdict(list)
        for event in events:
            if event.name in CALLS:
                model = event.name
            if event.is_scope and (event.name in CALLS or event.name in LAYERS):
                self.calls[model, event.name].append(event)

    def operators_in(self, call):
        first, last = (bisect.bisect(self._starts, ns) for ns in (call.start_ns, call.end_ns))
        return self._operators[first:last]

    def products_in(self, call):
        """A graph's first run is under a dispatch mode, which shows each inside a second one."""
        products = []
        for event in self.operators_in(call):
            is_inside = products and event.start_ns < products[-1].end_ns
            if event.name in ("aten::addmm", "aten::mm") and not is_inside:
                products.append(event)
        return products

    def nodes_of(self, call):
        made = (e for e in self.operators_in(call) if self._makers[e.sequence_nr] is e)
        return [self._nodes[e.sequence_nr] for e in made if e.sequence_nr in self._nodes]


class Job(NamedTuple):
    is_compiled: bool
    plain: dict
    recorded: dict
    summary: str
    recording: Path
    rows: dict
    profile: Profile


def run(*command):
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1]), result.stderr


@pytest.fixture(scope="module", params=["eager", "compiled"])
def job(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    recording, events = directory / "run", directory / "events.json"
    is_compiled = request.param == "compiled"
    script = [HERE / "finetune_distilgpt2.py", *["--compile"] * is_compiled]
    plain, _ = run(sys.executable, *script)
    recorded, summary = run(
        *COMMAND, "run", "-o", recording, "--modules", HERE / "under_profiler.py", events, *script
    )
    rows = {
        (row.path[0], row.path[-1]): row
        for row in load(recording).stats()
        # Under torch.profiler, the compiler has labels of its own.
        if row.path[0] in CALLS and "(compiling)" not in row.path and "_data: " not in row.path[-1]
    }
    return Job(is_compiled, plain, recorded, summary, recording, rows, Profile(events))


def assert_agree(what, pairs):
    """`pairs` maps layers to recscope's time and the profiler's. They read the clock one after the
    other, so a busy machine can come between them in a few layers."""
    gaps = {layer: abs(ours - theirs) for layer, (ours, theirs) in pairs.items()}
    shares = sorted(gaps[k] / theirs for k, (_, theirs) in pairs.items() if theirs > 5 * MS)
    print(
        f"\n{what}: {len(pairs)} rows, at worst {max(gaps.values()) / MS:.2f} ms apart. "
        f"Those over 5 ms: median {shares[len(shares) // 2]:.2%}, worst {shares[-1]:.2%}"
    )
    apart = {k: pair for k, pair in pairs.items() if gaps[k] > 0.05 * pair[1] + 0.5 * MS}
    assert len(apart) <= len(pairs) // 20, apart
    assert all(gaps[k] < 0.05 * theirs + 20 * MS for k, (_, theirs) in apart.items()), apart


def test_a_run_with_no_profiler_has_the_same_losses_and_counts(job, tmp_path):
    """With the recorder as the only observer, scopes take a shorter way to it."""
    script = [HERE / "finetune_distilgpt2.py", *["--compile"] * job.is_compiled]
    assert run(*COMMAND, "run", "-o", tmp_path, "--modules", *script)[0] == job.plain
    rows = {(row.path[0], row.path[-1]): row.count for row in load(tmp_path).stats()}
    layers = {key: row.count for key, row in job.rows.items() if key[1] in LAYERS}
    assert layers.items() <= rows.items()


def test_the_losses_the_text_and_the_graphs_are_those_of_a_plain_run(job):
    print(f"\n{job.recorded}")
    assert job.recorded == job.plain
    assert len(job.plain["losses"]) == CALLS[TRAINING]
    assert (job.plain["graphs"] > 0) == job.is_compiled


def test_every_layer_has_a_row_with_each_of_its_calls(job):
    expected = {(model, name): n for model, n in CALLS.items() for name in (model, *LAYERS)}
    assert {layer: row.count for layer, row in job.rows.items()} == expected
    assert {layer: len(calls) for layer, calls in job.profile.calls.items()} == expected


def test_forward_time_agrees_with_the_profilers_scopes(job):
    pairs = {
        layer: (row.total_ns, sum(call.duration_ns for call in job.profile.calls[layer]))
        for layer, row in job.rows.items()
    }
    assert_agree("forward", pairs)


def test_each_matrix_product_is_in_its_layer_and_accounts_for_its_time(job):
    shares = []
    for layer, row in job.rows.items():
        if layer[1].endswith(PRODUCTS):
            products = [job.profile.products_in(call) for call in job.profile.calls[layer]]
            assert list(map(len, products)) == [1] * row.count, layer
            shares.append(sum(product.duration_ns for (product,) in products) / row.total_ns)
    shares.sort()
    median = shares[len(shares) // 2]
    print(f"\nproducts: {shares[0]:.1%} to {shares[-1]:.1%} of their rows, median {median:.1%}")
    assert median > 0.85
    assert shares[-1] < 1.01


def test_backward_time_agrees_with_the_profilers_autograd_nodes(job):
    timed = {layer for layer, row in job.rows.items() if row.backward_ns}
    if job.is_compiled:  # One node does it all. `tools/benchmark compiled_backward` compares.
        assert timed >= {(TRAINING, name) for name in LAYERS if name.endswith(PRODUCTS)}
        return
    assert timed == {(TRAINING, name) for name in (TRAINING, *LAYERS)}
    pairs = {}
    for layer in timed:
        nodes = [node for call in job.profile.calls[layer] for node in job.profile.nodes_of(call)]
        pairs[layer] = (job.rows[layer].backward_ns, sum(node.duration_ns for node in nodes))
    assert_agree("backward", pairs)


def test_the_report_shows_each_block_in_training_and_in_generating(job):
    report = subprocess.check_output([*COMMAND, "report", job.recording], text=True)
    assert [report.count(f" .h.{index} ") for index in range(6)] == [len(CALLS)] * 6


def test_the_summary_shows_the_blocks_and_any_compiling(job):
    assert " .h.* (x6) " in job.summary
    assert ("Compiling took" in job.summary) == job.is_compiled
    assert "recscope: warning" not in job.summary
