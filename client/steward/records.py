"""A file that is only ever added to, a line of JSON an entry."""

import json
import os
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from ...common.errors import FedlungError

FORMAT = 1
CUT_SHORT = b" <cut short>"


class Records:
    """An entry is on the disk before `add` returns, so one that was cut short never took effect."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> list[dict[str, Any]]:
        *lines, _unfinished = self.path.read_bytes().split(b"\n") if self.path.exists() else [b""]
        entries = []
        for number, line in enumerate(lines, 1):
            if line.endswith(CUT_SHORT):
                continue
            try:
                version = (entry := json.loads(line))["format"]
            except (ValueError, KeyError, TypeError):
                raise FedlungError(
                    f"{self.path}: line {number} is damaged. Restore the file."
                ) from None
            if version != FORMAT:
                raise FedlungError(f"{self.path}: it is in format {version}. Upgrade fedlung.")
            entries.append(entry)
        return entries

    def add(self, **fields: Any) -> None:
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        line = json.dumps({"format": FORMAT, "time": time, **fields}).encode() + b"\n"
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(self.path, "ab+", opener=partial(os.open, mode=0o600)) as file:
                file.seek(max(0, file.tell() - 1))
                whole = file.read() in (b"", b"\n")
                file.write(line if whole else CUT_SHORT + b"\n" + line)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise FedlungError(f"{self.path}: cannot be written: {error.strerror}.") from None
