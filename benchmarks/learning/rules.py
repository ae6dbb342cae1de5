"""Rankers that learn nothing: they are told a world's truth, or ignore it."""

import math
from collections.abc import Callable
from random import Random

import numpy as np
from numba import njit
from numpy.typing import NDArray

from producers.worlds.protocol import Body, Floats, Ranker, World


def candidate_ids(request: Body) -> list[str]:
    items: list[str] = request["items"]
    return items if isinstance(items[0], str) else [item["id"] for item in request["items"]]


def answer(items: list[str], impression: str = "") -> Body:
    """Return the part of `/rank`'s answer that a world reads."""
    return {"id": impression, "arm": "learner", "items": [{"id": item} for item in items]}


@njit(cache=True)
def best_slate(appeal: Floats, gain: Floats, attention: Floats) -> NDArray[np.int64]:
    """Maximise Σ w·gain / (1 + Σ w), where w is appeal times the slot's attention, by Dinkelbach's iteration."""
    value = -math.inf
    scores = appeal * gain
    while True:
        slate = np.argsort(-scores)[: len(attention)]
        weights = appeal[slate] * attention[: len(slate)]
        better = (weights * gain[slate]).sum() / (1 + weights.sum())
        if better <= value + 1e-12:
            return slate
        value = better
        scores = appeal * (gain - value)


class _Deaf:
    def send(self, events: list[Body]) -> None:
        """These rankers have no use for feedback."""


class CallersOrder(_Deaf):
    def rank(self, request: Body) -> Body:
        return answer(candidate_ids(request)[: request["k"]])


class Shuffled(_Deaf):
    def __init__(self, seed: int) -> None:
        self._random = Random(seed)

    def rank(self, request: Body) -> Body:
        return answer(self._random.sample(candidate_ids(request), request["k"]))


class FullKnowledge(_Deaf):
    """Shows the best slate by true appeal, with a click worth 1 + foresight · merit. Foresight 0 is myopic."""

    def __init__(self, world: World, *, foresight: float = 0.0) -> None:
        self._world = world
        self._foresight = foresight

    def rank(self, request: Body) -> Body:
        items = candidate_ids(request)
        truth = self._world.truth(items)
        slate = best_slate(truth.appeal, 1 + self._foresight * truth.merit, self._world.attention)
        return answer([items[place] for place in slate.tolist()])


class LearnedAppeal:
    """The same rule with appeal from an engine's click model: the most that long-term learning could add to it.

    The engine scores every candidate in one deferred slate, and then learns from the slate that the rule shows.
    """

    _PROBE_EVERY = 1_000

    def __init__(
        self, world: World, engine: Ranker, *, foresight: float, merit: Callable[[list[str]], Floats] | None = None
    ) -> None:
        """`merit` stands in for the true one."""
        self._world = world
        self._merit = merit
        self._engine = engine
        self._foresight = foresight
        self._slates = 0
        self._slot_effects = np.ones(0)

    def rank(self, request: Body) -> Body:
        count = len(request["items"])
        if self._slates % self._PROBE_EVERY == 0 or count > len(self._slot_effects):
            # Items that the engine has never seen are all alike, so their chances differ by position alone.
            blanks = [f"blank-{slot}" for slot in range(max(count, len(self._slot_effects)))]
            self._slot_effects = self._score({"items": blanks, "timestamp": request["timestamp"]})[2]
        self._slates += 1
        impression, items, chances = self._score(request)
        truth = self._world.truth(items)
        # Chances in so long a slate give appeals only up to a factor, which the rule is allowed to know.
        appeal = chances / self._slot_effects[:count]
        appeal *= truth.appeal.sum() / appeal.sum()
        merit = self._merit(items) if self._merit else truth.merit
        slate = best_slate(appeal, 1 + self._foresight * merit, self._world.attention)
        shown = [items[place] for place in slate.tolist()]
        seen = {"user": request["user"], "timestamp": request["timestamp"]}
        self._engine.send([{"event": "impression", "id": impression, "items": shown, **seen}])
        return answer(shown, impression)

    def send(self, events: list[Body]) -> object:
        return self._engine.send(events)

    def _score(self, request: Body) -> tuple[str, list[str], Floats]:
        slate = self._engine.rank(request | {"k": len(request["items"]), "defer": True})
        return slate["id"], [item["id"] for item in slate["items"]], np.array([item["pctr"] for item in slate["items"]])
