"""Rounds over a Flower grid."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from ..common.cases import Array
from ..common.description import Description
from ..common.errors import FedlungError, listed
from ..common.federation import Request
from ..common.progress import console
from ..common.protocol import DESCRIBE, SUM, batches, body_of, content_of, packed_in

POLL_SECONDS = 0.02
PATIENCE_SECONDS = 15  # before a slow site is named


class GridExchange:
    """Reaches every site, and adds up their shares in the order of their names.

    That order is fixed, so the order in which replies arrive cannot change even the rounding.
    """

    def __init__(self, grid: Grid, nodes: int) -> None:
        self._grid = grid
        self.rounds = 0
        self.bytes_sent = self.bytes_received = 0
        self.on_round: Callable[[], None] = lambda: None
        while len(node_ids := sorted(grid.get_node_ids())) < nodes:
            time.sleep(POLL_SECONDS)
        questions = {f"node {node}": Message(RecordDict(), node, DESCRIBE) for node in node_ids}
        found = [
            (Description.checked(site, name), questions[name].metadata.dst_node_id)
            for name, hosted in self._ask(questions)
            for site in hosted
        ]
        found.sort(key=lambda pair: pair[0].name)
        self.sites = [site for site, _ in found]
        self._nodes = {site.name: node for site, node in found}
        if len(self._nodes) < len(found):
            raise FedlungError(f"Two sites share a name: {listed(s.name for s in self.sites)}.")

    def __call__(self, requests: list[Request]) -> list[list[Array]]:
        totals: list[list[Array]] = []
        for count, packed in batches(requests):
            messages = {
                name: Message(content_of(packed, name), node, SUM, group_id=str(self.rounds))
                for name, node in self._nodes.items()
            }
            totals += add_up(self._ask(messages), count)
            self.rounds += 1
            self.bytes_sent += len(packed) * len(messages)
            self.on_round()
        return totals

    def _ask(self, messages: Mapping[str, Message]) -> Iterator[tuple[str, Any]]:
        """Each reply's body, in order and as soon as its turn comes. Failures end the run."""
        names = dict(zip(self._grid.push_messages(messages.values()), messages, strict=True))
        waiting, arrived = set(names), {}
        failures: dict[str, list[str]] = {}
        next_notice = time.monotonic() + PATIENCE_SECONDS
        for message_id, name in names.items():
            while message_id not in arrived:
                replies = list(self._grid.pull_messages(waiting))
                arrived |= {reply.metadata.reply_to_message_id: reply for reply in replies}
                waiting -= arrived.keys()
                if not replies:
                    time.sleep(POLL_SECONDS)
                if waiting and time.monotonic() > next_notice:
                    console.print(f"Waiting for {listed(sorted(map(names.__getitem__, waiting)))}.")
                    next_notice += 4 * PATIENCE_SECONDS
            reply = arrived.pop(message_id)
            if reply.has_error():
                failures.setdefault(reply.error.reason or "no reason given.", []).append(name)
                continue
            try:
                body = body_of(reply.content)
            except (KeyError, ValueError):
                failures.setdefault("the reply is damaged.", []).append(name)
                continue
            self.bytes_received += len(packed_in(reply.content))
            yield name, body
        if failures:
            lines = [f"{listed(who)} failed: {reason}" for reason, who in failures.items()]
            raise FedlungError("\n".join(lines))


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
