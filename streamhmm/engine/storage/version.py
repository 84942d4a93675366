"""The format version of state directories and of a cluster's RabbitMQ streams."""

FORMAT_VERSION = 2


class StoredFormatError(ValueError):
    """Stored data is intact, but this version of streamhmm cannot interpret it."""


def check_format_version(format_version: int) -> None:
    if format_version > FORMAT_VERSION:
        raise StoredFormatError(
            f"written by a newer streamhmm (format {format_version}; this version reads formats "
            f"up to {FORMAT_VERSION})"
        )
