"""The ways in which a request fails. Each is answered as `{"error": ...}`."""

from msgspec import Struct

from streaming.errors import BadInputError, SlatestreamError


class Failure(Struct):
    """What went wrong, in one line."""

    error: str


class TooLargeError(BadInputError):
    """A request past a limit on its size."""


def status_of(error: SlatestreamError) -> int:
    """What is not the caller's fault is Kafka's, and worth trying again."""
    if isinstance(error, TooLargeError):
        return 413
    return 400 if isinstance(error, BadInputError) else 503
