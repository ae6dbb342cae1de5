"""river's logistic regression, one example at a time: its mini-batch methods make sparse features dense."""

import heapq
from collections.abc import Hashable
from operator import itemgetter

from river import linear_model

from benchmarks.speed.peers.messages import Fields, Inline, Message, id_of

Features = dict[Hashable, float]


def features(fields: Fields) -> Features:
    out: Features = {}
    for name, value in fields.items():
        for index, part in enumerate(value if isinstance(value, list) else [value]):
            if isinstance(part, str):
                out[f"{name}={part}"] = 1.0
            else:
                out[f"{name}{index}"] = part / (1 + abs(part))
    return out


class Regression:
    """Items' features are built once. Only the user and an item's first word are crossed, which spares it most work."""

    def __init__(self) -> None:
        self._model = linear_model.LogisticRegression()
        self._items: dict[str, tuple[Features, str]] = {}

    def put(self, item: Message) -> None:
        own = features(item.fields)
        self._items[item.item] = {**own, item.item: 1.0}, next((w for w in map(str, own) if "=" in w), "")

    def rank(self, request: Message) -> list[tuple[int, float]]:
        context, predict = features(request.fields), self._model.predict_proba_one
        scores = [predict(self._example(request.user, context, item))[True] for item in request.items]
        return heapq.nlargest(request.k, enumerate(scores), key=itemgetter(1))

    def learn(self, impression: Message, clicked: set[str]) -> None:
        context = features(impression.fields)
        for item in impression.items:
            self._model.learn_one(self._example(impression.user, context, item), id_of(item) in clicked)

    def _example(self, user: str, context: Features, item: str | Inline) -> Features:
        own, word = self._items[id_of(item)]
        example = {**own, **context, user + word: 1.0}
        return example if isinstance(item, str) else example | features(item.fields)
