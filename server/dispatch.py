"""Getting a message to each site over a Flower grid, and its reply back."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from ..common.description import Description
from ..common.errors import FedlungError, listed
from ..common.packing import unpack
from ..common.progress import console
from ..common.protocol import DESCRIBE, REQUEST, contents_for, packed_in, printable
from .totals import misshapen

POLL_SECONDS = 0.02
PATIENCE_SECONDS = 15  # before a slow site is named


class Overdue(FedlungError):
    def __init__(self, names: Iterable[str], seconds: float) -> None:
        super().__init__(f"Stopped: no answer from {listed(sorted(names), 20)} in {seconds:g} s.")


class Dispatcher:
    def __init__(
        self,
        grid: Grid,
        nodes: int,
        deadline: float = math.inf,
        names: Mapping[int, str] | None = None,
    ) -> None:
        """Wait for that many nodes, and ask each which sites it hosts.

        Where `names` says who the nodes are, each must host that one site.
        """
        self._grid, self._deadline = grid, deadline
        while len(node_ids := sorted(names or grid.get_node_ids())) < nodes:
            time.sleep(POLL_SECONDS)
        asked = {names[node] if names else f"node {node}": node for node in node_ids}
        questions = {name: Message(RecordDict(), node, DESCRIBE) for name, node in asked.items()}
        found = []
        for name, reply in self._replies(questions):
            hosted = _descriptions(name, reply)
            if names and [site.name for site in hosted] != [name]:
                claim = printable(listed(site.name for site in hosted))
                raise FedlungError(f"The node with {name}'s key says that it is '{claim}'.")
            found += [(site, asked[name]) for site in hosted]
        found.sort(key=lambda pair: pair[0].name)
        self.sites = [site for site, _ in found]
        self._nodes = {site.name: node for site, node in found}
        if len(self._nodes) < len(found):
            raise FedlungError(f"Two sites share a name: {listed(s.name for s in self.sites)}.")

    def ask(self, names: Sequence[str], packed: bytes) -> Iterator[tuple[str, bytes]]:
        """Each site's reply, in the order of `names`. It is an error if any site fails.

        Asking twice is harmless: a site gives the same reply to the same request.
        """
        contents = contents_for(packed, names).items()
        return self._replies({n: Message(each, self._nodes[n], REQUEST) for n, each in contents})

    def _replies(self, messages: Mapping[str, Message]) -> Iterator[tuple[str, bytes]]:
        names = dict(zip(self._grid.push_messages(messages.values()), messages, strict=True))
        waiting, arrived = set(names), {}
        failures: dict[str, list[str]] = {}
        start, next_notice = time.monotonic(), PATIENCE_SECONDS
        for message_id, name in names.items():
            while message_id not in arrived:
                replies = list(self._grid.pull_messages(waiting))
                arrived |= {reply.metadata.reply_to_message_id: reply for reply in replies}
                waiting -= arrived.keys()
                if replies:
                    continue
                late, waited = sorted(names[each] for each in waiting), time.monotonic() - start
                if waited > self._deadline:
                    raise Overdue(late, self._deadline)
                if waited > next_notice:
                    self._name_the_late(late, messages)
                    next_notice += 4 * PATIENCE_SECONDS
                time.sleep(POLL_SECONDS)
            reply = arrived.pop(message_id)
            if reply.has_error():
                reason = printable(reply.error.reason or "no reason given.")
                failures.setdefault(reason, []).append(name)
            else:
                yield name, packed_in(reply.content)
        if failures:
            lines = [f"{listed(who)} failed: {reason}" for reason, who in failures.items()]
            raise FedlungError("\n".join(lines))

    def _name_the_late(self, late: list[str], messages: Mapping[str, Message]) -> None:
        online = set(self._grid.get_node_ids())
        states = [
            name if messages[name].metadata.dst_node_id in online else f"{name} (not connected)"
            for name in late
        ]
        console.print(f"Waiting for {listed(states)}.")


def _descriptions(name: str, reply: bytes) -> list[Description]:
    try:
        return [Description.checked(site, name) for site in unpack(reply)]
    except (ValueError, TypeError):
        raise misshapen(name) from None
