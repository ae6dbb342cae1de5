"""The errors that are meant for users: each is one line that names its cause."""


class SlatestreamError(Exception):
    """A failure that the user can fix. The command line prints it without a traceback."""


class BadInputError(SlatestreamError, ValueError):
    """An event, request or setting that cannot be accepted. The gateway answers it with 400."""


class StoredFormatError(SlatestreamError):
    """Stored data that is damaged, or was written by a newer release."""


def require_format(what: str, *, found: int, supported: int) -> None:
    """Refuse stored data whose format this release does not know."""
    if found > supported:
        raise StoredFormatError(
            f"{what} has format {found}, and this release reads up to {supported}; upgrade slatestream to open it"
        )
