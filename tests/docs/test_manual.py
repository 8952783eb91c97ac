"""The manual's examples run, its links resolve, it covers the public surface, and it stays short.

Each page gets a directory, in which its Python blocks run as one script, and then its shell blocks.
A block whose first line is a comment with a file's name is saved there, for a shell block to use.
"""

import argparse
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

import recscope
from recscope._analysis.rules import FINDING_KINDS, OPPORTUNITY_KINDS
from recscope._commands import _parser
from recscope._views.metrics import MEANINGS

ROOT = Path(__file__).absolute().parents[2]
# Under Bazel, ROOT has only the manual, as links into the checkout.
CHECKOUT = (ROOT / "README.md").resolve().parent
PAGES = sorted(
    str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
)
GUIDE, LABELS, REFERENCE = "docs/guide.md", "docs/labels.md", "docs/reference.md"
MANUAL = [page for page in PAGES if page not in ("CHANGELOG.md", "CONTRIBUTING.md")]
MAX_WORDS = 20_000

# Every other command of a shell block is run.
CANNOT_RUN = {
    r"^pip ": "it builds recscope, and changes the environment",
    r"^tools/": "it builds recscope, and tools/test would run this test",
    r"^nsys ": "it needs Nsight Systems and a GPU",
    r"^recscope run .*--gpu": "it needs a GPU",
    r"^recscope (attach|capture) ": "it needs a running job, which their own tests have",
    r"^recscope serve ": "it never ends, and tests/cli/test_serve.py runs it",
}
# The blocks that are left out where torch.jit.script is missing.
NEEDS_TORCHSCRIPT = r"torch\.jit\.(script|trace|load|save)|old\.pt"
HAS_TORCHSCRIPT = hasattr(torch.jit, "script")
# For these, status 1 is an answer. That of --fail-above depends on the machine's load.
MAY_EXIT_WITH_1 = r"--fail-above|migrate --check"
# What the commands print, where a page shows or promises it.
OUTPUT = {
    GUIDE: [
        r"Waiting for data .* train.py:12 in __getitem__",
        r"(?m)^  self_attn +50 ",
        r"slower.py:15",  # If the job waits for a CPU meanwhile, it is a hot spot instead.
        r"Layer TransformerEncoderLayer > linear",
        r"Step 30 has made no progress .* hang.py:14",
        r"latest sample: hang.py:14",
    ],
    "docs/ranks.md": [r"Rank 1 has been late since step .* ranks.py:11"],
    "docs/memory.md": [
        r"An allocation of 363.8 TiB on cpu failed in step 20, .* too_long.py:8",
        r"made mostly at leak.py:12",
        r"Tensors on cpu peaked at",
    ],
    "docs/close-ups.md": [r"(?m)^ +self_attn ", r"aten::\w+ .*train.py:19"],
    LABELS: [r"(?m)^decode +1 "],
    "docs/migration.md": [r"2 found, 2 convertible", r"2 converted, 0 left"] * HAS_TORCHSCRIPT,
}
PROGRAMS = {
    "python": "",
    "recscope": "-m recscope",
    # On a free port of the loopback interface.
    "torchrun": "-m torch.distributed.run --standalone --local-addr=127.0.0.1",
}

FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    code: str
    line: int

    @property
    def file(self):
        match = re.match(r"(?:#|//) (\w+\.(?:py|cpp))\n", self.code)
        return match and match[1]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose(page):
    return FENCE.sub("", read(page))


def blocks(page):
    text = read(page)
    return [Block(m[1], m[2], text.count("\n", 0, m.start(2))) for m in FENCE.finditer(text)]


def runnable(page, language):
    return [
        block
        for block in blocks(page)
        if block.language == language and not block.file
        if HAS_TORCHSCRIPT or not re.search(NEEDS_TORCHSCRIPT, block.code)
    ]


def commands(block):
    pending = ""
    for line in block.code.splitlines(keepends=True):
        pending += line
        try:
            shlex.split(pending.rstrip("\n"), comments=True)
        except ValueError:  # A quote is open, or the line is continued.
            continue
        if pending.strip():
            yield pending
        pending = ""
    assert not pending


def python_script(page):
    """Its lines have the numbers that they have on the page."""
    script = ""
    for block in runnable(page, "python"):
        script += "\n" * (block.line - script.count("\n")) + block.code
    return script


