"""The rules about ranks, on recordings that are made up, and with no clock."""

import random
import subprocess
from pathlib import Path

import pytest

from browser import box, cells, chromium_page
from commands import error_of, recscope
from recscope import load
from recscope._reading.snapshot import read_quietly
from recscope._views import metrics
from serving import parse

MS = 1_000_000
WRITER = Path("tools/benchmarks/write_ranks").absolute()
WORK = {"data": 2, "forward": 30, "backward": 58, "optimizer": 10, "gc": 0, "evaluation": 0}


def write(directory, ranks, extra=lambda rank, step: {}, steps=100, **options):
    """`extra` gives the milliseconds that a rank adds to a step of 100. The others wait."""
    options = {"end": lambda _: "stop", "group": f"group 0 {ranks} {steps} 0"} | options
    extras = [[extra(rank, step) for step in range(steps)] for rank in range(ranks)]
    network = options.get("network", 8)
    walls = [100 + network + max(sum(x[i].values()) for x in extras) for i in range(steps)]
    script = []
    for rank in options.get("only", range(ranks)):
        host = f"node{rank // options.get('per_host', ranks)}"
        script += [f"rank {rank} {ranks} {host} {options.get('attempt', 0)} noise 0.05"]
        script += [options.get("begin", "")]
        for wall, more in zip(walls, extras[rank], strict=True):
            times = (ms + more.get(phase, 0) for phase, ms in WORK.items())
            script += [f"steps 1 {wall} {' '.join(map(str, times))}"]
        script += [options["group"], options["end"](rank)]
    subprocess.run([WRITER, directory], input="\n".join(script), text=True, check=True)
    return directory


def late(ranks, phase, ms, first=0):
    return lambda rank, step: {phase: ms} if rank in ranks and step >= first else {}


def only(directory, kind, **fields):
    findings = load(directory).findings()
    assert [finding.kind for finding in findings] == [kind], findings
    assert {name: getattr(findings[0], name) for name in fields} == fields
    return findings[0]


def calm(directory):
    assert load(directory).findings() == []
    return " ".join(recscope("report", directory).stdout.split())


def about(ms):
    return pytest.approx(ms * MS, rel=0.1)


@pytest.mark.parametrize("ranks", [2, 3, 16])
def test_equal_ranks_have_no_straggler(tmp_path, ranks):
    assert "No straggler: the ranks work for about equally" in calm(write(tmp_path, ranks))


@pytest.mark.parametrize("begin", ["", "device"])
@pytest.mark.parametrize(("ranks", "rank"), [(2, 0), (8, 5)])
def test_a_slow_rank_is_named_and_dated(tmp_path, ranks, rank, begin):
    write(tmp_path, ranks, late([rank], "data", 80, first=30), begin=begin)
    found = only(tmp_path, "straggler", rank=rank, step=30, phase="data", cost_ns=about(70 * 80))
    assert found.text.startswith(f"Rank {rank} has been late since step 30: ")


def test_steps_that_only_the_history_still_has_are_judged_too(tmp_path):
    write(tmp_path, 2, late([1], "forward", 50, first=500), steps=6000)
    found = only(tmp_path, "straggler", rank=1, phase="forward", cost_ns=about(5500 * 50))
    assert found.step == pytest.approx(500, abs=32)


def test_the_cost_is_only_what_the_next_slowest_rank_leaves(tmp_path):
    write(tmp_path, 8, lambda rank, _: {"backward": {3: 100, 6: 25}.get(rank, 0)})
    only(tmp_path, "straggler", rank=3, cost_ns=about(98 * 75))


@pytest.mark.parametrize(("phase", "advice"), [("gc", "gc.collect"), ("forward", "equal size")])
@pytest.mark.parametrize("ranks", [2, 8])
def test_ranks_that_take_turns(tmp_path, ranks, phase, advice):
    turns = random.Random(0).choices(range(ranks), k=100)
    write(tmp_path, ranks, lambda rank, step: {phase: 60 * (rank == turns[step])})
    waiting_ms = 98 * 60 * (ranks - 1) / ranks  # A rank's own turns are work that remains.
    found = only(tmp_path, "straggler", rank=None, phase=phase, cost_ns=about(waiting_ms))
    assert "taken turns" in found.text and advice in found.advice


def test_turns_at_waiting_for_a_cpu_are_the_machines_noise(tmp_path):
    write(tmp_path, 2, lambda r, step: {"backward": 36 * (r == step % 2)}, begin="starved 15")
    assert "take turns at waiting for a CPU" in calm(tmp_path)


