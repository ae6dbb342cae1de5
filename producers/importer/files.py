"""Finds a log's files and opens them, compressed or not."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import zstandard

from producers.importer.findings import Findings, UnreadableLogError

DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zstandard.ZstdError, UnicodeError)
"""What reading a cut or corrupt file raises."""

_BUFFER_BYTES = 2**20
_FORMATS = {".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".tab", ".parquet", ".pq"}
_ABOUT_THE_LOG = re.compile(r".*(manifest|schema)\.json|metadata\.json|readme.*")


class _Zstd(io.RawIOBase):
    """Reads Zstandard frames. The library's own reader takes a cut file for a whole one."""

    def __init__(self, packed: io.BufferedReader) -> None:
        self._packed = packed
        self._frame = zstandard.ZstdDecompressor().decompressobj()
        self._plain = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._plain:
            data = self._frame.unused_data or self._packed.read(2**12)
            if self._frame.eof:
                if not data:
                    return 0
                self._frame = zstandard.ZstdDecompressor().decompressobj()
            elif not data:
                raise EOFError("the compressed data ends early")
            self._plain = memoryview(self._frame.decompress(data))
        size = min(len(buffer), len(self._plain))
        buffer[:size], self._plain = self._plain[:size], self._plain[size:]
        return size


_UNPACKERS: dict[str, Callable[[io.BufferedReader], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda packed: io.BufferedReader(_Zstd(packed), _BUFFER_BYTES),
}


def list_files(paths: Iterable[Path], findings: Findings) -> list[Path]:
    """Return each file that was named, and the logs at any depth in each folder."""
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise UnreadableLogError(f"{path}: no such file or folder")
        if not path.is_dir():
            files.append(path)
            continue
        # Spark and Hive keep their markers and unfinished parts under names that start with "_" or ".".
        inside = [
            file
            for file in sorted(path.rglob("*"))
            if file.is_file() and not any(part[0] in "._" for part in file.relative_to(path).parts)
        ]
        logs = [file for file in inside if format_of(file) in _FORMATS or file.suffix.lower() in _UNPACKERS]
        logs = [file for file in logs if not _ABOUT_THE_LOG.fullmatch(file.name.lower())]
        if not logs:
            raise UnreadableLogError(f"{path}: the folder holds no .jsonl, .json, .csv, .tsv or .parquet file")
        if others := sorted(set(inside) - set(logs)):
            findings.note(f"Not read, for their name or type: {', '.join(file.name for file in others[:5])}.")
        files += logs
    return files


def format_of(path: Path) -> str:
    """Return the suffix that is left after any for compression.

    >>> format_of(Path("clicks.CSV.gz"))
    '.csv'
    """
    return (path.with_suffix("") if path.suffix.lower() in _UNPACKERS else path).suffix.lower()


@contextmanager
def open_file(path: Path) -> Iterator[tuple[io.BufferedReader, Callable[[], int]]]:
    """Yield the file's plain bytes, and a function that tells how far into the stored file reading has come."""
    with cast(io.BufferedReader, path.open("rb", _BUFFER_BYTES)) as stored:
        unpack = _UNPACKERS.get(path.suffix.lower())
        yield (unpack(stored) if unpack else stored), (stored.tell if stored.seekable() else lambda: 0)
