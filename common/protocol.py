"""How fedlung's bytes sit in a Flower message."""

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

DESCRIBE = "query.describe"  # answered with a Description of each site that the node hosts
REQUEST = "train.request"  # bytes for one site, answered with bytes


def content_of(packed: bytes, site: str = "") -> RecordDict:
    payload = Array(dtype="uint8", shape=(len(packed),), stype="fedlung", data=packed)
    return RecordDict(
        {"body": ArrayRecord({"packed": payload}), "to": ConfigRecord({"site": site})}
    )


def packed_in(content: RecordDict) -> bytes:
    return content.array_records["body"]["packed"].data


def addressee_of(content: RecordDict) -> str:
    return str(content.config_records["to"]["site"])
