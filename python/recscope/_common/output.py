"""Writes a file so that a failure leaves the previous contents in place."""

import errno
import gzip
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO


def file_path(name: str | os.PathLike[str]) -> Path:
    """Return the path of a file to write, as a user typed it."""
    # Path drops a final slash, and would make a file of a directory that is missing.
    if os.fspath(name).endswith(os.sep):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(name))
    return Path(os.path.expanduser(name))


@contextmanager
def replacing(path: Path, sync: bool = True) -> Iterator[Path]:
    """Yield an empty file that replaces `path` if the block succeeds.

    With `sync`, the file is flushed to disk first.
    """
    target = Path(os.path.realpath(path))
    # This avoids tempfile, whose files ignore the umask and are readable only by their owner.
    draft = target.with_name(f".recscope-{os.urandom(8).hex()}.tmp")
    try:
        draft.touch(exist_ok=False)
        try:
            if target.exists():
                shutil.copymode(target, draft)
            yield draft
            if sync:
                with draft.open("rb") as file:
                    os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextmanager
def writing_text(path: Path) -> Iterator[TextIO]:
    """Open `path` for UTF-8, gzipped if it ends in .gz."""
    if path.suffix == ".recscope":
        raise ValueError(f"{path} would be taken for a recording: choose another name")
    if path.exists() and not path.is_file():
        # A pipe or a device cannot be replaced, so it is written directly. A directory raises.
        with _open(path, path.suffix) as file:
            yield file
    else:
        with replacing(path, sync=False) as draft, _open(draft, path.suffix) as file:
            yield file


@contextmanager
def _open(path: Path, suffix: str) -> Iterator[TextIO]:
    with open(path, "wb") as raw:
        # The name is empty, because gzip would otherwise put the draft's name into its header.
        packed = gzip.GzipFile("", "wb", 3, raw) if suffix.lower() == ".gz" else raw
        with io.TextIOWrapper(packed, encoding="utf-8") as file:
            yield file
