"""A real Prometheus scrapes `recscope serve`, and runs all that is in examples/prometheus."""

import contextlib
import json
import math
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest

from commands import background, script, wait_for
from serving import NAMES, ask, serving

yaml = pytest.importorskip("yaml", reason="PyYAML is not installed")

EXAMPLES = Path(__file__).absolute().parents[2] / "examples" / "prometheus"
DASHBOARD = json.loads((EXAMPLES / "dashboard.json").read_text())
(GROUP,) = yaml.safe_load((EXAMPLES / "alerts.yml").read_text())["groups"]

JOB = f"""
    import sys, threading, time
    import torch
    from recscope import record, record_function

    directory, fault = sys.argv[1:]

    class Numbers(torch.utils.data.IterableDataset):
        def __iter__(self):
            while True:
                time.sleep(0.02 if fault == "slow" else 0)
                yield torch.ones(8)

    with record(directory, memory=True):
        model, kept = torch.nn.Linear(8, 8), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step, batch in enumerate(torch.utils.data.DataLoader(Numbers())):
            for name in {[*NAMES, chr(0xDCFF)]!a}:
                with record_function(name):
                    loss = model(batch).sum()
            loss.backward()
            optimizer.step()
            if fault == "leak":
                kept.append(torch.empty(2**20))
                time.sleep(0.05)
            if step == 20 and fault == "full":
                torch.empty(2**60, dtype=torch.uint8)
            if step == 20 and fault == "hang":
                threading.Event().wait()
            if step == 3 and fault == "none":
                break
"""
FAULTS = ["slow", "leak", "hang", "full", "none"]


def program(name):
    if (path := shutil.which(name)) is None:
        pytest.skip(f"{name} is not on PATH. Debian's package prometheus has it")
    return path


