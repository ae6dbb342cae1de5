"""A keyed first-in, first-out queue that journals its own changes.

Everything that a joiner waits for expires in the order that it came, so a transaction can write all that changed in a
queue as one record, and delete old records once the head has passed them. That costs far less than a record an entry.
"""

from collections import OrderedDict, deque
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, Generic, TypeVar

from msgspec import Struct

from consumers.joiner.output import Records
from streaming.codec import Codec

NEVER_MS = 2**62
_CHUNK_BYTES = 900_000


class Entry(Struct, array_like=True, gc=False):
    key: int
    opened_ms: int
    """The clock's time when it began to wait."""
    serial: int


E = TypeVar("E", bound=Entry)


class Cursor(Struct, array_like=True):
    """Where a queue stood at its last save."""

    head: int = 0
    tail: int = 0
    chunks: int = 0


class Queue(Generic[E]):
    def __init__(self, kind: type[E], wait_ms: int) -> None:
        self.entries: OrderedDict[int, E] = OrderedDict()
        self._wait_ms = wait_ms
        self._codec: Codec[Any] = Codec("the joiner's state", tuple[list[kind], list[int]])  # type: ignore[valid-type]
        self._tail = 0
        self.cursor = Cursor()
        self._touched: dict[int, E | None] = {}
        self._chunks: deque[tuple[int, int]] = deque()  # each record's number, and the tail when it was written

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def due_ms(self) -> int:
        """When the first entry's wait ends."""
        for entry in self.entries.values():
            return entry.opened_ms + self._wait_ms
        return NEVER_MS

    def push(self, entry: E) -> None:
        """Add an entry whose key is not in the queue."""
        entry.serial = self._tail
        self._tail += 1
        self.entries[entry.key] = entry

    def pop(self) -> E:
        entry = self.entries.popitem(last=False)[1]
        if self._touched:
            self._touched.pop(entry.serial, None)
        return entry

    def expire(self, now_ms: int) -> Iterator[E]:
        """Take out the entries whose wait has ended."""
        while self.entries and self.due_ms <= now_ms:
            yield self.pop()

    def touch(self, entry: E) -> None:
        """Note that an entry was changed in place."""
        if entry.serial < self.cursor.tail:
            self._touched[entry.serial] = entry

    def remove(self, entry: E) -> None:
        del self.entries[entry.key]
        if entry.serial < self.cursor.tail:
            self._touched[entry.serial] = None

    def changes(self, prefix: bytes, *, whole: bool = False) -> Records:
        """Return the records that bring the journal up to date, or a `whole` new one, and move `cursor` on."""
        cursor, records = self.cursor, Records()
        if whole:
            cursor.tail = 0
            self._touched.clear()
            self._chunks.clear()
        elif not (self._touched or self._chunks or cursor.tail < self._tail):
            return records
        written = [entry for entry in self._touched.values() if entry is not None]
        written += takewhile(lambda entry: entry.serial >= cursor.tail, reversed(self.entries.values()))
        removed = [serial for serial, entry in self._touched.items() if entry is None]
        self._touched.clear()
        cursor.tail = self._tail
        cursor.head = next(iter(self.entries.values())).serial if self.entries else self._tail
        while self._chunks and self._chunks[0][1] <= cursor.head:
            records.append((b"%b%d" % (prefix, self._chunks.popleft()[0]), None))
        for chunk in self._encode(written, removed) if self.entries and (written or removed) else ():
            records.append((b"%b%d" % (prefix, cursor.chunks), chunk))
            self._chunks.append((cursor.chunks, self._tail))
            cursor.chunks += 1
        return records

    def restore(self, cursor: Cursor, chunks: dict[int, bytes]) -> None:
        entries: dict[int, E] = {}
        for number in sorted(chunks):
            written, removed = self._codec.decode(chunks.pop(number))
            entries.update((entry.serial, entry) for entry in written)
            for serial in removed:
                entries.pop(serial, None)
            last = max([entry.serial for entry in written] + removed)
            self._chunks.append((number, max(last + 1, self._chunks[-1][1] if self._chunks else 0)))
        self.entries = OrderedDict((entries[s].key, entries[s]) for s in sorted(entries) if s >= cursor.head)
        self.cursor, self._tail = cursor, cursor.tail

    def _encode(self, written: list[E], removed: list[int]) -> Iterator[bytes]:
        chunk = self._codec.encode((written, removed))
        parts = min(2 * len(chunk) // _CHUNK_BYTES, max(len(written), len(removed)))
        if len(chunk) <= _CHUNK_BYTES or parts < 2:
            yield chunk
        else:
            for part in range(parts):
                yield from self._encode(written[part::parts], removed[part::parts])
