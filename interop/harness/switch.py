"""One address in front of whichever server is to answer, as a load balancer is."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from harness.brokers import HOST, free_port
from harness.relay import in_background


class Switch:
    """With a delay it holds each answer back for that long, as a distant server would."""

    def __init__(self, target: int, delay_seconds: float = 0) -> None:
        self.port, self._target, self._delay_seconds = free_port(), target, delay_seconds
        self._listener = socket.create_server((HOST, self.port))
        self._open: set[socket.socket] = set()
        in_background(self._accept)

    def turn_to(self, target: int) -> None:
        """Breaks the connections to the server before."""
        self._target = target
        for connection in self._open.copy():
            _cut(connection)

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            try:
                self._join(client, socket.create_connection((HOST, self._target)))
            except ConnectionError:
                client.close()

    def _join(self, client: socket.socket, server: socket.socket) -> None:
        asked = threading.Event()

        def delay() -> None:
            if asked.is_set():
                asked.clear()
                time.sleep(self._delay_seconds)

        in_background(lambda: self._copy(client, server, asked.set))
        in_background(lambda: self._copy(server, client, delay))

    def _copy(self, source: socket.socket, to: socket.socket, before: Callable[[], None]) -> None:
        self._open.add(source)
        with source:
            try:
                to.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while data := source.recv(1 << 20):
                    before()
                    to.sendall(data)
            finally:
                self._open.discard(source)
                _cut(to)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._listener:
            _cut(self._listener)


def _cut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
