"""Starts the services as processes, and keeps them running."""

from slatestream.launcher.stack import Stack

__all__ = ["Stack"]
