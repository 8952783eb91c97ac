"""Starts `recscope serve` on the loopback interface, and asks it for things."""

import contextlib
import http.client
import re
import subprocess
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from commands import COMMAND, background

NAMES = ['a "b" \\ c', "two\nlines", "<b id='injected'>&amp;</b>", "注意 é", "$x$ {a=1},"]


@contextlib.contextmanager
def serving(*args, **options):
    """Give the process, with the `url` that it printed."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with background(*COMMAND, "serve", "--port", 0, *args, **pipes, **options) as process:
        line = process.stdout.readline()
        assert line, process.stderr.read()
        process.url = re.search(r" at (http://\S+/) ", line)[1]
        yield process


def ask(url, path="/", method="GET", **headers):
    """Return the response, with its `text`. The path goes as it is, and through no proxy."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    with contextlib.closing(connection):
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        response.text = response.read().decode()
    return response


def parse(text):
    """Return {name without the prefix: {its labels' values, by their names' order: value}}."""
    found = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            assert sample.name.startswith("recscope_")
            series = found.setdefault(sample.name.removeprefix("recscope_"), {})
            key = ",".join(value for _, value in sorted(sample.labels.items()))
            assert key not in series, f"{sample} is there twice"
            series[key] = sample.value
    return found
