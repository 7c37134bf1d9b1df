"""How fedlung's bytes sit in a Flower message."""

from collections.abc import Iterable

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

DESCRIBE = "query.describe"  # answered with a Description of each site that the node hosts
REQUEST = "train.request"  # bytes for one site, answered with bytes
REFUSED = 0  # Flower's code for an error that is the app's own
LONGEST_REASON = 4000  # characters


def content_of(packed: bytes, site: str = "") -> RecordDict:
    return contents_for(packed, [site])[site]


def contents_for(packed: bytes, sites: Iterable[str]) -> dict[str, RecordDict]:
    payload = Array(dtype="uint8", shape=(len(packed),), stype="fedlung", data=packed)
    body = ArrayRecord({"packed": payload})  # slow to build, so the sites share it
    return {site: RecordDict({"body": body, "to": ConfigRecord({"site": site})}) for site in sites}


def packed_in(content: RecordDict) -> bytes:
    """Nothing, if this is not fedlung's message."""
    # Not `array_records`, whose reference cycle keeps every payload until the collector runs.
    body = content.get("body")
    payload = body.get("packed") if isinstance(body, ArrayRecord) else None
    return b"" if payload is None else payload.data


def addressee_of(content: RecordDict) -> str:
    return str(content["to"]["site"])


def printable(reason: str) -> str:
    """Another party's words, without what could drive a terminal."""
    return "".join(each for each in reason[:LONGEST_REASON] if each.isprintable() or each == "\n")
