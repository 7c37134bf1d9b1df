"""The one exception that users are meant to read."""


class FedlungError(Exception):
    """A problem that the user can fix; the message names the thing, the cause and the way out."""
