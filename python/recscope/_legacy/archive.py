"""Reading and writing the zip container of a TorchScript archive."""

import shutil
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from recscope._legacy import limits
from recscope._legacy.report import MigrationError

# PyTorch starts each record on this boundary, so that tensors can be mapped in place.
_ALIGNMENT = 64
_HEADER_SIZE = 30
_ZIP64_FIELD_SIZE = 20
_PADDING_FIELD = struct.Struct("<2sH")
_UTF8_FLAG = 0x800
# PyTorch reads no other compressions, and zipfile would unpack them with no bound on memory.
_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class Archive:
    """Records are named as PyTorch names them, without the archive's top directory."""

    def __init__(self, container: zipfile.ZipFile) -> None:
        self._container = container
        self._pickle_bytes = 0
        self._records = {
            entry.filename.partition("/")[2]: entry
            for entry in container.infolist()
            if not entry.is_dir()
        }

    def __contains__(self, name: str) -> bool:
        return name in self._records

    def pickle(self, name: str) -> bytes:
        self._pickle_bytes += self._records[name].file_size
        _check_size(name, self._pickle_bytes, limits.MAX_PICKLE_BYTES, "all pickles")
        return self._read(name)

    def code(self) -> dict[str, bytes]:
        names = [n for n in self._records if n.startswith("code/") and n.endswith(".py")]
        total = 0
        for name in names:
            total += self._records[name].file_size
            _check_size(name, total, limits.MAX_CODE_BYTES, "all code")
        return {name: self._read(name) for name in names}

    def _read(self, name: str) -> bytes:
        entry = self._records[name]
        # With no size, zipfile unpacks gigabytes before it cuts them to the declared size. Asking
        # for one more byte makes it verify the checksum of a record that is declared empty.
        with self._container.open(entry) as record:
            return record.read(entry.file_size + 1)

    def write(self, file: BinaryIO, replacements: Mapping[str, bytes]) -> None:
        """Copy the archive with some records replaced, a piece at a time."""
        with zipfile.ZipFile(file, "w") as output:
            for name, old in self._records.items():
                # Set explicitly, since zipfile's own choice would move the record's start.
                zip64 = old.file_size > zipfile.ZIP64_LIMIT // 2
                new = zipfile.ZipInfo(_full_name(old))
                new.compress_type = old.compress_type
                new.extra = _padding(file.tell(), new.filename, zip64)
                with output.open(new, "w", force_zip64=zip64) as record:
                    if name in replacements:
                        record.write(replacements[name])
                    else:
                        with self._container.open(old) as source:
                            shutil.copyfileobj(source, record)

    def check_sums(self) -> None:
        if (name := self._container.testzip()) is not None:
            raise zipfile.BadZipFile(f"bad record {name!r}")


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    with path.open("rb") as file:
        start = file.read(8)
        if not start.startswith(b"PK"):
            raise _not_an_archive(path, _guess_from_start(start))
        try:
            with zipfile.ZipFile(file) as container:
                if any(entry.flag_bits & 1 for entry in container.infolist()):
                    raise _not_an_archive(path, "an encrypted zip file")
                if any(entry.compress_type not in _COMPRESSIONS for entry in container.infolist()):
                    raise _not_an_archive(path, "a zip file with another compression than deflate")
                archive = Archive(container)
                if "constants.pkl" not in archive or "data.pkl" not in archive:
                    raise _not_an_archive(path, _guess_from_records(container, archive))
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise MigrationError(f"{path} is truncated or damaged ({error})") from error
        # An archive within the limits can still be too much for what this process has left.
        except MemoryError as error:
            raise MigrationError(f"there is not enough memory to migrate {path}") from error
        except RecursionError as error:
            raise MigrationError(f"{path} is nested too deeply for the recursion limit") from error


def _check_size(name: str, total: int, limit: int, what: str) -> None:
    if total > limit:
        raise limits.exceeded(name, f"{limit // limits.MIB} MiB for {what}")


def _not_an_archive(path: Path, guess: str | None) -> MigrationError:
    hint = f": it looks like {guess}" if guess else ""
    return MigrationError(f"{path} is not a TorchScript archive{hint}")


def _guess_from_start(start: bytes) -> str | None:
    if start[4:] == b"PTMF":
        return "a mobile flatbuffer; migrate the archive that it was made from"
    if start.startswith(b"\x80"):
        return "a pickle or a torch.save checkpoint"
    return None


def _guess_from_records(container: zipfile.ZipFile, archive: Archive) -> str | None:
    if "archive_format" in archive or "serialized_exported_program.json" in container.namelist():
        return "a torch.export program"
    if "data.pkl" in archive:
        return "a torch.save checkpoint"
    return None


def _full_name(entry: zipfile.ZipInfo) -> str:
    if entry.flag_bits & _UTF8_FLAG:
        return entry.filename
    # PyTorch ignores the flag and compares bytes, which zipfile took for code page 437.
    return entry.filename.encode("cp437").decode(errors="replace")


def _padding(offset: int, name: str, zip64: bool) -> bytes:
    start = offset + _HEADER_SIZE + len(name.encode()) + _PADDING_FIELD.size
    size = -(start + (_ZIP64_FIELD_SIZE if zip64 else 0)) % _ALIGNMENT
    return _PADDING_FIELD.pack(b"FB", size) + bytes(size)
