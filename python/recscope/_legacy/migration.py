"""Migrating an archive from tensor handles to objects, without risk to either file."""

import errno
import os
import shutil
import warnings
from pathlib import Path

from recscope._common.output import file_path, replacing
from recscope._legacy.archive import open_archive
from recscope._legacy.report import MigrationError, MigrationWarning, Report, Use
from recscope._legacy.rewrite import plan

StrPath = str | os.PathLike[str]


def migrate(old: StrPath, new: StrPath) -> Report:
    """Write the TorchScript archive `old` to `new`, with object handles for its tensor handles.

    A call whose handle cannot be followed keeps working as it is. It is listed in the
    report's `left`, and in one warning.

    Raises OSError if a file cannot be read or written, and ValueError if `old` cannot be
    migrated. Either way, nothing on disk has changed.
    """
    report = migrate_quietly(old, new)
    if report.left:
        lines = [f"{os.fspath(new)} still calls legacy operators:", *map(str, report.left)]
        warnings.warn("\n  ".join(lines), MigrationWarning, stacklevel=2)
    return report


def migrate_quietly(old: StrPath, new: StrPath) -> Report:
    old, new = _expand(old), file_path(new)
    with open_archive(old) as archive:
        _check_destination(old, new)
        changes = plan(archive)
        report = Report(
            converted=tuple(use for use in changes.uses if use.reason is None),
            left=tuple(use for use in changes.uses if use.reason is not None),
        )
        with replacing(new) as draft:
            if changes.records:
                with draft.open("wb") as file:
                    archive.write(file, changes.records)
                _verify(old, draft, report)
            else:
                archive.check_sums()
                shutil.copyfile(old, draft)
    return report


def find_uses(path: StrPath) -> tuple[Use, ...]:
    """The legacy calls in an archive. This runs none of its code, and needs no PyTorch."""
    with open_archive(_expand(path)) as archive:
        return plan(archive).uses


def _expand(path: StrPath) -> Path:
    return Path(os.path.expanduser(path))


def _check_destination(old: Path, new: Path) -> None:
    if not new.exists():
        return
    if new.samefile(old):
        raise MigrationError(f"{new} is the input itself: give the output another name")
    if new.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(new))
    if not new.is_file():
        raise MigrationError(f"{new} is not a regular file")


def _verify(old: Path, draft: Path, report: Report) -> None:
    """Loading compiles every method, and so checks each type that was changed."""
    if (failure := _load_failure(draft)) is not None:
        if (original := _load_failure(old)) is not None:
            raise MigrationError(
                f"{old} does not load here, so its migration cannot be verified: {original}"
            )
        raise MigrationError(f"the migrated form of {old} does not load: {failure}")
    if len(find_uses(draft)) != len(report.left):
        raise MigrationError(f"the migrated form of {old} has unexpected legacy calls")


def _load_failure(path: Path) -> str | None:
    from recscope._torch.internals import load_archive

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            load_archive(path)
    except Exception as error:  # The archive's own __setstate__ may raise anything.
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None
