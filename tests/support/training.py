"""A made-up training job, for played.py."""

import re
import tempfile
from unittest import mock

from played import OPERATOR, PYTHON, Job, Work
from recscope import load
from recscope._reading.phases import Phase
from recscope._reading.snapshot import Snapshot
from recscope._reading.steps import Numbering

STEPS, WARM_UP = 200, 2
MIB = 1 << 20
RESUMED = Numbering([(0, 7000)])


def at(file, line, function):
    return ("train.py", "<module>", 1), (file, function, line)


def in_fetch(line, function):
    fetch = "/lib/torch/utils/data/_utils/fetch.py", "fetch", 5
    return ("train.py", "<module>", 1), fetch, ("dataset.py", function, line)


MATMUL, CACHE = at("model.py", 10, "forward"), at("model.py", 50, "remember")
BACKWARD, UPDATE, WAIT = (at("train.py", line, "train") for line in (20, 21, 15))
LOG, SAVE = at("train.py", 30, "log"), at("train.py", 40, "save")
VALIDATE = at("train.py", 60, "validate")
LOAD, DECODE = in_fetch(88, "__getitem__"), in_fetch(99, "decode")
IMPORT = (("train.py", "<module>", 1), ("<frozen importlib._bootstrap>", "_find_and_load", 9))
WRITE = (("/lib/torch/serialization.py", "_save", 900),)

# A step's work is done in this order.
PHASES_IN_ORDER = [
    *(Phase.OTHER, Phase.GC, Phase.COMPILE, Phase.CHECKPOINT, Phase.EVALUATION_DATA),
    *(Phase.EVALUATION, Phase.DATA, Phase.FORWARD, Phase.BACKWARD, Phase.OPTIMIZER),
]


def computing(phase, ms, stack, path=(), **options):
    return Work(phase, ms, stack, path, OPERATOR, **options)


def healthy(factor=1.0, model=1):
    """Return the work of a step of 100 ms."""
    return [
        Work(Phase.DATA, 2 * factor, LOAD, activity=PYTHON),
        computing(Phase.FORWARD, 30 * factor, MATMUL, ("decoder",), model=model),
        computing(Phase.BACKWARD, 58 * factor, BACKWARD),
        computing(Phase.OPTIMIZER, 10 * factor, UPDATE),
    ]


def adding(*work, when=lambda _: True):
    return lambda i: healthy() + list(work) * bool(when(i))


def in_order(work):
    return sorted(
        (each for each in work if each.ms > 0), key=lambda x: PHASES_IN_ORDER.index(x.phase)
    )


def nothing(_step):
    return 0


def training(
    work_of, steps=STEPS, queued_ms=nothing, throttled_ms=nothing, rss_mib=lambda _: 500, job=None
):
    """`work_of` and the options are functions of a step's index."""
    job = job or Job()
    for i in range(steps):
        job.beat(queued_ms(i), throttled_ms(i), round(rss_mib(i) * MIB))
        job.run(in_order(work_of(i)))
    return job


def run_of(job):
    with tempfile.TemporaryDirectory() as directory:
        return load(job.record(directory))


def as_if_resumed(findings):
    """Return the findings' sentences, with the numbers that RESUMED gives the steps."""

    def shifted(match):
        return f"{match[1]}{RESUMED(int(match[2].replace(',', ''))):,}"

    return [re.sub(r"([Ss]tep )(\d+(?:,\d{3})*)", shifted, each.text) for each in findings]


def findings_of(job):
    """Return the job's findings, after checking that their sentences use a trainer's step
    numbers."""
    with tempfile.TemporaryDirectory() as directory:
        findings = load(job.record(directory)).findings()
        with mock.patch.object(Snapshot, "numbering_of", lambda *_: RESUMED):
            resumed = load(directory).findings()
    assert [each.text for each in resumed] == as_if_resumed(findings)
    return findings
