"""Rows by 64-bit hash, in one flat array.

A dict takes four times the memory, and waits for it three times a key, one read after another. Here a key takes one
read, and the reads of many keys overlap.
"""

from collections.abc import Iterator, MutableMapping

import numpy as np

from streaming.jit import Ints, kernel, prefetch, step

_KEY, _ROW = range(2)  # a row is kept plus 1, so that both are 0 in an empty slot


class Index(MutableMapping[int, int]):
    """Keys are hashes, and never 0. A removed key keeps its slot until the array is next rebuilt.

    >>> index = Index()
    >>> index.update({17: 0, 81: 1})
    >>> index.find(np.array([81, 5, 17]))
    (array([ 1, -1,  0]), False)
    """

    def __init__(self) -> None:
        self._table = np.zeros((0, 2), np.int64)
        self._rebuild()

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[int]:
        return iter(sorted(self.arrays()[0].tolist()))

    def __getitem__(self, key: int) -> int:
        if (row := self.row(key)) < 0:
            raise KeyError(key)
        return row

    def __setitem__(self, key: int, row: int) -> None:
        if not self._room:
            self._rebuild()
        self._room -= 1
        self._size += _swap(self._table, key, row) < 0

    def __delitem__(self, key: int) -> None:
        if _swap(self._table, key, -1) < 0:
            raise KeyError(key)
        self._size -= 1

    def row(self, key: int) -> int:
        """Return a key's row, or −1."""
        return _row(self._table, key)

    def find(self, keys: Ints) -> tuple[Ints, bool]:
        """Return each key's row or −1, and whether all were found."""
        return _find(self._table, keys)

    def arrays(self) -> tuple[Ints, Ints]:
        """Return every key, in no fixed order, and its row."""
        keys, rows = self._table[self._table[:, _ROW] > 0].T
        return keys.copy(), rows - 1

    def _rebuild(self) -> None:
        keys, rows = self.arrays()
        self._table = np.zeros((1 << (2 * len(keys) + 32).bit_length(), 2), np.int64)
        self._size, self._room = len(keys), len(self._table) * 2 // 3 - len(keys)
        _fill(self._table, keys, rows)


@step
def _slot(table: Ints, key: int) -> int:
    """Return the slot that holds a key, or else the empty one where it belongs."""
    slot = key & (len(table) - 1)
    while table[slot, _KEY] and table[slot, _KEY] != key:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def _row(table: Ints, key: int) -> int:
    return int(table[_slot(table, key), _ROW]) - 1


@kernel
def _swap(table: Ints, key: int, row: int) -> int:
    """Set a key's row, and return the one that it had."""
    slot = _slot(table, key)
    before = int(table[slot, _ROW]) - 1
    if before != row:
        table[slot, _KEY], table[slot, _ROW] = key, row + 1
    return before


@kernel
def _fill(table: Ints, keys: Ints, rows: Ints) -> None:
    for i in range(len(keys)):
        _swap(table, keys[i], rows[i])


@kernel
def _find(table: Ints, keys: Ints) -> tuple[Ints, bool]:
    rows, complete = np.empty(len(keys), np.int64), True
    for key in keys:
        prefetch(table, key & (len(table) - 1), 1)
    for i in range(len(keys)):
        rows[i] = table[_slot(table, keys[i]), _ROW] - 1
        complete &= rows[i] >= 0
    return rows, complete
