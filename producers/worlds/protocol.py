"""What a world is, and what it asks of a ranker."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Body = dict[str, Any]
Answer = Mapping[str, Any]
Floats = NDArray[np.float64]

START_MS = 1_704_067_200_000
"""Every world begins at midnight UTC on Monday 1 January 2024."""


class Ranker(Protocol):
    """The public calls of `Engine` and `Client`."""

    def rank(self, request: Body, /) -> Answer: ...

    def send(self, events: list[Body], /) -> object: ...


class Turn(Struct, gc=False):
    request: Body
    """The body of `/rank`, with `user` and `timestamp`. A world's turns come in time order."""
    events: Sequence[Body] = ()
    """Item and user events that happened since the last turn."""


class Reaction(Struct, gc=False):
    slot: int | None = None
    """The slot that was clicked. These users click at most once a slate."""
    value: float = 0.0
    content: Sequence[float] = ()
    """The clicked item as a unit vector, to measure how alike a user's clicks are."""
    finished: bool = False
    """The user's episode is over. Worlds with return visits have no episodes."""


class Truth(Struct, gc=False):
    """What no ranker is told. Slot j is clicked with chance w_j / (1 + Σ w), where w is appeal times attention."""

    appeal: Floats
    """[N] Each item's appeal in the top slot, relative to clicking nothing."""
    merit: Floats
    """[N] What a click on it does for the user's future, against no click, on a scale of the world's own."""


class World(Protocol):
    """Call `next_turn`, then `react`, until there is no turn left."""

    duration_ms: int
    attention: Floats
    """[K] How much of an item's appeal each slot keeps."""

    def next_turn(self) -> Turn | None: ...

    def react(self, shown: list[str]) -> Reaction:
        """Show a slate to the current turn's user."""

    def truth(self, items: Sequence[str]) -> Truth:
        """Reveal these items as the current turn's user sees them."""
