"""Rounds: requests go to every site, and totals come back."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..common.batches import batches
from ..common.cases import Array
from ..common.errors import FedlungError
from ..common.federation import Request
from ..common.packing import unpack
from .dispatch import Dispatcher


class GridExchange:
    """Adds up the sites' shares in the order of their names.

    That order is fixed, so the order in which replies arrive cannot change even the rounding.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self.sites = dispatcher.sites
        self.rounds = 0
        self.bytes_sent = self.bytes_received = 0
        self.on_round: Callable[[], None] = lambda: None

    def __call__(self, requests: list[Request]) -> list[list[Array]]:
        totals: list[list[Array]] = []
        for count, packed in batches(requests):
            totals += add_up(self._ask(packed), count)
            self.rounds += 1
            self.on_round()
        return totals

    def _ask(self, packed: bytes) -> Iterator[tuple[str, Any]]:
        for name, reply in self._dispatcher.ask([site.name for site in self.sites], packed):
            self.bytes_sent += len(packed)
            self.bytes_received += len(reply)
            try:
                body = unpack(reply)
            except ValueError:
                raise FedlungError(f"{name} sent a reply of the wrong shape or size.") from None
            yield name, body


def add_up(shares: Iterator[tuple[str, list[list[Array]]]], count: int) -> list[list[Array]]:
    """The totals of `count` requests, from each site's name and shares."""
    totals: list[list[Array]] = []
    first, expected = "the server", None
    for name, share in shares:
        layout = [[(np.shape(array), np.result_type(array)) for array in sums] for sums in share]
        if len(layout) != count or layout != (expected or layout):
            raise FedlungError(f"{name} sent sums of another shape or size than {first} did.")
        if expected is None:
            first, expected = name, layout
            totals = [[np.array(array) for array in sums] for sums in share]
            continue
        for total, sums in zip(totals, share, strict=True):
            for running, array in zip(total, sums, strict=True):
                running += array
    if not all(np.isfinite(array).all() for total in totals for array in total):
        raise FedlungError("A sum is not finite: training diverged. Lower the learning_rate.")
    return totals
