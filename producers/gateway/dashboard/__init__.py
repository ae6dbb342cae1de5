"""The live page at `/`."""

from producers.gateway.dashboard.history import History
from producers.gateway.dashboard.pages import PUBLIC_PATHS, routes

__all__ = ["PUBLIC_PATHS", "History", "routes"]
