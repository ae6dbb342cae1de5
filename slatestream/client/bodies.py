"""The shapes of the dicts that go in and come out. They are the HTTP bodies."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

Event = Mapping[str, Any]


class Candidate(TypedDict):
    id: str | int
    fields: NotRequired[Mapping[str, Any]]


class RankRequest(TypedDict, total=False):
    items: Sequence[str | int | Candidate]
    user: str | int | None
    k: int
    id: str | int
    timestamp: str | float
    fields: Mapping[str, Any]
    exclude: Sequence[str | int]
    defer: bool


class SlateItem(TypedDict):
    id: str
    pctr: float
    gain: float


class Slate(TypedDict):
    id: str
    items: list[SlateItem]
    model: int
    arm: Literal["learner", "holdout", "shadow", "fallback"]
    logged: bool


class Rejection(TypedDict):
    index: int
    error: str


class Receipt(TypedDict):
    accepted: int
    rejected: list[Rejection]
    queued: NotRequired[int]
    """Present only in an outage: how many events were left to the background sender."""


class Profile(TypedDict):
    user: str
    activeness: float
    last_seen: str | None
    impressions: int
    clicks: int
    returns: int
