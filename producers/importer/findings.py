"""What reading found besides events: rows that were skipped, and choices that the user should know about."""

from typing import NamedTuple

from streaming.errors import SlatestreamError

_PROBLEMS_KEPT = 10
_NOTES_KEPT = 100


class UnreadableLogError(SlatestreamError):
    """A fault that skipping rows would only hide, so that reading stops."""


class Problem(NamedTuple):
    file: str
    line: int
    """In Parquet, the row."""
    cause: str

    def __str__(self) -> str:
        return printable(f"{self.file}, line {self.line}: {self.cause}")


class Findings:
    """Counts every problem, and keeps the first few."""

    def __init__(self) -> None:
        self.rows = 0
        self.skipped = 0
        self.problems: list[Problem] = []
        self.notes: list[str] = []

    def skip(self, file: str, line: int, cause: object) -> None:
        self.skipped += 1
        if len(self.problems) < _PROBLEMS_KEPT:
            if isinstance(cause, UnicodeError) or "codec can't" in str(cause):
                cause = "the text is not UTF-8; pass --encoding, as in --encoding cp1252"
            self.problems.append(Problem(file, line, str(cause)))

    def note(self, text: str) -> None:
        if len(self.notes) < _NOTES_KEPT and (text := printable(text)) not in self.notes:
            self.notes.append(text)


def printable(text: str) -> str:
    r"""Escape control characters, so that a file's text cannot steer the terminal.

    >>> print(printable("å\x1b[2J"))
    å\x1b[2J
    """
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(value: object) -> str:
    """Show a cell in a message."""
    text = str(value)
    return f'"{printable(text[:60])}{"…" * (len(text) > 60)}"'
