"""What is done to a site's shares before they leave: clipping, noise and masks."""

import os
from hashlib import sha256
from typing import Any

from ..common.batches import RunHeader
from ..common.cases import Array
from ..common.privacy.fixed_point import encode
from ..common.privacy.masking import Masker
from ..common.privacy.noise import Release, noised
from ..common.steps import Noised
from ..common.study import Study


class Seal:
    """`secret` is the site's masking key. Noise comes from the operating system."""

    def __init__(self, name: str, study: Study, secret: bytes) -> None:
        self._name, self._study = name, study
        self._masker = Masker(name, secret, study.colluding)
        self.public_key = self._masker.public_key

    def sealed(self, shares: list[tuple], batch: dict[str, Any], nonce: bytes) -> list[Any]:
        """`nonce` is the request's hash, so masks cancel only if all were asked the same."""
        run, role = RunHeader(**batch["run"]), self._study.role_of(self._name)
        peers = {name: key for name, key in run.keys.items() if self._study.role_of(name) == role}
        arrays: list[Array] = []
        compact: list[bool] = []
        for position, (share, (*_, release)) in enumerate(
            zip(shares, batch["requests"], strict=True)
        ):
            if isinstance(share, Noised):
                deviation = Release(*release).deviation(len(peers), self._study.colluding)
                key = self._noise_key(batch["round"], position)
                share = Noised(noised(share.total, deviation, key))
            arrays += share
            compact += [getattr(share, "compact", False)] * len(share)
        slots, words = encode(arrays, compact, len(peers))
        return [list(map(len, shares)), slots, *self._masker.masked(words, peers, nonce)]

    def _noise_key(self, round: int, position: int) -> bytes:
        return os.urandom(32)


class SimulatedSeal(Seal):
    """Keys and noise follow from the study's seed, so that a simulation can be repeated."""

    def __init__(self, name: str, study: Study) -> None:
        super().__init__(name, study, sha256(f"{study.seed} {name}".encode()).digest())

    def _noise_key(self, round: int, position: int) -> bytes:
        return sha256(f"{self._study.seed} {round} {position} {self._name}".encode()).digest()
