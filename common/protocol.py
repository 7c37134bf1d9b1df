"""What travels between server and sites, and how it sits in a Flower message."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from .federation import Request
from .packing import pack, unpack

DESCRIBE = "query.describe"  # answered with a Description of each site that the node hosts
SUM = "train.sum"  # a batch of requests for one site, answered with its share of each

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


def content_of(packed: bytes, site: str = "") -> RecordDict:
    payload = Array(dtype="uint8", shape=(len(packed),), stype="fedlung", data=packed)
    return RecordDict(
        {"body": ArrayRecord({"packed": payload}), "to": ConfigRecord({"site": site})}
    )


def packed_in(content: RecordDict) -> bytes:
    return content.array_records["body"]["packed"].data


def body_of(content: RecordDict) -> Any:
    return unpack(packed_in(content))


def addressee_of(content: RecordDict) -> str:
    return str(content.config_records["to"]["site"])
