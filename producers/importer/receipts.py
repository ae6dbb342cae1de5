"""The `imports` topic: which events earlier imports sent, and how far an unfinished one came.

A receipt holds 16 bytes for each event: its time and kind, and a hash. It names no user.
"""

from typing import Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from producers.importer.sorting import Rows, Sorter
from producers.importer.timeline import Timeline
from streaming.codec import Codec
from streaming.events import Event, Impression
from streaming.kafka.cluster import Cluster
from streaming.kafka.follower import Follower

Keys = NDArray[np.uint64]
"""[2, N] each event's time and kind, then its identity."""


class _Receipt(Struct, array_like=True):
    keys: bytes


_receipts = Codec("an import's receipt", _Receipt)
_bookmarks = Codec("an import's bookmark", int)
_RECEIPT, _BOOKMARK = b"sent/", b"open/"


def identify(rows: Rows, events: list[Event]) -> Keys:
    """An impression is known by its time, user and id, so that another export of it, with more columns, is too."""
    keys = rows.keys.copy()
    places = [place for place, event in enumerate(events) if type(event) is Impression]
    names = [f"{event.user}\0{event.id}".encode() for event in events if type(event) is Impression]
    keys[1, places] = np.fromiter(map(xxh3_64_intdigest, names), np.uint64, len(names))
    return keys


def receipt(keys: Keys) -> tuple[bytes, bytes]:
    """Return the record which says that these events were sent."""
    data = keys.astype("<u8").tobytes()
    return _RECEIPT + xxh3_128_digest(data), _receipts.encode(_Receipt(data))


def bookmark(clock: str, done: int | None) -> tuple[bytes, bytes | None]:
    """Return the record which says how many of a log's events are behind its import. None closes it."""
    return _BOOKMARK + clock.encode(), None if done is None else _bookmarks.encode(done)


class Receipts:
    """The receipts that overlap a log, sorted on disk."""

    def __init__(self, cluster: Cluster, timeline: Timeline, clock: str) -> None:
        self._timeline = timeline
        self._bookmark_key = bookmark(clock, None)[0]
        self._sorter = Sorter()
        self.resume_at: int | None = None
        """How far an interrupted import of this very log came."""
        with Follower(cluster, {"imports": self._apply}) as follower:
            follower.catch_up()
        self.rewind()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sorter.close()

    def rewind(self) -> None:
        self._unread = self._sorter.read(blobs=False)
        self._near: Keys = np.empty((2, 0), np.uint64)

    def known(self, keys: Keys) -> NDArray[np.bool_]:
        """Mark the events that were sent before. Batches must come in the log's order."""
        first, last = keys[0, 0], keys[0, -1]
        parts = [self._near[:, self._near[0] >= first]]
        while not (parts[-1].size and parts[-1][0, -1] > last) and (rows := next(self._unread, None)):
            parts.append(rows.keys[:, rows.keys[0] >= first])
        self._near = np.hstack(parts)
        return np.isin(keys[0] + keys[1], self._near[0] + self._near[1])

    def _apply(self, key: bytes, value: bytes | None) -> None:
        if key == self._bookmark_key:
            self.resume_at = None if value is None else _bookmarks.decode(value)
        elif key.startswith(_RECEIPT) and value:
            keys = np.frombuffer(_receipts.decode(value).keys, "<u8").reshape(2, -1)
            for major, minor in keys[:, self._timeline.may_hold(keys[0])].T.tolist():
                self._sorter.add(major, minor)
