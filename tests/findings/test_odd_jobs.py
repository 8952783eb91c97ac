"""Every view must cope with any job, even one in which a time or a count is zero."""

import json
import random

import pytest

from played import OPERATOR, PYTHON, WAITING, Job, Work
from recscope import load
from recscope._commands import main
from recscope._reading.phases import Phase
from training import DECODE, IMPORT, LOAD, LOG, MATMUL, MIB, PHASES_IN_ORDER, SAVE, WRITE, in_order


def odd_job(chance):
    has_device = chance.random() < 0.3
    job = Job(chance.choice([None, 1]), has_device=has_device)

    def some(*choices):
        return chance.choice(choices)

    def work(phase):
        return Work(
            phase,
            some(0.001, 1, 30, 3000),
            some((), IMPORT, LOAD, DECODE, LOG, MATMUL, SAVE, WRITE),
            some((), (), ("a",), ("a", "b")),
            some(PYTHON, OPERATOR, WAITING),
            waits_for_work=chance.random() < 0.2,
            device_ms=some(0, 1, 100) * has_device,
            tokens=some(0, 1, 500),
        )

    def outside():
        for _ in range(some(0, 1, 2)):
            job.spend(work(Phase.OTHER))
            job.beat(queued_ms=some(0, 2500), throttled_ms=some(0, 2500))

    outside()
    for _ in range(some(0, 1, 1, 2)):
        usual = [work(phase) for phase in chance.sample(PHASES_IN_ORDER, some(1, 2, 4, 7))]
        rare, period = work(chance.choice(PHASES_IN_ORDER)), some(2, 7, 50)
        trains, queued_ms, leak = some(True, True, False), some(0, 0, 20, 5000), some(0, 0, 9)
        slowing = some(0, 0, 0.1)
        for i in range(some(1, 2, 3, 12, 150)):
            pieces = [each._replace(ms=each.ms * (1 + slowing * i)) for each in usual]
            job.run(in_order(pieces + [rare] * (i % period == 1)), trains)
            job.beat(queued_ms, rss_bytes=(500 + leak * i) * MIB)
    outside()
    if chance.random() < 0.7:
        job.stop()
    for _ in range(some(0, 0, 2)):
        job.add_worker()
        outside()
    return job


@pytest.mark.parametrize("seed", range(20))
def test_each_view_has_an_answer(seed, tmp_path, capsys):
    chance = random.Random(seed)
    old, new = (str(odd_job(chance).record(tmp_path / name)) for name in ("old", "new"))
    page = str(tmp_path / "page.html")

    def said(*words):
        assert main(words) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    for words in (["--layers"], ["--lines"], ["--html", page], []):
        said("report", old, *words)
    for words in (["--html", page], ["--json"], []):
        said("diff", old, new, *words)
    findings = json.loads(said("report", old, "--json"))["findings"]
    life_ns = sum(load(old).stages().values())
    assert all(0 <= (each["cost_ns"] or 0) <= 1.01 * life_ns for each in findings)
