"""A Flower grid whose nodes are calls in this process."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import Executor, Future
from itertools import count

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid
from flwr.supercore.run import Run

from ..common.flower_internals import identify, pose_as_server


class LocalGrid(Grid):
    """Works only a few messages ahead of the server, so that few replies are in memory at once."""

    def __init__(self, app: ClientApp, nodes: int, pool: Executor, ahead: int) -> None:
        self._app, self._pool, self._ahead = app, pool, ahead
        self._run = Run.create_empty(run_id=1)
        pose_as_server(self._run.run_id)
        self._contexts = {
            node: self.context(node, {"partition-id": at, "num-partitions": nodes})
            for at, node in enumerate(range(2, nodes + 2))  # Flower's server is node 1
        }
        self._queue: deque[Message] = deque()
        self._started: deque[Future[Message]] = deque()
        self._numbers = count()

    def context(self, node: int = 1, config: dict[str, int] | None = None) -> Context:
        return Context(self._run.run_id, node, dict(config or {}), RecordDict(), {})

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        pushed = {str(next(self._numbers)): message for message in messages}
        for message_id, message in pushed.items():
            identify(message, message_id)
        self._queue.extend(pushed.values())
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        """The reply to the oldest message, which the server is always waiting for."""
        while self._queue and len(self._started) < self._ahead:
            message = self._queue.popleft()
            context = self._contexts[message.metadata.dst_node_id]
            self._started.append(self._pool.submit(self._app, message, context))
        return [self._started.popleft().result()]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return [
            reply for each in self.push_messages(messages) for reply in self.pull_messages([each])
        ]
