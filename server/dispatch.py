"""Getting a message to each site over a Flower grid, and its reply back."""

import time
from collections.abc import Iterator, Mapping, Sequence

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from ..common.description import Description
from ..common.errors import FedlungError, listed
from ..common.packing import unpack
from ..common.progress import console
from ..common.protocol import DESCRIBE, REQUEST, content_of, packed_in

POLL_SECONDS = 0.02
PATIENCE_SECONDS = 15  # before a slow site is named


class Dispatcher:
    def __init__(self, grid: Grid, nodes: int) -> None:
        """Wait for that many nodes, and ask each which sites it hosts."""
        self._grid = grid
        while len(node_ids := sorted(grid.get_node_ids())) < nodes:
            time.sleep(POLL_SECONDS)
        questions = {f"node {node}": Message(RecordDict(), node, DESCRIBE) for node in node_ids}
        found = [
            (Description.checked(site, name), questions[name].metadata.dst_node_id)
            for name, hosted in self._replies(questions)
            for site in unpack(hosted)
        ]
        found.sort(key=lambda pair: pair[0].name)
        self.sites = [site for site, _ in found]
        self._nodes = {site.name: node for site, node in found}
        if len(self._nodes) < len(found):
            raise FedlungError(f"Two sites share a name: {listed(s.name for s in self.sites)}.")

    def ask(self, names: Sequence[str], packed: bytes) -> Iterator[tuple[str, bytes]]:
        """Each site's reply, in the order of `names`. It is an error if any site fails.

        Asking twice is harmless: a site gives the same reply to the same request.
        """
        return self._replies(
            {name: Message(content_of(packed, name), self._nodes[name], REQUEST) for name in names}
        )

    def _replies(self, messages: Mapping[str, Message]) -> Iterator[tuple[str, bytes]]:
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
            else:
                yield name, packed_in(reply.content)
        if failures:
            lines = [f"{listed(who)} failed: {reason}" for reason, who in failures.items()]
            raise FedlungError("\n".join(lines))