@pytest.mark.parametrize("ranks", [8, 16])
def test_all_the_ranks_of_one_host(tmp_path, ranks):
    write(tmp_path, ranks, late(range(4, 8), "data", 40), per_host=4)
    found = only(tmp_path, "straggler", phase="data", cost_ns=about(98 * 40))
    assert found.text.startswith("All ranks of node1 (ranks 4-7) have been late")


def test_a_slow_stage_and_equal_stages(tmp_path):
    pipeline = {"group": "group 0 4 1 800", "network": 75}
    write(tmp_path / "slow", 4, late([2], "forward", 50), **pipeline)
    assert "pipeline stage on rank 2" in only(tmp_path / "slow", "straggler", rank=2).text
    assert "the stages are about equal" in calm(write(tmp_path / "equal", 4, **pipeline))


def test_a_ring_is_no_pipeline(tmp_path):
    write(tmp_path, 4, late([2], "forward", 50), group="group 0 4 100 200")
    assert only(tmp_path, "straggler", rank=2).text.startswith("Rank 2 has been late")


def test_late_ranks_keep_their_own_causes(tmp_path):
    write(tmp_path, 8, lambda rank, _: {0: {"data": 50}, 3: {"forward": 45}}.get(rank, {}))
    assert "; rank 0 in data; rank 3 in forward." in only(tmp_path, "straggler", rank=0).text


def test_a_rank_that_is_seldom_late_is_not_said_to_be_so_in_each_step(tmp_path):
    write(tmp_path, 4, lambda rank, step: {"data": 900 * (rank == 1 and step % 20 == 10)})
    assert "now and then since step 10: in data" in only(tmp_path, "straggler", rank=1).text


def test_a_slow_network_is_no_straggler(tmp_path):
    assert "even the last rank to arrive spends 4" in calm(write(tmp_path, 4, network=100))


def test_an_evaluation_on_one_rank_is_no_fault(tmp_path):
    calm(write(tmp_path, 4, lambda rank, step: {"evaluation": 3000 * (rank == step % 25 == 0)}))


def test_one_very_late_step(tmp_path):
    write(tmp_path, 4, lambda rank, step: {"data": 5000 * ((rank, step) == (2, 70))})
    found = only(tmp_path, "straggler", rank=2, step=70, cost_ns=about(5000))
    assert "late once, at step 70" in found.text


@pytest.mark.parametrize(("wall", "why"), [(300, "one pace"), (140, "no rank is seen to wait")])
def test_ranks_that_do_not_wait_for_each_other(tmp_path, wall, why):
    script = "".join(
        f"rank {rank} 2 node 0 steps 100 {ms} 0 {ms} 0 0 0 0 group 0 2 1 0 stop "
        for rank, ms in enumerate([100, wall])
    )
    subprocess.run([WRITER, tmp_path], input=script, text=True, check=True)
    report = calm(tmp_path)
    assert "Cannot tell whether a rank is a straggler" in report and why in report


def test_attempts_are_kept_apart(tmp_path):
    write(tmp_path, 4, late([0], "data", 80))
    write(tmp_path, 3, late([1], "data", 80), attempt=1)
    only(tmp_path, "straggler", rank=1)
    assert load(tmp_path, attempt=0).findings()[0].rank == 0
    report = recscope("report", tmp_path)
    assert (report.stderr, "3 ranks" in report.stdout) == ("", True)
    assert "this is attempt 1. For attempt 0, give --attempt." in report.stdout
    assert "Rank 0 has been late" in recscope("report", tmp_path, "--attempt=0").stdout
    assert "no recording of attempt 2" in error_of("report", tmp_path, "--attempt=2")


def test_the_directories_of_several_hosts_are_one_job(tmp_path):
    for host in range(2):
        ranks = range(2 * host, 2 * host + 2)
        write(tmp_path / f"höst {host}", 4, late([3], "data", 80), per_host=2, only=ranks)
    (tmp_path / "notes.txt").touch()
    only(tmp_path, "straggler", rank=3)


def stuck(line, launched=1, ms=60_000, is_waiting=1, group="0 12"):
    return f"group {group} {launched} 0 stuck {ms} {is_waiting} {line}"


