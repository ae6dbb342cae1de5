"""The simulator of SlateQ (Ie et al. 2019, section 6): a click on a good topic refunds part of the time it took."""

import math
from random import Random

import numpy as np

from producers.worlds.episodes import Episodes, choose, one_hot
from producers.worlds.protocol import Body, Reaction, Truth

CANDIDATES = 10
LENGTH = 4.0
NO_CLICK_COST = 0.5
REFUND = 0.9 / 3.4
QUALITY: list[float] = [*np.linspace(-3, 0, 14).tolist(), *np.linspace(0, 3, 6).tolist()]
TOPIC_FIELDS = [{"topic": f"t{topic}"} for topic in range(len(QUALITY))]
TOPIC_VECTORS = one_hot(len(QUALITY))


def slateq(seed: int = 0, *, steps: int = 300_000) -> Episodes:
    return Episodes(lambda user: _Viewer(Random(f"{seed}/{user}")), steps=steps)


def budget_saved(quality: float) -> float:
    """Return the time budget that a click leaves over no click, which is its whole effect on the length of a stay."""
    return NO_CLICK_COST - LENGTH * (1 - REFUND * quality)


class _Viewer:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._interests = [random.uniform(-1, 1) for _ in QUALITY]
        self._budget = 200.0
        self._topics: list[int] = []

    def observe(self) -> tuple[Body, list[Body]]:
        self._topics = self._random.choices(range(len(QUALITY)), k=CANDIDATES)
        return {"interests": self._interests.copy()}, [TOPIC_FIELDS[topic] for topic in self._topics]

    def react(self, shown: list[int]) -> Reaction:
        # Every step takes the same draws, used or not, so that this user's nth step is alike under every ranker.
        choice, direction, noise = self._random.random(), self._random.random(), self._random.gauss(0, 0.1)
        slot = choose(self._appeals(shown), choice)
        if slot is None:
            self._budget -= NO_CLICK_COST
            return Reaction(finished=self._budget <= 0)
        topic = self._topics[shown[slot]]
        watched = min(LENGTH, self._budget)
        self._budget -= watched * (1 - REFUND * (QUALITY[topic] + noise))
        interest = self._interests[topic]
        move = 0.3 * (1 - abs(interest)) * (1 - interest)
        self._interests[topic] += move if direction < (interest + 1) / 2 else -move
        return Reaction(slot, watched, TOPIC_VECTORS[topic], finished=self._budget <= 0)

    def truth(self, items: list[int]) -> Truth:
        merits = [budget_saved(QUALITY[self._topics[item]]) for item in items]
        return Truth(np.array(self._appeals(items)), np.array(merits))

    def _appeals(self, items: list[int]) -> list[float]:
        # The paper leaves appeal open. exp(interest), against e for no click, reproduces its Random and myopic rows.
        return [math.exp(self._interests[self._topics[item]] - 1) for item in items]
