"""The requests of an idempotent or transactional producer, with nothing done automatically."""

from dataclasses import dataclass

from harness.wire import batches
from harness.wire.connection import Connection, error_of
from harness.wire.errors import Error
from harness.wire.group import Member, offsets_of
from harness.wire.topic import Topic


@dataclass
class Producer:
    connection: Connection
    transactional_id: str | None = None
    id: int = -1
    epoch: int = -1

    def try_init(self, timeout_ms: int = 600_000) -> Error:
        """Asks for an id and an epoch, naming those that it has."""
        if self.transactional_id:
            self.connection.call("FindCoordinator", key=self.transactional_id, key_type=1)
        reply = self.connection.call(
            "InitProducerId", **self._identity(), transaction_timeout_ms=timeout_ms
        )
        if not reply.error_code:
            self.id, self.epoch = reply.producer_id, reply.producer_epoch
        return error_of(reply)

    def init(self, timeout_ms: int = 600_000) -> "Producer":
        if error := self.try_init(timeout_ms):
            raise AssertionError(f"could not initialise a producer: {error!r}")
        return self

    def batch(self, sequence: int, *values: str, key: bytes | None = None) -> bytes:
        return batches.build(
            values,
            producer_id=self.id,
            epoch=self.epoch,
            sequence=sequence,
            attributes=batches.TRANSACTIONAL if self.transactional_id else 0,
            key=key,
        )

    def send(self, topic: Topic, sequence: int, *values: str, partition: int = 0) -> str:
        return topic.produce(self.batch(sequence, *values), partition, self.transactional_id)

    def add(self, topic: Topic, *partitions: int) -> Error:
        fields = self._identity() | {"topics": [{"name": topic.name, "partitions": partitions}]}
        older = {f"v3_and_below_{name}": value for name, value in fields.items()}
        return error_of(self.connection.call("AddPartitionsToTxn", **older))

    def write(self, topic: Topic, sequence: int, *values: str, partition: int = 0) -> str:
        """Adds a partition to the transaction, then sends to it."""
        if error := self.add(topic, partition):
            return error.name
        return self.send(topic, sequence, *values, partition=partition)

    def add_group(self, group: str) -> Error:
        self.connection.call("FindCoordinator", key=group)
        return error_of(self.connection.call("AddOffsetsToTxn", **self._identity(), group_id=group))

    def send_offset(self, member: Member, topic: Topic, offset: int, metadata: str = "") -> Error:
        fields = self._identity() | member.identity()
        topics = offsets_of(topic, offset, metadata)
        return error_of(self.connection.call("TxnOffsetCommit", **fields, topics=topics))

    def commit(self) -> Error:
        return self._end(committed=True)

    def abort(self) -> Error:
        return self._end(committed=False)

    def _end(self, *, committed: bool) -> Error:
        """From version 5 on, the reply names the id and the epoch of the next transaction."""
        reply = self.connection.call("EndTxn", **self._identity(), committed=committed)
        if not reply.error_code and "producer_epoch" in reply:
            self.id, self.epoch = reply.producer_id, reply.producer_epoch
        return error_of(reply)

    def _identity(self) -> dict[str, object]:
        return {
            "transactional_id": self.transactional_id,
            "producer_id": self.id,
            "producer_epoch": self.epoch,
        }
