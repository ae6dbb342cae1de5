"""A world where the best item depends on the user's last few clicks, and on nothing else about them.

More of the same is tempting, and wears the viewer out. All genres are alike, so no fixed value for each can help.
"""

import math
from random import Random

import numpy as np

from producers.worlds.episodes import Episodes, choose, one_hot
from producers.worlds.protocol import Body, Reaction, Truth

_GENRES = ("action", "comedy", "crime", "drama", "fantasy", "history", "nature", "romance")
_VECTORS = one_hot(len(_GENRES))
_CANDIDATES = 10
_LEAVES = 0.03
_LEAVES_IF_SATED = 0.2


def sequel(seed: int = 0, *, steps: int = 100_000) -> Episodes:
    return Episodes(lambda user: _Viewer(Random(f"{seed}/{user}")), steps=steps)


class _Viewer:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._sated = [0.0] * len(_GENRES)  # the last click's genre has 1/2, the one before 1/4, and so on
        self._films: list[tuple[int, float]] = []

    def observe(self) -> tuple[Body, list[Body]]:
        draw = self._random.random
        self._films = [(int(draw() * len(_GENRES)), 1 + int(draw() * 9) / 2) for _ in range(_CANDIDATES)]
        return {}, [{"genre": _GENRES[genre], "stars": stars} for genre, stars in self._films]

    def react(self, shown: list[int]) -> Reaction:
        choice, patience = self._random.random(), self._random.random()
        slot = choose(self._appeals(shown), choice)
        if slot is None:
            return Reaction(finished=patience < _LEAVES)
        genre = self._films[shown[slot]][0]
        finished = patience < _LEAVES + _LEAVES_IF_SATED * self._sated[genre]
        self._sated = [sated / 2 for sated in self._sated]
        self._sated[genre] += 0.5
        return Reaction(slot, 1.0, _VECTORS[genre], finished)

    def truth(self, items: list[int]) -> Truth:
        return Truth(np.array(self._appeals(items)), np.array([-self._sated[self._films[item][0]] for item in items]))

    def _appeals(self, items: list[int]) -> list[float]:
        films = (self._films[item] for item in items)
        return [math.exp(0.3 * stars + self._sated[genre] - 2) for genre, stars in films]
