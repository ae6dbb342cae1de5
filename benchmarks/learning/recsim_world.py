"""RecSim's `interest_evolution`, unmodified, as a world. It needs `recsim-no-tf` and `six`."""

from typing import Any

import numpy as np
from recsim.environments import interest_evolution

from producers.worlds.episodes import SLATE, Episodes
from producers.worlds.protocol import Body, Reaction, Truth
from producers.worlds.slateq import CANDIDATES, QUALITY, TOPIC_FIELDS, TOPIC_VECTORS, budget_saved


def recsim(seed: int = 0, *, steps: int = 300_000, one_hot: bool = False) -> Episodes:
    """With `one_hot`, a document's topic is the vector that RecSim gives, in place of a name."""
    np.random.seed(seed)  # RecSim draws choices and interest changes from numpy's global generator
    fields: list[Body] = [{"topic": vector} for vector in TOPIC_VECTORS] if one_hot else list(TOPIC_FIELDS)
    return Episodes(lambda user: _Viewer(seed * 1_000_003 + user, fields), steps=steps)


class _Viewer:
    """An environment of its own for each user, so that the nth user is the same under every ranker."""

    def __init__(self, seed: int, topic_fields: list[Body]) -> None:
        settings = {"slate_size": SLATE, "num_candidates": CANDIDATES, "resample_documents": True, "seed": seed % 2**32}
        self._environment = interest_evolution.create_environment(settings)
        self._observation: dict[str, Any] = self._environment.reset()
        self._topic_fields = topic_fields
        self._topics: list[int] = []

    def observe(self) -> tuple[Body, list[Body]]:
        self._topics = [int(document.argmax()) for document in self._observation["doc"].values()]
        return {"interests": self._observation["user"].tolist()}, [self._topic_fields[topic] for topic in self._topics]

    def react(self, shown: list[int]) -> Reaction:
        self._observation, watched, finished, _ = self._environment.step(shown)
        for slot, response in enumerate(self._observation["response"]):
            if response["click"]:
                return Reaction(slot, float(watched), TOPIC_VECTORS[response["cluster_id"]], bool(finished))
        return Reaction(finished=bool(finished))

    def truth(self, items: list[int]) -> Truth:
        # RecSim picks in proportion to interest + 1, against 2 for no click.
        topics = [self._topics[item] for item in items]
        merits = [budget_saved(QUALITY[topic]) for topic in topics]
        return Truth((self._observation["user"][topics] + 1) / 2, np.array(merits))
