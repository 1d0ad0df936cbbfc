"""One connection to a broker."""

import socket
import struct
from collections import deque
from collections.abc import Iterator
from typing import Any, Self

from harness.processes import PATIENCE_SECONDS, wait_until
from harness.wire import codec, schema
from harness.wire.codec import Message
from harness.wire.errors import Error

# The version of each request unless a test names another. Both brokers serve these.
VERSIONS = {
    "AddOffsetsToTxn": 3,
    "AddPartitionsToTxn": 3,
    "AlterConfigs": 2,
    "AlterPartitionReassignments": 1,
    "ApiVersions": 3,
    "ConsumerGroupDescribe": 1,
    "ConsumerGroupHeartbeat": 1,
    "CreateAcls": 3,
    "CreatePartitions": 3,
    "CreateTopics": 5,
    "DeleteAcls": 3,
    "DeleteGroups": 2,
    "DeleteRecords": 2,
    "DeleteTopics": 5,
    "DescribeAcls": 3,
    "DescribeClientQuotas": 1,
    "DescribeCluster": 2,
    "DescribeConfigs": 4,
    "DescribeGroups": 5,
    "DescribeLogDirs": 4,
    "DescribeProducers": 0,
    "DescribeTransactions": 0,
    "ElectLeaders": 2,
    "EndTxn": 3,
    "Fetch": 12,
    "FindCoordinator": 3,
    "Heartbeat": 4,
    "IncrementalAlterConfigs": 1,
    "InitProducerId": 4,
    "JoinGroup": 7,
    "LeaveGroup": 4,
    "ListGroups": 4,
    "ListOffsets": 7,
    "ListPartitionReassignments": 0,
    "ListTransactions": 0,
    "Metadata": 12,
    "OffsetCommit": 8,
    "OffsetDelete": 0,
    "OffsetFetch": 7,
    "Produce": 9,
    "SyncGroup": 5,
    "TxnOffsetCommit": 3,
    "WriteTxnMarkers": 1,
}

NOT_YET = {
    Error.COORDINATOR_LOAD_IN_PROGRESS,
    Error.COORDINATOR_NOT_AVAILABLE,
    Error.NOT_COORDINATOR,
    Error.NOT_LEADER_OR_FOLLOWER,
    Error.CONCURRENT_TRANSACTIONS,
}


class Connection:
    """Sends requests, and checks that each reply is well formed and in its turn."""

    def __init__(self, host: str, port: int) -> None:
        self.versions = dict(VERSIONS)
        self.patient = True
        """Whether `call` asks again after "not yet"."""
        self.used: set[str] = set()
        self._address = (host, port)
        self._open()

    def reconnect(self) -> None:
        self.close()
        self._open()

    def log_in(self, user: str, password: str) -> Self:
        self.call("SaslHandshake", 1, mechanism="PLAIN")
        reply = self.call("SaslAuthenticate", 2, auth_bytes=f"\0{user}\0{password}".encode())
        assert not reply.error_code, reply
        return self

    def close(self) -> None:
        self._replies.close()
        self._socket.close()

    def _open(self) -> None:
        self._socket = socket.create_connection(self._address, timeout=PATIENCE_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self._socket.makefile("rb")
        self._sent = 0
        self._awaited: deque[tuple[int, str, int]] = deque()

    def call(self, api: str, version: int | None = None, /, **fields: Any) -> Message:
        """Sends a request, again while the answer only means "not yet", and gives the reply."""

        def attempt() -> Message | None:
            self.send(api, version, **fields)
            reply = self.receive()
            return None if self.patient and NOT_YET.intersection(error_codes(reply)) else reply

        return wait_until(f"a final answer to {api}", attempt, interval=0.005)

    def send(self, api: str, version: int | None = None, /, **fields: Any) -> None:
        version = self.versions[api] if version is None else version
        layout = schema.layout(f"{api}Request", version)
        self._sent += 1
        self.used.add(api)
        header = struct.pack(">hhih3s", schema.api_keys()[api], version, self._sent, 3, b"raw")
        frame = header + (b"\0" if layout.flexible else b"") + codec.encode(layout, fields)
        self._socket.sendall(struct.pack(">i", len(frame)) + frame)
        if fields.get("acks") != 0:
            self._awaited.append((self._sent, api, version))

    def receive(self, version: int | None = None) -> Message:
        """The reply to the oldest unanswered request, by default in that request's version."""
        number, api, asked = self._awaited.popleft()
        layout = schema.layout(f"{api}Response", asked if version is None else version)
        reader = codec.Reader(self._read(int.from_bytes(self._read(4))))
        if (answered := reader.unpack("i")[0]) != number:
            raise ValueError(f"got the reply to request {answered} in place of {number}")
        if layout.flexible and api != "ApiVersions" and reader.varint():
            raise ValueError(f"the header of a reply to {api} has tagged fields")
        reply: Message = codec.decode(layout, reader)
        if reader.remaining:
            raise ValueError(f"{reader.remaining} bytes follow the reply to {api} {asked}")
        return reply

    def _read(self, count: int) -> bytes:
        if len(data := self._replies.read(count)) < count:
            raise ConnectionError("the broker closed the connection")
        return data

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def error_codes(part: object) -> Iterator[int]:
    """Every error code anywhere in a reply."""
    if isinstance(part, list):
        for item in part:
            yield from error_codes(item)
    elif isinstance(part, dict):
        for name, value in part.items():
            yield from [value] if name.endswith("error_code") else error_codes(value)


def error_of(reply: Message) -> Error:
    """The first error in a reply."""
    return Error(next(filter(None, error_codes(reply)), 0))
