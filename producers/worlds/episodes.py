"""A world of short lives: a fixed number of seats, each given to a new user when the last one leaves for good."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from producers.worlds.protocol import START_MS, Body, Reaction, Truth, Turn

SEATS = 50
STEP_MS = 30_000
SLATE = 3


class Episode(Protocol):
    """One user's stay. Items are named by their place among the step's candidates."""

    def observe(self) -> tuple[Body, list[Body]]:
        """Draw the next step, and return the fields of the request and of each candidate."""

    def react(self, shown: list[int]) -> Reaction: ...

    def truth(self, items: list[int]) -> Truth: ...


class Episodes:
    """Fifty users at once, each asking every 30 seconds. No user or item id is ever used twice."""

    def __init__(self, begin: Callable[[int], Episode], *, steps: int) -> None:
        """`begin` makes the nth user, who should be the same person whatever the ranker did before."""
        self.duration_ms = steps * STEP_MS // SEATS
        self.attention = np.ones(SLATE)
        self._begin = begin
        self._steps = steps
        self._step = -1
        self._users = 0
        self._seats = [self._admit() for _ in range(SEATS)]
        self._ids: list[str] = []

    def next_turn(self) -> Turn | None:
        self._step = step = self._step + 1
        if step >= self._steps:
            return None
        user, episode = self._seats[step % SEATS]
        fields, candidates = episode.observe()
        prefix = f"d{step}-"
        self._ids = [f"{prefix}{place}" for place in range(len(candidates))]
        items = [{"id": item, "fields": inline} for item, inline in zip(self._ids, candidates, strict=True)]
        at_ms = START_MS + step * STEP_MS // SEATS
        return Turn({"user": user, "timestamp": at_ms, "k": SLATE, "fields": fields, "items": items})

    def react(self, shown: list[str]) -> Reaction:
        seat = self._step % SEATS
        reaction = self._seats[seat][1].react([self._ids.index(item) for item in shown])
        if reaction.finished:
            self._seats[seat] = self._admit()
        return reaction

    def truth(self, items: Sequence[str]) -> Truth:
        return self._seats[self._step % SEATS][1].truth([self._ids.index(item) for item in items])

    def _admit(self) -> tuple[str, Episode]:
        self._users += 1
        return f"u{self._users}", self._begin(self._users)


def choose(appeals: list[float], draw: float) -> int | None:
    """Pick slot j with chance v_j / (1 + Σ v), or none, given a uniform draw.

    >>> [choose([2.0, 1.0], draw) for draw in (0.49, 0.51, 0.76)]
    [0, 1, None]
    """
    left = draw * (1 + sum(appeals))
    for slot, appeal in enumerate(appeals):
        left -= appeal
        if left < 0:
            return slot
    return None


def one_hot(size: int) -> list[list[float]]:
    """Return the unit vector of each category."""
    return [[float(row == column) for column in range(size)] for row in range(size)]
