"""Tables of fixed-size records, which kernels can work on in place."""

from collections.abc import Collection

import numpy as np

from streaming.jit import Ints, Records
from streaming.stores.index import Index

_EVICTED_SHARE = 0.02


class Rows:
    """Records by hash. Rows keep their numbers until they are removed. `records` may move whenever one is added."""

    def __init__(self, dtype: np.dtype[np.void]) -> None:
        self.by_hash = Index()
        self.free: list[int] = []
        self._size = dtype.itemsize
        self._hold(np.zeros(64, dtype))

    def __len__(self) -> int:
        return len(self.by_hash)

    def add(self, key: int) -> int:
        """Return a blank row for a new key."""
        row = self.free.pop() if self.free else len(self)
        if row == len(self.records):
            # In place, so that a large table is never held twice. No other view of it outlives a call.
            self.records.resize(row + row // 16, refcheck=False)
            self._hold(self.records)
        self.by_hash[key] = row
        return row

    def remove(self, key: int) -> None:
        if (row := self.by_hash.pop(key, None)) is not None:
            self.write(row, self._size, bytes(self._size))
            self.free.append(row)

    def read(self, row: int, size: int) -> bytes:
        """Return the first bytes of a record. This is many times quicker than going through numpy's fields."""
        return self._bytes[row * self._size : row * self._size + size].tobytes()

    def write(self, row: int, size: int, data: bytes) -> None:
        self._bytes[row * self._size : row * self._size + size] = data

    def _hold(self, records: Records) -> None:
        self.records, self._bytes = records, records.view(np.uint8).data


class NamedRows(Rows):
    """Records by id. The hashes are Python's own, which differ between processes, so no result may depend on them."""

    def __init__(self, dtype: np.dtype[np.void]) -> None:
        super().__init__(dtype)
        self.index: dict[str, int] = {}
        self.keys: list[str | None] = []

    def find(self, names: Collection[str]) -> tuple[Ints, bool]:
        """Return each id's row or −1, and whether all were found."""
        return self.by_hash.find(np.fromiter(map(hash, names), np.int64, len(names)))

    def add_name(self, name: str) -> int:
        row = self.index[name] = self.add(hash(name))
        self.keys[row : row + 1] = [name]
        return row

    def remove_name(self, name: str) -> None:
        if (row := self.index.pop(name, None)) is not None:
            self.remove(hash(name))
            self.keys[row] = None

    def load(self, keys: list[str | None], free: list[int], records: Records) -> None:
        self.keys, self.free, self.by_hash = keys, free, Index()
        self.index = {key: row for row, key in enumerate(keys) if key is not None}
        self.by_hash.update((hash(key), row) for key, row in self.index.items())
        self._hold(np.concatenate([records, np.zeros(64, records.dtype)], dtype=records.dtype))


def oldest(names: Ints, times_ms: Ints) -> list[int]:
    """Return the few of these numbers that have the earliest times. Of equal times, the lower number goes first."""
    count = max(int(_EVICTED_SHARE * len(names)), 1)
    early = times_ms <= np.partition(times_ms, count - 1)[count - 1]
    return list(names[early][np.lexsort((names[early], times_ms[early]))[:count]].tolist())
