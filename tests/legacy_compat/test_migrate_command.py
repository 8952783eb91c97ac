"""`recscope migrate`, and what it does to the files on disk."""

import os
import shutil
import struct
import tracemalloc
import zipfile
from pathlib import Path

import pytest
import torch

from recscope._commands import main
from recscope._legacy import limits, rewrite
from recscope._legacy.migration import find_uses, migrate
from support import jit

ARCHIVES = Path(__file__).parent / "archives"


@pytest.fixture(autouse=True)
def old(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copy(ARCHIVES / "scripted_1_10.pt", "old.pt"))


@pytest.fixture
def fails(capsys):
    """Checks for one line, status 2 and an untouched directory, and returns the line."""

    def files():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    def run(*arguments):
        before = files()
        assert main(["migrate", *arguments]) == 2
        assert files() == before
        out, err = capsys.readouterr()
        assert out == ""
        (line,) = err.splitlines()
        return line

    return run


def edit_code(path, change):
    with zipfile.ZipFile(path) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in records.items():
            archive.writestr(name, change(data) if name.endswith(".py") else data)


def test_check_migrate_check(old, capsys):
    assert main(["migrate", "--check", "old.pt"]) == 1
    *uses, summary = capsys.readouterr().out.splitlines()
    assert summary == "old.pt: legacy calls: 5 found, 5 convertible"
    assert uses[0].endswith(" in Net.project: profiler::_record_function_enter")
    assert len(uses) == 5

    assert main(["migrate", "old.pt", "new.pt"]) == 0
    assert capsys.readouterr() == ("new.pt: legacy calls: 5 converted, 0 left\n", "")
    assert old.read_bytes() == (ARCHIVES / "scripted_1_10.pt").read_bytes()

    assert main(["migrate", "--check", "new.pt"]) == 0
    assert capsys.readouterr().out == "new.pt: no legacy calls\n"


def test_calls_that_are_left_are_warnings(capsys):
    assert main(["migrate", str(ARCHIVES / "c_handle_flow.pt"), "new.pt"]) == 0
    assert "warning: code/__torch__.py:32 in C.end: " in capsys.readouterr().err
    assert main(["migrate", "--check", "new.pt"]) == 1


@pytest.mark.parametrize("arguments", [["old.pt"], ["--check", "old.pt", "new.pt"]])
def test_wrong_usage(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(["migrate", *arguments])


def test_paths_as_typed(old, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("mes modèles").mkdir()
    old.rename("mes modèles/été 1.pt")
    assert migrate("~/mes modèles/été 1.pt", Path("~/mes modèles/été 2.pt")).converted
    assert find_uses("mes modèles/été 2.pt") == ()


def test_an_existing_output_keeps_its_mode_and_links():
    Path("target.pt").write_text("stale")
    Path("target.pt").chmod(0o640)
    Path("link.pt").symlink_to("target.pt")
    migrate("old.pt", "link.pt")
    assert Path("link.pt").is_symlink()
    assert Path("target.pt").stat().st_mode & 0o777 == 0o640
    assert find_uses("target.pt") == ()


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_input_is_refused_as_output(fails, link):
    if link is not None:
        link("old.pt", "same.pt")
    assert "is the input itself" in fails("old.pt", "same.pt" if link else "./old.pt")


def export(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/archive_format", "pt2")


def flip_a_weight(path):
    data = Path("old.pt").read_bytes()
    ones = bytes.fromhex("0000803f") * 3
    assert ones in data
    path.write_bytes(data.replace(ones, bytes(12)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "No such file"),
        (Path.mkdir, "Is a directory"),
        (Path.touch, "not a TorchScript archive"),
        (lambda path: torch.save({"w": torch.ones(1)}, path), "torch.save checkpoint"),
        (lambda path: torch.save(1, path, _use_new_zipfile_serialization=False), "torch.save"),
        (export, "torch.export program"),
        (lambda path: path.write_bytes(Path("old.pt").read_bytes()[:-200]), "truncated"),
    ],
)
def test_bad_input(fails, make, message):
    make(Path("bad.pt"))
    for line in fails("bad.pt", "new.pt"), fails("--check", "bad.pt"):
        assert "bad.pt" in line
        assert message in line


def test_a_damaged_weight_is_not_given_a_fresh_checksum(fails):
    flip_a_weight(Path("bad.pt"))
    assert "damaged" in fails("bad.pt", "new.pt")


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("missing/new.pt", "No such file"),
        ("missing/", "Is a directory"),
        ("old.pt/new.pt", "Not a directory"),
        (".", "Is a directory"),
    ],
)
def test_unwritable_output(fails, new, message):
    assert fails("old.pt", new).startswith(f"recscope migrate: {new}: {message}")


