"""Requests as they travel."""

from collections.abc import Iterator

import numpy as np

from .federation import Request
from .packing import pack

BATCH_BYTES = 64 * 2**20  # requests past this size wait for the next message


def batches(requests: list[Request]) -> Iterator[tuple[int, bytes]]:
    """Requests packed for the sites, with how many each batch holds. A scope travels once."""
    batch: list[Request] = []
    size = 0
    for position, request in enumerate(requests, 1):
        batch.append(request)
        size += sum(each.nbytes for each in request.arguments if isinstance(each, np.ndarray))
        if size >= BATCH_BYTES or position == len(requests):
            scopes = {each.scope.key: each.scope.packed for each in batch}
            calls = [[each.step, each.scope.key, each.arguments, each.keywords] for each in batch]
            yield len(batch), pack({"scopes": scopes, "requests": calls})
            batch, size = [], 0
