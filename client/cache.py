"""Features stored under the content that they were computed from."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from platformdirs import user_cache_path

from ..common.errors import FedlungError
from ..common.files import write_atomically

FORMAT = 1


@dataclass(frozen=True)
class Measured:
    """One case's features, and how its scan was acquired. An excluded case has no features."""

    features: dict[str, float]
    acquisition: dict[str, str | float]


def content_digest(files: Iterable[Path]) -> str:
    """A digest of what the files hold, whatever their names, dates and order."""
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


def cache_key(ingredients: dict[str, object]) -> str:
    return _checksum(json.dumps(ingredients).encode()).decode()


class FeatureCache:
    """A private folder with a file a case: a line of checksum, then JSON."""

    def __init__(self) -> None:
        root = Path(os.environ.get("FEDLUNG_CACHE") or user_cache_path("fedlung")).expanduser()
        # A folder of its own, since the user's may be shared and is not ours to lock.
        self.folder = root / "features"
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.chmod(0o700)
        except OSError as error:
            raise FedlungError(
                f"{self.folder}: cannot hold the feature cache: {error.strerror}. "
                "Set FEDLUNG_CACHE to a folder of your own."
            ) from None

    def load(self, key: str) -> Measured | None:
        """The stored entry, unless it is absent, damaged or in another format."""
        try:
            checksum, _, body = (self.folder / key).read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(body):
            return None
        entry = json.loads(body)
        return Measured(**entry["measured"]) if entry["format"] == FORMAT else None

    def store(self, key: str, measured: Measured) -> None:
        # JSON writes the shortest digits that read back as the same float.
        body = json.dumps({"format": FORMAT, "measured": asdict(measured)}).encode()
        write_atomically(self.folder / key, _checksum(body) + b"\n" + body)


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
