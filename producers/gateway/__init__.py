"""The HTTP service: ranks from its own copy of the profiles, items and models, and writes events to Kafka."""

from producers.gateway.server import serve

__all__ = ["serve"]
