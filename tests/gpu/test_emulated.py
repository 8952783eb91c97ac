"""What only the emulator can tell or do: count contexts and calls, throttle, and stall NCCL."""

import itertools
import json
import os
import re
import subprocess
import sys
import threading

import emulator
import jobs
import pytest
import torch

import commands
import recscope
from recscope._reading.phases import Phase
from recscope._reading.snapshot import read_quietly
from recscope._views import metrics

pytestmark = pytest.mark.skipif(not emulator.is_loaded(), reason="tools/test_emulator runs these")

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
TORCHRUN += ["--local-addr=127.0.0.1", "--nproc-per-node", "2"]
RANK = """
import datetime, os, sys, time, emulator, jobs, torch, torch.distributed as dist
rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl", timeout=datetime.timedelta(seconds=15))
emulator.Cuda().set(link_gb_a_second=int(sys.argv[1]))
model = torch.nn.Sequential(*(jobs.Layer(2.5, 2048) for _ in range(4)))
"""
DDP = "model = torch.nn.parallel.DistributedDataParallel(model, init_sync=False, bucket_cap_mb=10)"
FSDP = "for each in (*model, model): torch.distributed.fsdp.fully_shard(each)"
LOOP = """
update = jobs.trainer(model, width=2048)
for step in range(40):
    time.sleep(float(sys.argv[2]) * rank * (step >= 10))
    update().item()
dist.destroy_process_group()
"""


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(emulator.HERE), prepend=os.pathsep)
    return emulator.Cuda()


def ranks(tmp_path, wrapping, link, pause=0):
    """Return the arguments of recscope that run them."""
    code = f"{RANK}import torch.distributed.fsdp\n{wrapping}\n{LOOP}"
    script = commands.script(tmp_path, code)
    return ["run", "-q", "-o", tmp_path / "run", *TORCHRUN, script, link, pause]


def faults(directory):
    return [each for each in recscope.load(directory).findings() if each.kind != "cpu_contention"]


def test_a_job_on_the_second_device_gets_no_context_on_the_first(cuda, tmp_path):
    code = """
        import emulator, torch
        model = torch.nn.Linear(8, 8, device="cuda:1")
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for _ in range(300):
            model(torch.ones(8, device="cuda:1")).sum().backward()
            optimizer.step()
        torch.cuda.synchronize(1)
        print(emulator.Cuda().contexts())
    """
    said = commands.recscope("run", "-o", tmp_path / "run", commands.script(tmp_path, code))
    assert said.stdout == "[1]\n" and "The GPU idled for" in " ".join(said.stderr.split())


@pytest.mark.parametrize("ms", [1, 100])
def test_a_step_makes_few_calls_however_long_it_is(cuda, tmp_path, ms):
    update, steps = jobs.trainer(jobs.Layer(ms)), 10 + 100 // ms

    def calls():
        for _ in range(5):
            update().item()
        before = cuda.library.numCalls()
        for _ in range(steps):
            update().item()
        return (cuda.library.numCalls() - before) / steps

    plain = calls()
    with recscope.record(tmp_path, close_ups=False):
        added = calls() - plain
    print(f"{added:.0f} calls a step")
    assert 0 < added <= 116


def test_many_graphs_in_a_step_make_few_calls(cuda, tmp_path):
    graphs = [jobs.captured(lambda: torch.cuda._sleep(1_000_000)) for _ in range(24)]

    def calls(steps):
        before = cuda.library.numCalls()
        for _ in range(steps):
            for graph in graphs:
                graph.replay()
            torch.cuda.synchronize()
        return (cuda.library.numCalls() - before) / steps

    plain, _held = calls(3), torch.zeros(1, device="cuda")
    with recscope.record(tmp_path, close_ups=False):
        count = 20
        while not recscope.load(tmp_path).steps():  # Replays lead once no better source has come.
            calls(10)
            count += 10
            assert count < 2000
        assert calls(20) - plain <= 116
    steps = recscope.load(tmp_path).steps()
    assert len(steps) == count
    assert steps[-2].device_phases["forward"] == pytest.approx(24e6, rel=0.1)


def test_neither_a_destroyed_stream_nor_an_nvml_that_hangs_harms_the_job(cuda, tmp_path):
    code = """
        import ctypes, os, time, emulator, jobs, torch
        cuda, handle = emulator.Cuda(), ctypes.c_void_p()
        cuda.set(nvml_hang_s=999)
        cuda.library.cudaStreamCreate(ctypes.byref(handle))
        with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
            update = jobs.trainer(jobs.Layer(1))
            for _ in range(28):
                update().item()
        cuda.library.cudaStreamDestroy(handle)
        torch.ones(1, device="cuda")
        time.sleep(0.3)
        os.wait() if os.fork() else os._exit(0)
    """
    commands.recscope("run", "-o", tmp_path / "run", commands.script(tmp_path, code))
    assert recscope.load(tmp_path / "run").steps()[20].device_phases["backward"] > 1.9e6


