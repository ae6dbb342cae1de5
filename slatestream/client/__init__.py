"""The HTTP client. It imports nothing else from this project, since apps often have a `consumers` of their own."""

from typing import TYPE_CHECKING

from slatestream.client.blocking import Client
from slatestream.client.bodies import Profile, RankRequest, Receipt, Slate, SlateItem
from slatestream.client.errors import ClientError, RefusedError, UnavailableError

if TYPE_CHECKING:
    from slatestream.client.asynchronous import AsyncClient

__all__ = [
    "AsyncClient",
    "Client",
    "ClientError",
    "Profile",
    "RankRequest",
    "Receipt",
    "RefusedError",
    "Slate",
    "SlateItem",
    "UnavailableError",
]


def __getattr__(name: str) -> "type[AsyncClient]":
    if name != "AsyncClient":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from slatestream.client.asynchronous import AsyncClient  # aiohttp takes longer to import than all the rest

    return AsyncClient
