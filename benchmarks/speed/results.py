"""Stored results: one small JSON file for each row."""

import os
import platform
import re
import statistics
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import msgspec
import psutil
from msgspec import Struct

from benchmarks.speed.timing import Figures

_LIBRARIES = ("vowpalwabbit", "river", "torch", "numba", "confluent-kafka", "uvicorn")


class NotRunError(LookupError):
    pass


class Result(Struct, kw_only=True):
    row: str
    scale: float
    figures: Figures
    took_s: float
    setup: str
    """Hardware, software, commit and date."""

    def median(self, name: str) -> float:
        return statistics.median(self.figures[name])

    def ratios(self, peer: str, ours: str) -> list[float]:
        """Return for each round how many times our cost the peer's was."""
        return [theirs / own for theirs, own in zip(self.figures[peer], self.figures[ours], strict=True)]


class Results:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __contains__(self, row: str) -> bool:
        return self._path(row).exists()

    def __getitem__(self, row: str) -> Result:
        if row not in self:
            raise NotRunError(row)
        return msgspec.json.decode(self._path(row).read_bytes(), type=Result)

    def save(self, result: Result) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        draft = self._path(result.row).with_suffix(".partial")
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(result), indent=1) + b"\n")
        draft.replace(self._path(result.row))

    def _path(self, row: str) -> Path:
        return self._folder / f"{row.replace('/', '-')}.json"


def describe_setup() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    git = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.run(git, cwd=Path(__file__).parent, capture_output=True, text=True).stdout.strip()
    return (
        f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}; Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in _LIBRARIES)}; commit {commit}, {datetime.now(UTC):%Y-%m-%d}"
    )
