"""The one exception that users are meant to read."""

from collections.abc import Iterable


class FedlungError(Exception):
    """A problem that the user can fix; the message names the thing, the cause and the way out."""


class Refusal(FedlungError):
    """Its text holds no id, path or value of a case, and so may leave a hospital."""


def listed(items: Iterable[object], most: int = 8) -> str:
    """The first few of `items`, for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
