"""`recscope serve`: its answers, its metrics and its page. Prometheus is in tests/integrations."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import torch

from browser import chromium_page
from commands import Terminal, error_of, recscope, wait_for
from recordings import as_rank, pause
from recscope import load, record, record_function, step
from recscope._analysis import rules
from recscope._reading.snapshot import read_quietly
from recscope._views import live, metrics
from recscope._views.server import Server
from serving import NAMES, ask, parse, serving

AWAIT_A_TIMER = """() => {
    const set = window.setTimeout;
    window.timerIsSet = new Promise((resolve) => {
        window.setTimeout = (...given) => resolve((window.setTimeout = set)(...given));
    });
}"""


def work(steps=1, names=("forward",)):
    for _ in range(steps):
        for name in names:
            pause(name, 0)
        step()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    with record(directory, memory=True):
        with record_function("keep"):
            kept = torch.empty(2**20, dtype=torch.uint8)
        work(10, NAMES)
    del kept
    return directory


@pytest.fixture
def scrape():
    exporter = metrics.Exporter()
    return lambda directory: parse(exporter.format(read_quietly(directory)).decode())


@pytest.fixture
def eager(monkeypatch):
    """Every request reads anew."""
    monkeypatch.setattr(live, "_FRESH_S", 0)


@contextlib.contextmanager
def in_a_thread(directory, host="127.0.0.1", read=read_quietly):
    with Server(host, 0, live.Live(directory, read)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.url
        finally:
            server.shutdown()


def test_the_command_needs_no_torch_and_stops_cleanly(run, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('there is no torch')")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    options = {
        "env": os.environ | {"PYTHONPATH": path},
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    }
    for number, status in [(signal.SIGTERM, 0), (signal.SIGINT, 130)]:
        with serving(run, **options) as server:
            address = urlsplit(server.url)
            assert address.hostname == "127.0.0.1"
            # A client that says nothing holds up neither the others nor the exit.
            with socket.create_connection((address.hostname, address.port)):
                assert parse(ask(server.url, "/metrics").text)["steps_total"] == {"0": 10}
                assert "<title>" in ask(server.url).text
                server.send_signal(number)
                assert (*server.communicate(timeout=20), server.returncode) == ("", "", status)


def test_a_port_that_cannot_be_had_is_one_line(run):
    with in_a_thread(run) as url:
        port = urlsplit(url).port
        assert error_of("serve", run, "--port", port) == (
            f"recscope serve: cannot listen on 127.0.0.1:{port}: Address already in use"
        )
    assert "'65536' is not a port" in recscope("serve", "--port", 65536, status=2).stderr


def test_it_listens_on_ipv6(run):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError as error:
        pytest.skip(f"this machine has no IPv6 loopback: {error}")
    with in_a_thread(run, "::1") as url:
        assert re.fullmatch(r"http://\[::1\]:\d+/", url)
        assert (ask(url).status, ask(url, Host="other.example").status) == (200, 403)


def test_it_serves_two_paths_and_only_under_a_local_name(run):
    (file,) = run.iterdir()
    with in_a_thread(run) as url:
        for path in [f"/{file.name}", str(file), "/../page.html", "/metrics/", "/favicon.ico"]:
            assert ask(url, path).status == 404
        assert ask(url, method="POST").status == 501
        assert ask(url, "/metrics?x=1").getheader("Content-Type") == metrics.CONTENT_TYPE
        for name in ["localhost", "LocalHost.:8000", "127.0.0.1:1", "[::1]:80"]:
            assert ask(url, Host=name).status == 200
        for name in ["a.example", "localhost.a.example:80", "127.0.0.1.a.example", "[", ""]:
            assert [ask(url, path, Host=name).status for path in ("/", "/metrics")] == [403, 403]
    assert Server.answers_to(SimpleNamespace(is_local=False), "a.example")


def test_a_directory_may_be_missing_empty_damaged_and_replaced(tmp_path, eager):
    directory = tmp_path / "<b>"

    def check_absent(reason):
        found, page = parse(ask(url, "/metrics").text), ask(url).text
        assert (found["recording_readable"], found["running"]) == ({"": 0}, {"": 0})
        assert found["findings"] == dict.fromkeys(rules.FINDING_KINDS, 0)
        assert re.search(f"There is no recording to show yet: .*{reason}", page)
        assert "<b>" not in page

    with in_a_thread(directory) as url:
        check_absent("No such file or directory")
        directory.mkdir()
        check_absent("holds no recording")
        (directory / "a.recscope").write_bytes(b"junk")
        check_absent("a.recscope")
        for steps in (5, 2):
            shutil.rmtree(directory)
            with record(directory):
                work(steps)
                found = parse(ask(url, "/metrics").text)
            assert (found["recording_readable"], found["running"]) == ({"": 1}, {"": 1})
            assert found["steps_total"] == {"0": steps}


def test_with_no_directory_it_leaves_a_run_only_once_that_has_ended(tmp_path, monkeypatch, eager):
    monkeypatch.chdir(tmp_path)
    with record("other"):
        work(7)
    with in_a_thread(None) as url:
        assert "there is no run in recscope-runs/" in ask(url).text
        with record("recscope-runs/a"):
            work(3)
            assert parse(ask(url, "/metrics").text)["steps_total"] == {"0": 3}
            (file,) = Path(shutil.move("other", "recscope-runs")).iterdir()
            os.utime(file, (time.time() + 60,) * 2)
            assert parse(ask(url, "/metrics").text)["steps_total"] == {"0": 3}
        assert parse(ask(url, "/metrics").text)["steps_total"] == {"0": 7}


def test_requests_that_come_together_share_one_reading(run):
    readings = []

    def read(directory):
        readings.append(directory)
        time.sleep(0.2)
        return read_quietly(directory)

    with in_a_thread(run, read=read) as url, ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda path: ask(url, path).text, ["/", "/metrics"] * 8))
    assert (len(readings), len(set(answers))) == (1, 2)


def test_a_failure_is_an_answer_and_the_server_goes_on(run, capsys):
    failures = [KeyError("odd")]

    def read(directory):
        if failures:
            raise failures.pop()
        return read_quietly(directory)

    with in_a_thread(run, read=read) as url:
        assert [ask(url, "/metrics").status for _ in range(2)] == [500, 200]
    assert capsys.readouterr().err == "recscope: cannot show the recording: KeyError('odd')\n"


def test_the_metrics_agree_with_the_recording(run, scrape):
    found, loaded = scrape(run), load(run)
    steps, (kept, *_) = loaded.steps(), loaded.stats()
    assert found["phase_seconds_total"] == pytest.approx(
        {f"{name},0": sum(s.phases[name] for s in steps) / 1e9 for name in steps[0].phases}
    )
    assert found["step_seconds_total"]["0"] == sum(s.duration_ns for s in steps) / 1e9
    assert found["recent_step_max_seconds"]["0"] == max(s.duration_ns for s in steps) / 1e9
    assert found["scope_seconds_total"]["keep"] == kept.total_ns / 1e9
    assert found["scope_live_bytes"]["keep"] == 2**20 <= found["tensor_bytes"]["cpu,0"]
    assert found["resident_memory_bytes"]["0"] > 2**20
    assert (found["running"], found["processes"]["main,stopped"]) == ({"": 0}, 1)
    assert found["start_time_seconds"][""] == pytest.approx(time.time(), abs=600)
    names = [name.replace("\n", "\\n") for name in NAMES]
    assert found["scope_calls_total"] == {"keep": 1, **dict.fromkeys(names, 10)}


def test_paths_that_print_alike_keep_series_of_their_own(tmp_path, scrape):
    long = [f"{'x' * 200}{letter}{'y' * 200}" for letter in "pq"]
    with record(tmp_path):
        with record_function("a"):
            pause("b", 0)
        for calls, name in enumerate(["a > b", "\n", "\\n", "", "\udcff", *long], 2):
            work(calls, [name])
    calls = scrape(tmp_path)["scope_calls_total"]
    assert sorted(calls.values()) == [1, 1, 2, 3, 4, 5, 6, 7, 8]
    assert {"a > b", "a > b #2", "\\n", "\\n #2", '""'} < set(calls)
    assert max(map(len, calls)) <= 205
    assert scrape(tmp_path)["scope_calls_total"] == calls


def test_one_server_has_a_bounded_number_of_scopes_however_many_runs_it_sees(tmp_path, scrape):
    seen, refused = set(), []
    for prefix in "pqrstu":
        with record(tmp_path / prefix):
            work(1, [prefix + "z" * length for length in range(50)])
        found = scrape(tmp_path / prefix)
        seen |= set(found.get("scope_calls_total", ()))
        refused.append(found["labels_refused"]["scope"])
        shutil.rmtree(tmp_path / prefix)
    assert (len(seen), refused) == (metrics.MOST_SCOPES, [0] * 5 + [metrics.LARGEST_SCOPES])


def test_layers_share_a_series_and_a_scope_keeps_its_own_once_others_outgrow_it(
    tmp_path, scrape, monkeypatch
):
    monkeypatch.setattr(metrics, "LARGEST_SCOPES", 1)
    with record(tmp_path):
        work(1, [f"layers.{number}" for number in range(30)])
        first = scrape(tmp_path)
        assert first["scope_calls_total"] == {"layers.*": 30}
        pause("later", 1 + 1000 * first["scope_seconds_total"]["layers.*"])
        assert scrape(tmp_path)["scope_calls_total"] == {"layers.*": 30, "later": 1}


def test_a_counter_does_not_fall_while_a_file_is_away(tmp_path, scrape):
    for rank in range(2):
        with as_rank(tmp_path, rank, 2):
            work(3)
    assert scrape(tmp_path)["scope_calls_total"] == {"forward": 6}
    min(tmp_path.iterdir()).unlink()
    found = scrape(tmp_path)
    assert (found["ranks"], found["scope_calls_total"]) == ({"": 1}, {"forward": 6})


def test_the_page_follows_the_job_and_leaves_its_reader_alone(tmp_path, eager):
    directory, problems, loads = tmp_path / "run", [], []

    def reloaded():
        """Let time pass until the page has reloaded, and return its status."""
        before = len(loads)

        def has_loaded():
            from playwright.sync_api import Error

            with contextlib.suppress(Error):
                page.clock.run_for(5000)  # The reload may cut this short.
            page.wait_for_timeout(100)
            return len(loads) > before

        wait_for(has_loaded)
        # The status is empty until the page has run its modules.
        return page.text_content("#live-status:not(:empty)")

    def stayed(ms=5000):
        """Let the page ask its server once and decide to ask again, and return its status."""
        page.evaluate(AWAIT_A_TIMER)
        page.clock.run_for(ms)
        page.evaluate("timerIsSet")
        return page.text_content("#live-status")

    with chromium_page() as page:
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda message: problems.append(message.text))
        page.on("load", loads.append)
        page.set_viewport_size({"width": 1200, "height": 400})
        page.clock.install(time=0)
        page.clock.pause_at(3600)
        with in_a_thread(directory) as url:
            page.goto(url)
            assert "No such file or directory" in page.text_content("#notes")
            assert stayed() == "Waiting for a recording"
            with record(directory):
                work(10, [*NAMES, *("z" * length for length in range(1, 40))])
                assert reloaded() == "Live"
                assert page.locator("#injected").count() == 0

                page.evaluate("scrollTo(0, 300); document.getElementById('table').scrollTop = 52")
                work(1, ["new"])
                reloaded()
                where = "[scrollY, document.getElementById('table').scrollTop]"
                assert page.evaluate(where) == [300, 52]
                assert page.text_content("#row-count") == "45 scopes"

                page.fill("#filter", "new")
                assert stayed() == "Updates are paused"
                assert page.input_value("#filter") == "new"
                with page.expect_event("load"):
                    page.click("#live-switch")
                page.clock.run_for(3000)
                page.mouse.click(5, 5)  # In the margin, where it changes nothing.
                assert stayed(2000) == "Live"
            assert reloaded() == "The job has ended"
            assert stayed() == "The job has ended"
            assert problems == []
        assert stayed() == "The server does not answer"


def test_a_report_in_ascii_imports_no_library(tmp_path, monkeypatch):
    with record(tmp_path):
        work(10)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    _, output = Terminal("report", tmp_path).finish()
    assert "recscope._views.text" in output and "█" in output
    assert re.findall(r"wcwidth|prometheus_client|http\.server", output) == []


def test_a_saved_page_connects_to_nothing(run):
    page = recscope("report", run, "--html", "-").stdout
    assert "connect-src 'none'" in page
    assert json.loads(re.search(r'application/json">(.*?)</script>', page)[1])["live"] is None
