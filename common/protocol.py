"""How fedlung's bytes sit in a Flower message."""

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

DESCRIBE = "query.describe"  # answered with a Description of each site that the node hosts
REQUEST = "train.request"  # bytes for one site, answered with bytes
REFUSED = 0  # Flower's code for an error that is the app's own
LONGEST_REASON = 4000  # characters


def content_of(packed: bytes, site: str = "") -> RecordDict:
    payload = Array(dtype="uint8", shape=(len(packed),), stype="fedlung", data=packed)
    return RecordDict(
        {"body": ArrayRecord({"packed": payload}), "to": ConfigRecord({"site": site})}
    )


def packed_in(content: RecordDict) -> bytes:
    """Nothing, if this is not fedlung's message."""
    payload = content.array_records.get("body", {}).get("packed")
    return b"" if payload is None else payload.data


def addressee_of(content: RecordDict) -> str:
    return str(content.config_records["to"]["site"])


def printable(reason: str) -> str:
    """Another party's words, without what could drive a terminal."""
    return "".join(each for each in reason[:LONGEST_REASON] if each.isprintable() or each == "\n")
