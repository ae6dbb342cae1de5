"""A bounded table of numbers by user."""

from array import array

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

_SPREAD = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio
_MASK = 2**64 - 1
_THINNING = 0.8


class SavedPanel(Struct):
    rate: float
    users: bytes
    cells: bytes


class Panel:
    """Follows every user until it is full, and from then on a shrinking sample chosen by hash.

    The sample does not depend on what users do, and whoever is in it has been followed throughout, so means over it
    are unbiased. Rows lie in one flat array: Python updates a cell quickly, and numpy reads a column at once.
    """

    def __init__(self, *, width: int, capacity: int) -> None:
        self.rate = 1.0
        self.offsets: dict[int, int] = {}
        """Where each user's row starts in `cells`."""
        self.cells = array("d")
        self._users = array("Q")
        self._width = width
        self._capacity = capacity

    def __len__(self) -> int:
        return len(self._users)

    def admit(self, user: int) -> int | None:
        """Give a new user a row of zeros and return its offset, or None if they are outside the sample."""
        rank = (user * _SPREAD & _MASK) / _MASK
        while rank <= self.rate and len(self._users) >= self._capacity:
            self.rate *= _THINNING
            self.keep(np.array(self._users, np.uint64) * np.uint64(_SPREAD) / float(_MASK) <= self.rate)
        if rank > self.rate:
            return None
        self.offsets[user] = offset = len(self.cells)
        self._users.append(user)
        self.cells.frombytes(bytes(8 * self._width))
        return offset

    def table(self) -> NDArray[np.float64]:
        """Return a writable [users, width] view, which must be let go before any user is added or removed."""
        return np.frombuffer(self.cells).reshape(-1, self._width)

    def keep(self, rows: NDArray[np.bool_]) -> None:
        self.load(SavedPanel(self.rate, np.array(self._users, np.uint64)[rows].tobytes(), self.table()[rows].tobytes()))

    def widen(self) -> None:
        """Sample as many users as there is room for. Only safe between experiments: newcomers have no past."""
        self.rate = min(1.0, max(self.rate, self.rate * _THINNING * self._capacity / max(len(self), 1)))

    def erase(self, user: int) -> None:
        offset = self.offsets.pop(user, None)
        if offset is None:
            return
        last, row = self._users.pop(), self.cells[-self._width :]
        del self.cells[-self._width :]
        if last != user:
            self._users[offset // self._width] = last
            self.cells[offset : offset + self._width] = row
            self.offsets[last] = offset

    def save(self) -> SavedPanel:
        return SavedPanel(self.rate, self._users.tobytes(), self.cells.tobytes())

    def load(self, saved: SavedPanel) -> None:
        self.rate = saved.rate
        self._users, self.cells = array("Q", saved.users), array("d", saved.cells)
        self.offsets = dict(zip(self._users, range(0, len(self.cells), self._width), strict=True))
