"""A table of fixed-size records by key, which kernels can work on in place."""

from typing import Generic, TypeVar

import numpy as np

from streaming.jit import Ints, Records

K = TypeVar("K")


class Rows(Generic[K]):
    """Rows keep their numbers until they are removed. `records` may move whenever one is added."""

    def __init__(self, dtype: np.dtype[np.void]) -> None:
        self.index: dict[K, int] = {}
        self.keys: list[K | None] = []
        self.records: Records = np.zeros(64, dtype)
        self.free: list[int] = []
        self._size, self._bytes = dtype.itemsize, self.records.view(np.uint8).data

    def __len__(self) -> int:
        return len(self.index)

    def add(self, key: K) -> int:
        """Return a blank row for a new key."""
        if self.free:
            row = self.free.pop()
            self.keys[row] = key
        else:
            row = len(self.keys)
            self.keys.append(key)
            if row == len(self.records):
                # In place, so that a large table is never held twice. No other view of it outlives a call.
                self.records.resize(row + min(row, 2**15), refcheck=False)
                self._bytes = self.records.view(np.uint8).data
        self.index[key] = row
        return row

    def read(self, row: int, size: int) -> bytes:
        """Return the first bytes of a record. This is many times quicker than going through numpy's fields."""
        return self._bytes[row * self._size : row * self._size + size].tobytes()

    def write(self, row: int, size: int, data: bytes) -> None:
        self._bytes[row * self._size : row * self._size + size] = data

    def remove(self, key: K) -> None:
        if (row := self.index.pop(key, None)) is not None:
            self.write(row, self._size, bytes(self._size))
            self.keys[row] = None
            self.free.append(row)

    def load(self, keys: list[K | None], free: list[int], records: Records) -> None:
        self.keys, self.free = keys, free
        self.index = {key: row for row, key in enumerate(keys) if key is not None}
        self.records = np.zeros(len(keys) + 64, self.records.dtype)
        self.records[: len(keys)] = records
        self._bytes = self.records.view(np.uint8).data

    def oldest(self, times_ms: Ints, share: float = 0.02) -> list[K]:
        """Return the share of keys whose rows have the earliest times."""
        rows = np.sort(np.fromiter(self.index.values(), np.int64, len(self.index)))
        count = max(int(share * len(rows)), 1)
        chosen = rows[np.argpartition(times_ms[rows], count - 1)[:count]]
        return [key for row in chosen.tolist() if (key := self.keys[row]) is not None]
