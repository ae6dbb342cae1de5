"""Finds the rows of many ids at once.

A dict waits for memory three times an id, one after another, which is a tenth of all that `/rank` costs. Here each id
takes one read, and the reads overlap. Ids are known by Python's own 64-bit hash, so the table is never stored.
"""

from collections.abc import Collection, Mapping

import numpy as np

from streaming.jit import Ints, kernel, prefetch, step

_HASH, _ROW = range(2)


class Finder:
    """A copy of `index`, to which the caller reports each change.

    >>> finder = Finder({"a": 0, "b": 1})
    >>> finder.find(["b", "c", "a"])
    (array([ 1, -1,  0]), False)
    """

    def __init__(self, index: Mapping[str, int]) -> None:
        self._index = index
        self._rebuild()

    def find(self, ids: Collection[str]) -> tuple[Ints, bool]:
        """Return each id's row or −1, and whether all were found."""
        return _find(self._table, _hashes(ids))

    def note(self, key: str) -> None:
        """Follow an id that has been added or removed. A removed one keeps its slot until the next rebuild."""
        self._room -= 1
        if self._room < 0:
            self._rebuild()
        else:
            _put(self._table, _hashes([key]), np.array([self._index.get(key, -1)]))

    def _rebuild(self) -> None:
        self._table = np.zeros((1 << (3 * len(self._index) + 64).bit_length(), 2), np.int64)
        self._room = len(self._table) // 2 - len(self._index)
        _put(self._table, _hashes(self._index), np.fromiter(self._index.values(), np.int64))


def _hashes(ids: Collection[str]) -> Ints:
    return np.fromiter(map(hash, ids), np.int64, len(ids))


@step
def _slot(table: Ints, hashed: int) -> int:
    """Return the slot that holds a hash, or else the empty one where it belongs."""
    slot = hashed & (len(table) - 1)
    while table[slot, _HASH] and table[slot, _HASH] != hashed:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def _put(table: Ints, hashes: Ints, rows: Ints) -> None:
    for i in range(len(hashes)):
        slot = _slot(table, hashes[i])
        table[slot, _HASH], table[slot, _ROW] = hashes[i], rows[i] + 1


@kernel
def _find(table: Ints, hashes: Ints) -> tuple[Ints, bool]:
    rows, complete = np.empty(len(hashes), np.int64), True
    for hashed in hashes:
        prefetch(table, hashed & (len(table) - 1), 1)
    for i in range(len(hashes)):
        rows[i] = table[_slot(table, hashes[i]), _ROW] - 1
        complete &= rows[i] >= 0
    return rows, complete
