"""The benchmarks' verdicts, on made-up times."""

import importlib
import random

import pytest


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend("tools/benchmarks")
    return importlib.import_module("harness")


def test_noise_does_not_make_a_missed_target_look_met(harness):
    noise = random.Random(0)
    ours, peer = ([noise.gauss(cost, 2) for _ in range(1001)] for cost in (2.5, 1))
    row = harness.AddedRow("added", ours, peer, 1.5)
    low, high = row.interval
    assert 1.5 < low < 2.5 < high < 4
    assert str(row).endswith("MISSED")


def test_a_peer_that_adds_nothing_meets_no_target(harness):
    assert not harness.AddedRow("added", [1, 1, 1], [-1, -1, 1], 1.5).is_met
