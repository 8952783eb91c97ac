"""recscope trace, for speedscope."""

import json
import os
import time

import jsonschema
import pytest

from commands import error_of, recscope
from recscope import record


def dawdle():
    time.sleep(0.6)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with record(directory := tmp_path_factory.mktemp("run")):
        dawdle()
    return directory


def test_the_samples_have_their_stacks_and_their_time(run, tmp_path):
    recscope("trace", run, "-o", tmp_path / "a.speedscope.json")
    text = (tmp_path / "a.speedscope.json").read_text()
    assert recscope("trace", run, "--format", "speedscope", "-o", "-").stdout == text
    document = json.loads(text)
    (profile,), frames = document["profiles"], document["shared"]["frames"]
    ns, stack = max(zip(profile["weights"], profile["samples"], strict=True))
    assert [frames[each]["name"] for each in stack[-2:]] == ["run", "dawdle"]
    assert frames[stack[-1]]["line"] == dawdle.__code__.co_firstlineno + 1
    assert 0.4e9 < ns <= profile["endValue"] and profile["unit"] == "nanoseconds"
    assert "no --slowest" in error_of("trace", run, "-o", tmp_path / "speedscope", "--slowest")


def test_the_file_fits_speedscopes_own_schema(run):
    if not (path := os.environ.get("RECSCOPE_SPEEDSCOPE_SCHEMA")):
        pytest.skip("RECSCOPE_SPEEDSCOPE_SCHEMA is not set. tools/test fetches the schema")
    with open(path) as file:
        schema = json.load(file)
    document = json.loads(recscope("trace", run, "--format", "speedscope", "-o", "-").stdout)
    jsonschema.validate(document, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**document, "profiles": [{"type": "sampled"}]}, schema)
