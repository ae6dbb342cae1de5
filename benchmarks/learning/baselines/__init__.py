"""Myopic rankers from the literature, behind the engine's `rank` and `send`, for the news worlds."""

from collections import OrderedDict
from random import Random

import numpy as np
from msgspec import Struct

from benchmarks.learning.baselines.features import Features, Indices
from benchmarks.learning.baselines.models import Model
from benchmarks.learning.rules import answer
from producers.worlds.protocol import Body, Floats

_WINDOW_MS = 10_000  # the shortest wait that sees every click, where the engine's default waits ten minutes


class _Open(Struct):
    at_ms: int
    user: int
    ids: list[str]
    items: Indices
    indices: Indices
    values: Floats
    labels: Floats


class Baseline:
    """Ranks by a model's score, and trains it on what was shown, with the slot as a feature."""

    def __init__(self, model: Model, *, seed: int = 0, epsilon: float = 0.0, optimism: float = 0.0) -> None:
        """`epsilon` is a slot's chance of a random candidate. `optimism` scales UCB's bonus for little-shown items."""
        self._model = model
        self._epsilon = epsilon
        self._optimism = optimism
        self._random = Random(seed)
        self._features = Features()
        self._open: OrderedDict[str, _Open] = OrderedDict()
        self._slates = 0

    def rank(self, request: Body) -> Body:
        now_ms = request["timestamp"]
        self._learn_until(now_ms - _WINDOW_MS)
        user, items = self._features.find(request["user"], request["items"])
        indices, values = self._features.rows(user, items, now_ms)
        scores = self._model.score(indices, values)
        if self._optimism:
            scores += self._optimism / np.sqrt(1 + self._features.exposure(items))
        slate = np.array(self._pick(np.argsort(-scores, kind="stable").tolist(), request["k"]))
        indices = indices[slate]
        indices[:, -1] += np.arange(len(slate))
        ids = [request["items"][place] for place in slate.tolist()]
        self._slates += 1
        impression = str(self._slates)
        self._open[impression] = _Open(now_ms, user, ids, items[slate], indices, values[slate], np.zeros(len(ids)))
        return answer(ids, impression)

    def send(self, events: list[Body]) -> None:
        for event in events:
            match event["event"]:
                case "item":
                    self._features.put_item(event)
                case "user":
                    self._features.put_user(event)
                case "click":
                    slate = self._open[event["impression"]]
                    slate.labels[slate.ids.index(event["item"])] = 1

    def _pick(self, order: list[int], count: int) -> list[int]:
        random = self._random
        return [order.pop(random.randrange(len(order)) if random.random() < self._epsilon else 0) for _ in range(count)]

    def _learn_until(self, at_ms: int) -> None:
        while self._open and next(iter(self._open.values())).at_ms <= at_ms:
            _, slate = self._open.popitem(last=False)
            self._model.learn(slate.indices, slate.values, slate.labels)
            self._features.count(slate.user, slate.items, slate.labels)