def test_a_recording_may_stop_during_a_capture_and_run_through_others(cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("RECSCOPE_CLOSE_UPS", "always")
    update = jobs.trainer(jobs.Layer(1))
    recording = recscope.record(tmp_path)
    for _ in range(30):
        update()
        jobs.captured(update).replay()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        update()
        recording.stop()
        update()
    before = cuda.library.busyNs(0)
    graph.replay()
    assert cuda.library.busyNs(0) - before == pytest.approx(6e6, rel=0.1)
    assert len(recscope.load(tmp_path).steps()) == 30 * 4 + 1


def test_probes_do_not_end_a_capture_that_cpp_has_begun(cuda, tmp_path):
    update, stream = jobs.trainer(jobs.Layer(1)), torch.cuda.Stream()
    handle, graph = (emulator.ctypes.c_void_p(x) for x in (stream.cuda_stream, 0))
    with recscope.record(tmp_path):
        for _ in range(5):
            update().item()
        assert cuda.library.cudaStreamBeginCapture(handle, 0) == 0
        before = cuda.library.numCalls()
        threading.Event().wait(0.2)
        assert cuda.library.numCalls() > before
        assert cuda.library.cudaStreamEndCapture(handle, emulator.ctypes.byref(graph)) == 0


def test_a_throttled_device_and_what_the_views_show_of_one(cuda, tmp_path):
    def heats_up():
        stepping = jobs.reads_each_loss()
        for step in itertools.count():
            if step == 30:
                cuda.set(clock_mhz=705, throttle_reasons=0x20)
            yield next(stepping)

    try:
        outcome = jobs.record(tmp_path, heats_up, steps=100)
    finally:
        cuda.set(clock_mhz=1410, throttle_reasons=0)
    (finding,) = outcome.findings
    assert finding.kind == "throttled" and "705 MHz by its temperature" in finding.text
    assert finding.cost_ns == pytest.approx(70 * 30e6, rel=0.2)

    for command in ("report", "top"):
        text = " ".join(commands.recscope(command, tmp_path).stdout.split())
        assert re.search(r"gpu \S+ idle for \d% of the steps .* of 16.0 GiB 705 MHz", text)
    device = json.loads(commands.recscope("report", "--json", tmp_path).stdout)["device"]
    assert device["model"] == "Emulated A100" and device["use_percent"] > 80
    rate = outcome.run.throughput()["flops_per_s"]
    assert device["share_of_peak"] == pytest.approx(rate / 19.5e12)
    text = metrics.Exporter().format(read_quietly(tmp_path)).decode()
    assert 'recscope_device_clock_hertz{rank="0"} 7.05e+08' in text
    assert 'recscope_device_idle_seconds_total{rank="0"}' in text


def test_with_gpu_time_the_kernels_say_how_busy_it_was(cuda, tmp_path):
    before = cuda.library.busyNs(0)
    outcome = jobs.record(tmp_path, jobs.launches_tiny_kernels, options={"gpu": True})
    busy_ns = cuda.library.busyNs(0) - before
    assert re.search(r"A kernel takes [\d.]+ us on average", outcome.findings[0].text)
    steps = outcome.run.steps()[1:]
    assert sum(sum(x.device_phases.values()) - x.device_idle_ns for x in steps) <= 1.01 * busy_ns


def test_with_gpu_time_each_phase_has_its_own_kernels(cuda, tmp_path):
    jobs.record(tmp_path, jobs.reads_each_loss, steps=20, options={"gpu": True})
    phases = read_quietly(tmp_path).kernels_of(0).phases
    assert phases[Phase.FORWARD] == pytest.approx(20 * 10e6, rel=0.02)
    assert phases[Phase.BACKWARD] == pytest.approx(20 * 20e6, rel=0.02)
    assert 0 < phases[Phase.OPTIMIZER] < 2e6


HALVED = """
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
model.register_comm_hook(None, bf16_compress_hook)
"""
KEPT_WHOLE = FSDP.replace("(each)", "(each, reshard_after_forward=False)")
MIXED = FSDP.replace(
    "(each)", "(each, mp_policy=torch.distributed.fsdp.MixedPrecisionPolicy(torch.bfloat16))"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrapping", "name", "fixes"),
    [
        (DDP, "all_reduce", {"bf16_compress_hook": DDP + HALVED}),
        (FSDP, "all_gather", {"reshard_after_forward": KEPT_WHOLE, "mixed-precision": MIXED}),
    ],
    ids=["DDP", "FSDP"],
)
def test_communication_that_nothing_hides(cuda, tmp_path, wrapping, name, fixes):
    def run(folder, wrapping, link=1):
        (home := tmp_path / folder).mkdir()
        commands.recscope(*ranks(home, wrapping, link))
        return recscope.load(home / "run").throughput()["steps_per_s"], faults(home / "run")

    rate, (finding, *_) = run("slow", wrapping)
    assert finding.kind == "communication" and name in finding.text
    assert run("fast", wrapping, link=100)[1] == []
    for words, fixed in fixes.items():
        its_rate, left = run(words, fixed)
        print(f"{rate / its_rate:.2f}x ", end="")
        assert words in finding.advice and rate < 0.9 * its_rate
        assert not any(words in each.advice for each in left)


@pytest.mark.slow
@pytest.mark.parametrize("wrapping", [DDP, FSDP])
def test_a_straggler(cuda, tmp_path, wrapping):
    commands.recscope(*ranks(tmp_path, wrapping, link=100, pause=0.05))
    (finding,) = faults(tmp_path / "run")
    assert (finding.kind, finding.rank, finding.step) == ("straggler", 1, 10)
    assert finding.location.endswith("script.py:13")


@pytest.mark.slow
def test_a_hang_under_nccl_is_named_before_and_after_the_watchdog_ends_it(cuda, tmp_path):
    def hangs():
        is_recording = any((tmp_path / "run").glob("*.recscope"))
        found = faults(tmp_path / "run") if is_recording else []
        return [(x.rank, x.location.rpartition("/")[2]) for x in found if x.kind == "hang"]

    words = [*commands.COMMAND, *ranks(tmp_path, DDP, link=100, pause=999)]
    with commands.background(*words, stderr=subprocess.PIPE) as job:
        assert commands.wait_for(hangs, 60) == [(1, "script.py:13")]
        assert re.search("(?i)watchdog .* operation timeout", job.communicate(timeout=200)[1])
    assert hangs() == [(1, "script.py:13")]