def promtool(*args, **options):
    command = [program("promtool"), *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


class Prometheus:
    """With a job and a server for each fault, and a server that has no recording."""

    def __init__(self, url, servers, jobs):
        self.url, self.servers, self.jobs = url, servers, jobs

    def instance(self, name):
        return urlsplit(self.servers[name].url).netloc

    def get(self, path, **parameters):
        answer = json.loads(ask(self.url, f"/api/v1/{path}?{urlencode(parameters)}").text)
        assert answer["status"] == "success", answer
        return answer["data"]

    def query(self, expression):
        results = self.get("query", query=expression)["result"]
        return [(each["metric"], float(each["value"][1])) for each in results]

    def firing(self, name):
        return {
            alert["labels"]["alertname"]: alert
            for alert in self.get("alerts")["alerts"]
            if (alert["state"], alert["labels"]["instance"]) == ("firing", self.instance(name))
        }


def configure(directory, targets):
    """The example's files, with other ports and without the waiting."""
    config = yaml.safe_load((EXAMPLES / "prometheus.yml").read_text())
    config["global"] = dict.fromkeys(config["global"], "2s")
    config["scrape_configs"][0]["static_configs"][0]["targets"] = targets
    rules = [rule | {"for": "0s"} for rule in GROUP["rules"]]
    (directory / "alerts.yml").write_text(yaml.dump({"groups": [GROUP | {"rules": rules}]}))
    (directory / "prometheus.yml").write_text(yaml.dump(config))
    return directory / "prometheus.yml"


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    executable, directory = program("prometheus"), tmp_path_factory.mktemp("prometheus")
    job = script(directory, JOB)
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        servers = {name: enter(serving(directory / name)) for name in [*FAULTS, "absent"]}
        jobs = {f: enter(background(sys.executable, job, directory / f, f)) for f in FAULTS}
        config = configure(directory, [urlsplit(each.url).netloc for each in servers.values()])
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        process = enter(
            background(
                executable,
                f"--config.file={config}",
                f"--storage.tsdb.path={directory / 'data'}",
                f"--web.listen-address={address}",
            )
        )
        found = Prometheus(f"http://{address}/", servers, jobs)

        def has_scraped_steps():
            assert process.poll() is None, "Prometheus has exited"
            with contextlib.suppress(ConnectionError):
                is_ready = ask(found.url, "/-/ready").status == 200
                return is_ready and len(found.query("recscope_steps_total > 0")) == len(FAULTS)

        wait_for(has_scraped_steps)
        yield found


def test_promtool_accepts_the_configuration_and_the_rules():
    assert f"{len(GROUP['rules'])} rules found" in promtool(
        "check", "config", EXAMPLES / "prometheus.yml"
    )


def test_promtool_has_nothing_to_say_of_the_metrics(prometheus):
    for name, server in prometheus.servers.items():
        text = ask(server.url, "/metrics").text
        assert "recscope_running" in text
        assert promtool("check", "metrics", input=text) == "", name


def test_names_reach_prometheus_as_text(prometheus):
    rows = prometheus.query(
        f'recscope_scope_calls_total{{instance="{prometheus.instance("none")}"}}'
    )
    scopes = {labels["scope"] for labels, _ in rows}
    assert {name.replace("\n", "\\n") for name in NAMES} | {"\\udcff"} <= scopes


def fill(text, prometheus):
    """As Grafana does."""
    values = {"$instance": prometheus.instance("slow"), "$rank": ".*", "$__rate_interval": "20s"}
    return re.sub(r"\$\w+", lambda match: values[match[0]], text)


@pytest.mark.parametrize("panel", DASHBOARD["panels"], ids=lambda panel: panel["title"])
def test_each_query_of_the_dashboard_has_data(prometheus, panel):
    assert panel["targets"]
    for target in panel["targets"]:
        rows = wait_for(lambda: prometheus.query(fill(target["expr"], prometheus)), 60)  # noqa: B023
        for labels, value in rows:
            assert math.isfinite(value) and value >= 0
            assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= set(labels)


def test_the_dashboard_shows_the_slow_loader(prometheus):
    queries = {panel["title"]: panel["targets"][0]["expr"] for panel in DASHBOARD["panels"]}
    rows = wait_for(lambda: prometheus.query(fill(queries["Phases"], prometheus)))
    shares = {labels["phase"]: share for labels, share in rows}
    assert (max(shares, key=shares.get), sum(shares.values())) == ("data", pytest.approx(1))
    ((_, seconds),) = prometheus.query(fill(queries["Step time"], prometheus))
    assert 0.02 <= seconds < 0.5


def test_the_variables_of_the_dashboard_have_values(prometheus):
    found = {}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            match = {"match[]": fill(series, prometheus)}
            found[variable["name"]] = set(prometheus.get(f"label/{label}/values", **match))
    assert found == {"instance": set(map(prometheus.instance, prometheus.servers)), "rank": {"0"}}


def test_each_alert_fires_when_it_should_and_resolves(prometheus):
    """It ends the jobs, so it comes last."""
    fired = set()

    def expect(name, *alerts):
        # On a busy machine, a job with one fault may have others too.
        extra = {"RecscopeJobIsSlow"} if name in ("leak", "hang") and alerts else set()
        wait_for(lambda: set(prometheus.firing(name)) - extra == set(alerts))
        fired.update(alerts)

    expect("slow", "RecscopeJobIsSlow")
    (slow,) = wait_for(
        lambda: prometheus.query(
            f'ALERTS{{kind="input_bound", instance="{prometheus.instance("slow")}"}}'
        )
    )
    assert slow[0]["alertstate"] == "firing"
    description = prometheus.firing("slow")["RecscopeJobIsSlow"]["annotations"]["description"]
    assert description.startswith(prometheus.servers["slow"].url)
    expect("leak", "RecscopeMemoryGrows")
    expect("hang", "RecscopeJobHangs")
    expect("full", "RecscopeOutOfMemory")
    expect("absent", "RecscopeNoRecording")
    expect("none")
    assert prometheus.query("resets(recscope_phase_seconds_total[1h]) > 0") == []

    for name in ("slow", "hang"):
        prometheus.jobs[name].kill()
    prometheus.servers["absent"].terminate()
    expect("slow", "RecscopeJobDied")
    expect("hang", "RecscopeJobDied")
    expect("absent", "RecscopeServerDown")
    assert fired == {rule["alert"] for rule in GROUP["rules"]}