def shell_script(page):
    return "".join(
        f"{{ {command}}} || [ $? = 1 ]\n" if re.search(MAY_EXIT_WITH_1, command) else command
        for block in runnable(page, "sh")
        for command in commands(block)
        if not any(re.search(pattern, command) for pattern in CANNOT_RUN)
    )


def execute(command, directory, environment):
    with subprocess.Popen(
        command,
        cwd=directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=240)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGTERM)
            raise
    assert process.returncode == 0, f"exit {process.returncode}\n{output}"
    return output


def run_page(page, directory, environment):
    """Return what its commands print."""
    # Where a page says train.py for the reader's own script, the guide's stands in.
    for block in [*blocks(GUIDE), *blocks(page)]:
        if block.file:
            (directory / block.file).write_text(block.code)
    if script := python_script(page):
        (directory / "page.py").write_text(script)
        execute([sys.executable, "page.py"], directory, environment)
    return execute(["bash", "-exc", shell_script(page)], directory, environment)


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    """The selected pages, two at a time, since most of their time goes to importing torch."""
    programs = tmp_path_factory.mktemp("bin")
    for name, arguments in PROGRAMS.items():
        python = shlex.quote(sys.executable)
        (programs / name).write_text(f'#!/bin/sh\nexec {python} {arguments} "$@"\n')
        (programs / name).chmod(0o755)
    environment = os.environ | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    pages = [i.callspec.params["page"] for i in request.session.items if "runs" in i.fixturenames]
    with ThreadPoolExecutor(2) as pool:
        yield {
            page: pool.submit(run_page, page, tmp_path_factory.mktemp("page"), environment)
            for page in pages
        }


@pytest.mark.parametrize("page", [p for p in PAGES if python_script(p) or shell_script(p)])
def test_the_examples_run(page, runs):
    output = runs[page].result()
    for pattern in OUTPUT.get(page, []):
        assert re.search(pattern, output), f"{pattern} is not in\n{output}"


def test_the_torchscript_examples_are_among_them():
    if not HAS_TORCHSCRIPT:
        pytest.skip(f"torch {torch.__version__} has no public TorchScript functions")
    assert "torch.jit.script" in python_script(LABELS)


@pytest.mark.parametrize("page", PAGES)
def test_no_example_escapes(page):
    assert "```" not in prose(page)
    for block in blocks(page):
        if block.file:
            assert block.file in shell_script(page)
        else:
            assert block.language in ("python", "sh", "text"), block.code


def test_each_excuse_is_needed():
    found = [c for page in PAGES for block in runnable(page, "sh") for c in commands(block)]
    assert [p for p in CANNOT_RUN if not any(re.search(p, command) for command in found)] == []


def test_the_readme_lists_the_pages():
    names = [
        "architecture",
        "benchmarks",
        "close-ups",
        "findings",
        "format",
        "gpu",
        "guide",
        "labels",
        "memory",
        "migration",
        "monitoring",
        "plugin",
        "ranks",
        "reference",
        "storage",
    ]
    assert PAGES[3:] == [f"docs/{name}.md" for name in names]
    assert [page for page in PAGES if f"]({page})" not in read("README.md")] == ["README.md"]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = os.path.normpath(Path(page).parent / path) if path else page
    if target.endswith(".md"):
        return target in PAGES and (not anchor or anchor in anchors(target))
    if target.startswith("docs/") or target == "LICENSE":
        return (ROOT / target).exists()
    return (CHECKOUT / target).exists() or not (CHECKOUT / "WORKSPACE").exists()


@pytest.mark.parametrize("page", PAGES)
def test_the_links_resolve(page):
    links = re.findall(r"\]\((?!https?://)([^)]*)\)", prose(page))
    assert [link for link in links if not link or not resolves(page, link)] == []


def test_the_manual_is_short():
    """Words are counted as `wc -w` counts them."""
    words = {page: len(read(page).split()) for page in MANUAL}
    assert sum(words.values()) <= MAX_WORDS, words


@pytest.mark.parametrize("page", MANUAL)
def test_the_manual_does_not_speak_of_targets(page):
    assert re.findall(r"(?im)^.*\b(?:targets?|missed)\b.*", prose(page)) == []