@pytest.mark.parametrize("begin", ["", "device"])
def test_a_hang_names_the_rank_that_never_arrived(tmp_path, begin):
    def end(rank):
        if rank == 7:
            return stuck(41, launched=0, is_waiting=0)
        return stuck(50 + rank % 2, is_waiting=int(not begin))

    write(tmp_path, 12, end=end, begin=begin)
    found = only(tmp_path, "hang", rank=7, location="train.py:41", step=100, cost_ns=about(60_000))
    assert "ranks 0-6, 8-11 in all_reduce. Rank 7 never arrived" in found.text
    _, *groups = recscope("stacks", tmp_path).stdout.split("\n\n")
    titles = [group.partition(" (")[0] for group in groups]
    assert titles == ["rank 7", "ranks 1, 3, 5, 9, 11", "ranks 0, 2, 4, 6, 8, 10"]


def test_a_rank_that_waits_in_a_subgroup_is_not_the_cause(tmp_path):
    ends = {
        0: stuck(41, launched=0, is_waiting=0, group="1 2"),
        1: stuck(45, group="1 2"),
    }
    write(tmp_path, 12, end=lambda rank: ends.get(rank, stuck(50)))
    found = only(tmp_path, "hang", rank=0, location="train.py:41")
    assert "rank 1 in all_reduce of a group of 2; ranks 2-11 in all_reduce." in found.text


def test_a_rank_that_died_first_or_has_no_file(tmp_path):
    died = stuck(41, launched=0, ms=0, is_waiting=0)
    write(tmp_path / "died", 12, end=lambda rank: died if rank == 3 else stuck(50))
    assert "Rank 3 ended first" in only(tmp_path / "died", "hang", rank=3).text
    write(tmp_path / "none", 12, end=lambda _: stuck(50), only=range(11))
    assert "no file from rank 11" in only(tmp_path / "none", "hang", rank=11).text


@pytest.mark.parametrize("age_ms", [0, 600_000])
@pytest.mark.parametrize(("wait_ms", "hangs"), [(4_000, []), (60_000, [3])])
def test_a_file_that_lags_is_no_rank_that_has_died(tmp_path, wait_ms, hangs, age_ms):
    absent = stuck(41, launched=0, ms=wait_ms - 3_900, is_waiting=0)
    copy = f" copy {11_000 + wait_ms + age_ms}"
    write(tmp_path, 12, end=lambda rank: (absent if rank == 3 else stuck(50, ms=wait_ms)) + copy)
    found = [each for each in load(tmp_path).findings() if each.kind == "hang"]
    assert [each.rank for each in found if "never arrived" in each.text] == hangs
    assert len(found) == len(hangs)


def test_a_brief_wait_at_a_kill_is_no_hang(tmp_path):
    calm(write(tmp_path, 12, end=lambda rank: stuck(50, int(rank > 0), 300, int(rank > 0))))


def test_the_heat_map_leads_to_a_ranks_phases(tmp_path):
    write(tmp_path / "run", 260, late([201], "data", 80, first=10), steps=20)
    load(tmp_path / "run").export_html(tmp_path / "page.html")
    with chromium_page() as page:
        errors = []
        page.on("pageerror", errors.append)
        page.goto((tmp_path / "page.html").as_uri())
        assert page.inner_text("#rank-title") == "Rank 201, on node0"
        own, median = cells(page, "#rank-phases tbody tr")[0][1:]
        assert float(own.split()[0]) == pytest.approx(
            float(median.split()[0]) + 80 * 10 / 18, abs=3
        )
        page.press("#heat", "Home")
        assert page.inner_text("#rank-title") == "Rank 0, on node0"
        # Its band has three ranks, of which the map shows the latest.
        heat = box(page, "#heat svg")
        spot = {"x": 0.9 * heat["width"], "y": heat["height"] * 67.5 / 87}
        page.click("#heat", position=spot)
        assert page.input_value("#rank") == "201"
        page.hover("#heat", position=spot | {"x": spot["x"] + 1})
        assert "late by 4" in page.inner_text("#tooltip")
        page.fill("#rank", "259")
        page.press("#rank", "Enter")
        assert page.inner_text("#rank-title") == "Rank 259, on node0"
        assert errors == []


def test_metrics_have_the_lowest_ranks_and_the_late_one(tmp_path):
    write(tmp_path, 100, late([77], "data", 80), steps=20, begin="device")
    found = parse(metrics.Exporter().format(read_quietly(tmp_path)).decode())
    assert (found["ranks"], found["findings"]["straggler"]) == ({"": 100}, 1)
    assert found["steps_total"] == dict.fromkeys(map(str, [*range(16), 77]), 20)
    assert found["device_phase_seconds_total"]["data,77"] == pytest.approx(20 * 0.082, rel=0.1)
