"""The settings of a news site, and the sites that differ from it in one respect."""

import math

from msgspec import Struct


class Site(Struct, frozen=True, kw_only=True):
    readers: int = 20_000
    days: float = 30
    slate: int = 5
    candidates: int | None = 30
    """How many recent stories each request offers, newest first. With None it names no items."""
    backlog: int = 300
    """Stories that exist at the start, and how far back the candidates reach."""
    stories_per_day: float = 200
    backlog_days: float = 1.5
    stale_hours: float = 12
    """The typical age at which a story has lost half of its appeal."""
    base_appeal: float = -3.2
    """The log appeal of an ordinary new story."""
    hidden_spread: float = 0.5
    """The deviation of the part of a story's log appeal that only clicks reveal."""
    visible_spread: float = 1.0
    """Scales the part that follows from its source and headline, and from the reader's taste."""
    lasting: bool = True
    """Whether what readers are shown affects their later clicks and visits."""


NEWS = Site()
NULL = Site(lasting=False)
FRESH = Site(
    readers=4_000,
    days=8,
    candidates=50,
    backlog=600,
    backlog_days=3,
    stale_hours=math.inf,
    base_appeal=-5.0,
    hidden_spread=1.3,
    visible_spread=0.2,
    lasting=False,
)
CATALOGUE = Site(
    readers=5_000,
    days=8,
    candidates=None,
    backlog=100_000,
    backlog_days=500,
    stale_hours=24 * 365,
    base_appeal=-5.0,
    lasting=False,
)
