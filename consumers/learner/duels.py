"""Judges the Q network's challenger over many interleaved slates, on long-term advantage rather than on clicks."""

import math
from collections.abc import Iterable

from msgspec import Struct

LOOK_EVERY = 64
_WIN_Z = 2.6  # about one equal challenger in fifty passes, over all the looks
_LOSS_Z = -1.0
_MOST_SLATES = 1_024


class Jury(Struct):
    slates: int = 0
    total: float = 0.0
    squares: float = 0.0

    def hear(self, credits: Iterable[float]) -> bool | None:
        """Add what the challenger's clicks gained over the champion's. Return whether it won, or None to go on.

        >>> Jury().hear([1.0, 0.5] * 32), Jury().hear([1.0, -1.0] * 32)
        (True, None)
        """
        for credit in credits:
            self.slates, self.total, self.squares = self.slates + 1, self.total + credit, self.squares + credit**2
        z = self.total / math.sqrt(self.squares) if self.squares else 0.0
        if z > _WIN_Z:
            return True
        return False if z < _LOSS_Z or self.slates >= _MOST_SLATES else None