def missing(names, text):
    """The names that no code span of `text` holds."""
    words = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]+)`", text))))
    return sorted(set(names) - words)


def public(thing):
    inherited = dir(tuple) if isinstance(thing, tuple) else []
    return [name for name in dir(thing) if not name.startswith("_") and name not in inherited]


def test_the_reference_has_every_python_name(tmp_path):
    assert public(recscope) == sorted(recscope.__all__)
    events = []
    with (
        recscope.record(tmp_path) as recording,
        recscope.observe(events.append) as observer,
        recscope.label_modules(torch.nn.ReLU()) as labels,
        recscope.replace_torch_labels() as replaced,
        recscope.record_function("step") as label,
    ):
        recscope.step()
    run = recscope.load(tmp_path)
    things = [recording, observer, labels, label, run, events[0], run.stats()[0], run.events()[0]]
    things += [replaced, run.steps()[0], run.history()[0], recscope.Finding("gc", "", "")]
    things += [
        each._make(each._fields) for each in (recscope.Line, recscope.Layer, recscope.Operator)
    ]
    classes = [getattr(recscope, name) for name in recscope.__all__]
    assert set(map(type, things)) == {each for each in classes if isinstance(each, type)}
    names = [name for thing in [recscope, *things] for name in public(thing)]
    assert missing(names, prose(REFERENCE)) == []


def test_the_manual_has_exactly_the_metrics():
    tables = prose("docs/monitoring.md").partition("### Metrics")[2].partition("### Bounds")[0]
    first_cells = " ".join(re.findall(r"^\| `[^|]*", tables, re.MULTILINE))
    assert sorted(re.findall(r"`(\w+)`", first_cells)) == sorted(MEANINGS)


def whole_manual():
    return "\n".join(map(prose, MANUAL))


def test_each_kind_of_finding_is_described():
    assert missing([*FINDING_KINDS, *OPPORTUNITY_KINDS], whole_manual()) == []


def sources(*patterns):
    if not (CHECKOUT / "WORKSPACE").exists():
        pytest.skip("the sources are not beside the manual")
    return "".join(path.read_text() for each in patterns for path in CHECKOUT.glob(each))


def test_each_loss_is_described():
    table = re.search(r"kLossNames = (.*?);", sources("recording/format/*.h"), re.DOTALL)[1]
    losses, manual = re.findall(r'"(.+)"', table), whole_manual()
    assert losses and [loss for loss in losses if f"`{loss}`" not in manual] == []


def test_the_reference_has_exactly_the_environment_variables():
    code = sources("python/recscope/**/*.py", "[!.]*/*.cpp", "observers/**/*.cpp")
    # The names that end in an underscore are the beginnings of macros.
    variables = set(re.findall(r'"(RECSCOPE_\w*[A-Z])"', code))
    assert set(re.findall(r"`(RECSCOPE_\w+)", section("Environment"))) == variables


def test_the_reference_has_every_key_of_a_report(tmp_path):
    with recscope.record(tmp_path, memory=True), recscope.record_function("step"):
        torch.rand(8)
    command = [sys.executable, "-m", "recscope", "report", tmp_path, "--json"]
    report = json.loads(subprocess.check_output(command, timeout=60))
    device = report["memory"]["devices"][0]
    occasion = device["occasions"][0]
    objects = [report, report["processes"][0], report["memory"], device, occasion]
    keys = [key for each in [*objects, occasion["holders"][0]] for key in each]
    assert missing(keys, section("report")) == []


def section(heading):
    pattern = rf"^#+ {heading}\n(.*?)(?:^#|\Z)"
    return re.search(pattern, prose(REFERENCE), re.DOTALL | re.MULTILINE)[1]


def test_the_reference_has_every_operator():
    schemas = [schema.name.partition("::") for schema in torch._C._jit_get_all_schemas()]
    names = [name for space, _, name in schemas if space == "recscope" and name[0] != "_"]
    assert names and missing(names, section("Operators")) == []


def options(parser):
    visible = [action for action in parser._actions if action.help != argparse.SUPPRESS]
    return {option for action in visible for option in action.option_strings}


def test_the_reference_has_exactly_the_options_of_each_command():
    parser = _parser()
    assert missing(options(parser), section("Commands")) == []
    (subparsers,) = (a for a in parser._actions if isinstance(a, argparse._SubParsersAction))
    for name, command in subparsers.choices.items():
        assert missing(options(command) - options(parser), section(name)) == [], name
        listed = re.findall(r"^(?:`recscope .*|\| `-[^|]*)", section(name), re.MULTILINE)
        assert set(re.findall(r"--[\w-]+", " ".join(listed))) <= options(command), name
