"""Turns the words after the options of `recscope run` into the command to execute."""

import ast
import contextlib
import errno
import os
import re
import shutil
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

_PYTHON = re.compile(r"python[\d.]*")


class Program(NamedTuple):
    name: str
    command: list[str]
    is_own_python: bool  # Whether it is the Python that runs recscope, or a script for it.


def _python_options() -> list[str]:
    """Return the options that recscope's own Python was given, such as the -u of `python -u -m
    recscope`."""
    words = sys.orig_argv[1 : -len(sys.argv)]
    if not words or not words[-1].endswith("m"):
        return []
    # The -m may be joined to other options, as in -um.
    return words[:-1] if words[-1] == "-m" else [*words[:-1], words[-1][:-1]]


def _target_of(words: list[str]) -> str:
    """Return the script or the module among Python's arguments, and check the options before it."""
    rest = iter(words)
    for word in rest:
        if word == "--" or not word.startswith("-"):
            return Path(next(rest, "") if word == "--" else word).absolute().stem
        if option := re.fullmatch(r"-([^-cmWX]*)(?:([cmWX])(.*))?", word, re.DOTALL):
            if set(option[1]) & set("EIS"):
                raise ValueError("it cannot reach a Python that is started with -E, -I or -S")
            value = option[2] and (option[3] or next(rest, ""))
            if option[2] in ("c", "m"):
                return value if option[2] == "m" else "python"
    return "python"


def _interpreter_of(file: str) -> list[str] | None:
    """Return the command that interprets a file, as from its #! line. It is empty for machine code,
    and None for what may be a Python script."""
    if not os.path.isfile(file):  # Reading a pipe would use it up.
        return None
    with open(file, "rb") as opened:
        line = opened.readline(4096)
    if line.startswith(b"#!"):
        return os.fsdecode(line[2:]).split()
    if line.startswith(b"\x7fELF"):
        return []
    is_command = os.access(file, os.X_OK) and not Path(file).suffix and not _parses(file)
    return ["sh"] if file.endswith(".sh") or is_command else None


def _parses(file: str) -> bool:
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return bool(ast.parse(Path(file).read_bytes()))
    return False


def _is_python(word: str) -> bool:
    return _PYTHON.fullmatch(os.path.basename(word)) is not None


def _is_ours(python: str) -> bool:
    """Whether `python` is the one that runs recscope. A virtual environment's Python is a link to
    another's, so the directories must agree too."""
    pairs = [(python, sys.executable), (os.path.dirname(python), os.path.dirname(sys.executable))]
    return all(os.path.realpath(one) == os.path.realpath(other) for one, other in pairs)


def _in_our_python(words: list[str]) -> Program:
    words = [*_python_options(), *words]
    return Program(_target_of(words), [sys.executable, *words], is_own_python=True)


def _find(word: str) -> str:
    """Return the file that a word names, here or on PATH. A directory with no __main__.py does not
    hide a command of the same name."""
    is_script = os.path.exists(os.path.join(word, "__main__.py") if os.path.isdir(word) else word)
    path = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
    if not is_script and (found := shutil.which(word, path=path)):
        return found
    if not os.path.exists(word):
        raise FileNotFoundError(errno.ENOENT, "No such file or command", word)
    return word


def resolve(words: list[str]) -> Program:
    if words in ([], ["-m"]):
        raise ValueError("give a command, a script or -m MODULE to run")
    if words[0].startswith("-m"):
        return _in_our_python(words)
    typed, *arguments = os.path.expanduser(words[0]), *words[1:]
    file = _find(typed)
    interpreter = _interpreter_of(file)
    if _is_python(file) and interpreter is not None:
        return Program(_target_of(arguments), [file, *arguments], _is_ours(file))
    pythons = [word for word in interpreter or [] if _is_python(word)]
    if interpreter is None or file.endswith(".py") or (pythons and file == typed):
        script = ["--", file] if file.startswith("-") else [file]
        return _in_our_python([*script, *arguments])
    name = Path(file).stem
    if file != typed:  # The run of `bash run.sh` is named for its script.
        name = next((Path(each).stem for each in arguments if each.endswith((".py", ".sh"))), name)
    command = [os.path.join(os.curdir, file), *arguments]
    if interpreter and (interpreter == ["sh"] or not os.access(file, os.X_OK)):
        command = [*interpreter, *command]
    return Program(name, command, any(map(_is_ours, pythons)))
