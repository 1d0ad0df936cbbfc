"""Stands between a broker and its clients, so that a crash can come at the worst moment."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Self

from harness.brokers import HOST, Broker, free_port
from harness.wire import schema


class Relay:
    """Passes frames on. The broker must advertise this address."""

    def __init__(self) -> None:
        self._listener = socket.create_server((HOST, free_port()))
        self.address = f"{HOST}:{self._listener.getsockname()[1]}"
        self._doomed_api: int | None = None
        self._lost = threading.Event()
        self._api_to_delay: int | None = None
        self._delayed: SimpleQueue[bytes] = SimpleQueue()
        self._topic_to_miss: bytes | None = None
        self.has_missed = False
        self._admission = threading.Lock()

    def forward_to(self, port: int) -> None:
        self._port = port
        in_background(lambda: self._accept(port))

    def lose_next_reply(self, api: str) -> threading.Event:
        """That connection then stays silent until the broker ends. The event is set at the loss."""
        self._lost = threading.Event()
        self._doomed_api = schema.api_keys()[api]
        return self._lost

    def delay_next_request(self, api: str) -> None:
        """Its connection breaks, and it reaches the broker only with `deliver_delayed`."""
        self._api_to_delay = schema.api_keys()[api]

    def miss_next_write(self, topic: str) -> None:
        """The broker refuses it as it does when the partition is not ready."""
        self._topic_to_miss, self.has_missed = topic.encode(), False

    def deliver_delayed(self) -> bytes:
        """Gives the broker's reply."""
        frame = self._delayed.get_nowait()
        with socket.create_connection((HOST, self._port)) as broker, broker.makefile("rb") as reply:
            broker.sendall(len(frame).to_bytes(4) + frame)
            return reply.read(int.from_bytes(reply.read(4)))

    def crash_and_restart(self, broker: Broker) -> None:
        """New connections wait meanwhile. If they were closed unanswered, franz-go would take it
        for a missing TLS setting and give up."""
        with self._admission:
            broker.crash_and_restart()

    def _accept(self, port: int) -> None:
        while True:
            client, _ = self._listener.accept()
            try:
                with self._admission:
                    broker = socket.create_connection((HOST, port))
            except ConnectionError:
                client.close()
            else:
                self._join(client, broker)

    def _join(self, client: socket.socket, broker: socket.socket) -> None:
        """Every request must be one that gets a reply."""
        asked: SimpleQueue[int] = SimpleQueue()
        silent = False

        def passed_request(frame: bytes) -> bytes:
            api = int.from_bytes(frame[:2])
            if api == self._api_to_delay:
                self._api_to_delay = None
                self._delayed.put(frame)
                raise ConnectionResetError
            asked.put(api)
            return self._misdirected(frame) if api == schema.api_keys()["Produce"] else frame

        def passed_reply(frame: bytes) -> bytes | None:
            nonlocal silent
            if asked.get() == self._doomed_api:
                self._doomed_api, silent = None, True
                self._lost.set()
            return None if silent else frame

        in_background(lambda: _copy_frames(client, broker, passed_request))
        in_background(lambda: _copy_frames(broker, client, passed_reply))

    def _misdirected(self, frame: bytes) -> bytes:
        topic = self._topic_to_miss
        # The name follows its length, which sets it apart from a transactional id.
        if topic is None or (named := bytes([len(topic) + 1]) + topic) not in frame:
            return frame
        self._topic_to_miss, self.has_missed = None, True
        return frame.replace(named, named.swapcase(), 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)


def _copy_frames(
    source: socket.socket, target: socket.socket, passed: Callable[[bytes], bytes | None]
) -> None:
    with source, source.makefile("rb") as frames:
        try:
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (size := frames.read(4)) and (frame := frames.read(int.from_bytes(size))):
                if (sent := passed(frame)) is not None:
                    target.sendall(size + sent)
        finally:
            target.shutdown(socket.SHUT_RDWR)


def in_background(work: Callable[[], None]) -> None:
    def until_a_socket_closes() -> None:
        with suppress(OSError):
            work()

    threading.Thread(target=until_a_socket_closes, daemon=True).start()
