"""The peers' view of the public JSON, decoded in one typed pass with no further checks."""

from typing import Any, Protocol

import msgspec
from msgspec import Struct

Fields = dict[str, Any]


class Inline(Struct, gc=False):
    id: str
    fields: Fields = {}


class Message(Struct, gc=False, omit_defaults=True):
    """Any event, or a request to rank."""

    event: str = ""
    id: str = ""
    user: str = ""
    item: str = ""
    impression: str = ""
    timestamp: int = 0
    k: int = 10
    items: list[str | Inline] = []
    fields: Fields = {}


decode = msgspec.json.Decoder(Message).decode


def id_of(item: str | Inline) -> str:
    return item if isinstance(item, str) else item.id


class Peer(Protocol):
    def put(self, item: Message) -> None:
        """Take an item's fields, and prepare whatever can be prepared once."""

    def rank(self, request: Message) -> list[tuple[int, float]]:
        """Return a slate: each candidate's index, with its score."""


class ClickPeer(Protocol):
    def put(self, item: Message) -> None: ...

    def learn(self, impression: Message, clicked: set[str]) -> None: ...