def test_a_special_file_is_not_replaced(fails):
    os.mkfifo("pipe")
    assert "not a regular file" in fails("old.pt", "pipe")


def test_an_unknown_operator_prevents_verification(old, fails):
    edit_code(old, lambda code: code.replace(b"torch.relu", b"ops.absent.relu"))
    line = fails("old.pt", "new.pt")
    assert "cannot be verified" in line
    assert "absent::relu" in line


def test_code_that_does_not_parse(old, fails):
    edit_code(old, lambda code: code + b"(")
    assert "cannot parse" in fails("old.pt", "new.pt")


def test_a_wrong_rewrite_replaces_nothing(fails, monkeypatch):
    Path("new.pt").write_text("precious")
    monkeypatch.setattr(rewrite, "_OPTIONAL_OBJECT", "int")
    assert "does not load" in fails("old.pt", "new.pt")


ENTER = b"def f(x: Tensor):\n  h = ops.profiler._record_function_enter('a')\n"
CODE = "code/__torch__.py"
DEBUG = f"{CODE}.debug_pkl"


def write_archive(records, compression=zipfile.ZIP_DEFLATED):
    records = {"data.pkl": b"\x80\x02N.", "constants.pkl": b"\x80\x02).", CODE: ENTER, **records}
    with zipfile.ZipFile("made.pt", "w", compression) as archive:
        for name, data in records.items():
            archive.writestr(f"m/{name}", data)


def declare_size(name, size):
    """Change a record's unpacked size in the zip's directory, where its name comes last."""
    data = bytearray(Path("made.pt").read_bytes())
    struct.pack_into("<I", data, data.rindex(f"m/{name}".encode()) - 22, size)
    Path("made.pt").write_bytes(data)


@pytest.fixture
def refusal(fails):
    """The line with which both commands and the function refuse made.pt."""

    def run():
        with pytest.raises(ValueError) as raised:
            migrate("made.pt", "new.pt")
        line = f"recscope migrate: {raised.value}"
        assert fails("made.pt", "new.pt") == fails("--check", "made.pt") == line
        return line

    return run


@pytest.mark.parametrize(
    ("sizes", "limit"),
    [
        ({CODE: 129}, "128 MiB for all code"),
        ({"code/a.py": 65, "code/line\nbreak.py": 65}, "128 MiB for all code"),
        ({"data.pkl": 513}, "512 MiB for all pickles"),
        ({"constants.pkl": 513}, "512 MiB for all pickles"),
        ({DEBUG: 513}, "512 MiB for all pickles"),
        ({"data.pkl": 200, "constants.pkl": 200, DEBUG: 200}, "512 MiB for all pickles"),
    ],
)
def test_records_past_the_limits_of_size(refusal, sizes, limit):
    write_archive(dict.fromkeys(sizes, b""))
    for name, size in sizes.items():
        declare_size(name, size * 2**20)
    assert refusal().endswith(f"exceeds the limit of {limit}")


