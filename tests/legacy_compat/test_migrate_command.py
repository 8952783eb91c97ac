"""`recscope migrate`, and what it does to the files on disk."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest
import torch

from recscope._commands import main
from recscope._legacy import rewrite
from recscope._legacy.migration import find_uses, migrate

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
