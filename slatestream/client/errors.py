"""What a call can raise."""


class ClientError(Exception):
    """A call failed."""


class RefusedError(ClientError, ValueError):
    """The request or the API key is wrong, so trying again cannot help. `status` is the HTTP status."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class UnavailableError(ClientError, ConnectionError):
    """The service gave no usable answer in time."""
