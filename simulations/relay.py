"""A stretch of network on loopback, which can be slow or be cut."""

import math
import socket
import time
from contextlib import suppress
from queue import Queue
from threading import Thread
from typing import Self

from ..common.deployment.address import Address
from .parties import LOOPBACK

CHUNK_BYTES = 2**16
CHUNKS_IN_FLIGHT = 256


class Relay:
    """Each connection gets the whole rate, in each direction."""

    def __init__(
        self, target: str, round_trip_seconds: float = 0, bits_per_second: float = math.inf
    ) -> None:
        self._target = Address.parse(target)
        self._delay, self._rate = round_trip_seconds / 2, bits_per_second / 8
        self._door = socket.create_server((LOOPBACK, 0))
        self._ends: list[socket.socket] = []
        self.address = f"{LOOPBACK}:{self._door.getsockname()[1]}"

    def __enter__(self) -> Self:
        Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        _shut(self._door)
        self._door.close()
        self.cut()

    def cut(self) -> None:
        """Drop every open connection, with whatever is on its way."""
        while self._ends:
            _shut(self._ends.pop())

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                Thread(target=self._join, args=[self._door.accept()[0]], daemon=True).start()

    def _join(self, near: socket.socket) -> None:
        with near, suppress(OSError), socket.create_connection(self._target) as far:
            self._ends += near, far
            back = Thread(target=self._carry, args=[far, near], daemon=True)
            back.start()
            self._carry(near, far)
            back.join()

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        wire: Queue[tuple[float, bytes] | None] = Queue(CHUNKS_IN_FLIGHT)

        def deliver() -> None:
            while item := wire.get():
                time.sleep(max(0, item[0] - time.monotonic()))
                with suppress(OSError):
                    sink.sendall(item[1])
            _shut(sink)

        (delivery := Thread(target=deliver, daemon=True)).start()
        sent = 0.0
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(CHUNK_BYTES):
                sent = max(sent, time.monotonic()) + len(chunk) / self._rate
                wire.put((sent + self._delay, chunk))
        wire.put(None)
        delivery.join()


def _shut(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