@pytest.mark.parametrize("name", [CODE, "data.pkl", DEBUG])
@pytest.mark.parametrize("size", [0, 100])
def test_a_record_is_not_unpacked_past_its_declared_size(refusal, name, size):
    write_archive({name: bytes(2**25)})
    declare_size(name, size)
    assert "damaged" in refusal()
    tracemalloc.start()
    try:
        with pytest.raises(ValueError):
            find_uses("made.pt")
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_a_compression_that_cannot_be_unpacked_in_pieces(refusal):
    write_archive({}, zipfile.ZIP_BZIP2)
    assert "another compression than deflate" in refusal()


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ({"code/a.py": b"x\n" * 300, "code/b.py": b"x\n" * 300}, "limit of 1,000 tokens"),
        ({DEBUG: b"K\0" * 2000 + b"."}, "limit of 1,000 entries"),
        ({DEBUG: b"(" * 2000 + b"."}, "limit of 1,000 entries"),
        ({DEBUG: b"\x8a\x08" + b"\1" * 8 + b"\x85."}, "damaged"),
        ({DEBUG: b"K\0K\0\x85\x86."}, "damaged"),
    ],
)
def test_small_records_that_would_unfold(refusal, monkeypatch, records, message):
    monkeypatch.setattr(limits, "MAX_TOKENS", 1000)
    write_archive(records)
    assert message in refusal()


EXPRESSIONS = {
    "signs": lambda depth: b"-" * depth + b"1",
    "sum": lambda depth: b"x" + b" + x" * depth,
    "attributes": lambda depth: b"x" + b".a" * depth,
    "calls": lambda depth: b"x" + b"()" * depth,
    "type": lambda depth: b"uninitialized(x" + b" | x" * depth + b")",
}


@pytest.mark.parametrize("expression", EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_deep_expressions(refusal, expression):
    write_archive({CODE: ENTER + b"  y = " + expression(95)})
    assert len(find_uses("made.pt")) == 1
    for depth in (101, 1500, 300_000):
        write_archive({CODE: ENTER + b"  y = " + expression(depth)})
        assert "limit of 100 levels in an expression" in refusal()


def nested_blocks(depth):
    lines = [b"  " * level + b"if x:\n" for level in range(1, depth + 1)]
    return (
        ENTER + b"".join(lines) + b"  " * (depth + 1) + b"ops.profiler._record_function_exit(h)\n"
    )


def test_deep_blocks(refusal):
    write_archive({CODE: nested_blocks(1000)})
    assert [(use.line, use.reason) for use in find_uses("made.pt")] == [(2, None), (1003, None)]
    for depth in (1001, 2000):
        write_archive({CODE: nested_blocks(depth)})
        assert "limit of 1,000 nested blocks" in refusal()
    write_archive({CODE: nested_blocks(120).replace(b"(h)", b"(h h)")})
    assert "line 123" in refusal()


def test_flat_code_that_nests_values_deeply():
    lines = [f"  {v}{n + 1} = [{v}{n}]\n" for v in "ab" for n in range(3000)]
    code = f"  a0 = h\n  b0 = x\n{''.join(lines)}  a3000 = b3000\n  print(b3000)\n"
    write_archive({CODE: ENTER + code.encode()})
    (use,) = find_uses("made.pt")
    assert use.reason.startswith("it meets print")


@pytest.mark.parametrize(
    ("error", "message"), [(MemoryError, "not enough memory"), (RecursionError, "too deeply")]
)
def test_running_out_within_the_limits(refusal, monkeypatch, error, message):
    def follow(*_):
        raise error

    monkeypatch.setattr(rewrite, "follow", follow)
    write_archive({})
    assert message in refusal()


def test_long_code_that_torchscript_writes_and_large_tensors_migrate(monkeypatch):
    for limit in ("MAX_CODE_BYTES", "MAX_PICKLE_BYTES"):
        monkeypatch.setattr(limits, limit, 2 * 2**20)

    class Long(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.ones(2**20)

    branches = "".join(f"  elif n == {n}:\n    x = x + {n}\n" for n in range(1, 300))
    model = jit.script(Long())
    model.define(
        f"def forward(self, x: Tensor, n: int):\n  if n == 0:\n    x = -x\n{branches}  else:\n"
        "    h = torch.ops.profiler._record_function_enter('a', None)\n"
        f"    x = x{' + x' * 999}\n"
        "    torch.ops.profiler._record_function_exit(h)\n"
        "  return x\n"
    )
    jit.save(model, "long.pt")
    assert str(migrate("long.pt", "new.pt")) == "legacy calls: 2 converted, 0 left"
    new = jit.load("new.pt")
    assert [new(torch.ones(1), n).item() for n in (0, 299, 300)] == [-1, 300, 1000]
