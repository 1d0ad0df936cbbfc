"""Requests about one topic."""

from dataclasses import dataclass
from typing import Any

from harness.processes import wait_until
from harness.wire import batches
from harness.wire.codec import Message
from harness.wire.connection import Connection, error_of
from harness.wire.errors import Error

LATEST, EARLIEST, GREATEST_TIME = -1, -2, -3
TIMEOUT_MS = 60_000
TOPIC_RESOURCE = 2


@dataclass(frozen=True)
class Fetched:
    """One partition's part of the reply to a fetch."""

    error: Error
    end: int
    stable: int
    aborted: list[tuple[int, int]]
    """Each aborted transaction's producer id and first offset."""
    batches: list[batches.Batch]

    @staticmethod
    def of(reply: Message) -> "Fetched":
        [part] = reply.responses[0].partitions
        aborted = [(txn.producer_id, txn.first_offset) for txn in part.aborted_transactions or []]
        found = batches.parse(part.records or b"")
        return Fetched(
            error_of(reply), part.high_watermark, part.last_stable_offset, aborted, found
        )

    @property
    def values(self) -> list[str]:
        return [value for batch in self.batches for value in batch.values()]


@dataclass
class Topic:
    connection: Connection
    name: str

    def try_create(
        self, partitions: int = 1, settings: dict[str, str] | None = None, replicas: int = -1
    ) -> Error:
        topic = {
            "name": self.name,
            "num_partitions": partitions,
            "replication_factor": replicas,
            "configs": [{"name": name, "value": value} for name, value in (settings or {}).items()],
        }
        return error_of(self.connection.call("CreateTopics", topics=[topic], timeout_ms=TIMEOUT_MS))

    def create(self, partitions: int = 1, settings: dict[str, str] | None = None) -> "Topic":
        """Returns once the topic can be used."""
        if error := self.try_create(partitions, settings):
            raise AssertionError(f"could not create {self.name}: {error!r}")
        self.wait_for_leader(partitions - 1)
        return self

    def wait_for_leader(self, partition: int = 0) -> None:
        wait_until(f"a leader for {self.name}", lambda: not self.fetch(partition=partition).error)

    def resource(self) -> dict[str, object]:
        """How requests about settings name it."""
        return {"resource_type": TOPIC_RESOURCE, "resource_name": self.name}

    def settings(self) -> dict[str, str]:
        resources = [self.resource() | {"configuration_keys": None}]
        [result] = self.connection.call("DescribeConfigs", resources=resources).results
        return {setting.name: setting.value for setting in result.configs}

    def wait_for_setting(self, name: str, value: str) -> None:
        wait_until(f"{name} to be {value}", lambda: self.settings()[name] == value)

    def describe(self, *, create: bool = False) -> Message:
        topics = [{"name": self.name}]
        reply = self.connection.call("Metadata", topics=topics, allow_auto_topic_creation=create)
        topic: Message = reply.topics[0]
        return topic

    def produce_request(
        self, batch: bytes, partition: int = 0, transactional_id: str | None = None, acks: int = -1
    ) -> dict[str, Any]:
        data = [{"name": self.name, "partition_data": [{"index": partition, "records": batch}]}]
        return {
            "transactional_id": transactional_id,
            "acks": acks,
            "timeout_ms": TIMEOUT_MS,
            "topic_data": data,
        }

    def produce(
        self, batch: bytes, partition: int = 0, transactional_id: str | None = None, acks: int = -1
    ) -> str:
        """The outcome, as `produced` words it."""
        request = self.produce_request(batch, partition, transactional_id, acks)
        return produced(self.connection.call("Produce", **request))

    def append(self, *values: str, partition: int = 0) -> str:
        """Produces plain records."""
        return self.produce(batches.build(values), partition)

    def fetch_request(
        self,
        offset: int = 0,
        *,
        partition: int = 0,
        committed: bool = False,
        max_bytes: int = 1 << 24,
        wait_ms: int = 0,
    ) -> dict[str, Any]:
        wanted = {"partition": partition, "fetch_offset": offset, "partition_max_bytes": max_bytes}
        return {
            "max_wait_ms": wait_ms,
            "min_bytes": 1,
            "max_bytes": max_bytes,
            "isolation_level": int(committed),
            "topics": [{"topic": self.name, "partitions": [wanted]}],
        }

    def fetch(self, offset: int = 0, **options: Any) -> Fetched:
        return Fetched.of(self.connection.call("Fetch", **self.fetch_request(offset, **options)))

    def stored(self, partition: int = 0) -> list[batches.Batch]:
        """Every batch of a partition, whether it was committed or not."""
        found: list[batches.Batch] = []
        offset = self.offset_at(EARLIEST, partition=partition)
        while more := self.fetch(offset, partition=partition).batches:
            found += more
            offset = more[-1].last_offset + 1
        return found

    def values(self) -> list[str]:
        """The values and verdicts in partition 0, which may take several fetches."""
        return [value for batch in self.stored() for value in batch.values()]

    def offset_at(self, time_ms: int, *, partition: int = 0, committed: bool = False) -> int:
        wanted = [{"partition_index": partition, "timestamp": time_ms}]
        reply = self.connection.call(
            "ListOffsets",
            replica_id=-1,
            isolation_level=int(committed),
            topics=[{"name": self.name, "partitions": wanted}],
        )
        assert not error_of(reply), reply
        offset: int = reply.topics[0].partitions[0].offset
        return offset

    def wait_for_stable(self, offset: int, partition: int = 0) -> None:
        """Apache Kafka writes a transaction's markers only after it has answered."""
        wait_until(
            f"offset {offset} of {self.name} to be stable",
            lambda: self.offset_at(LATEST, partition=partition, committed=True) >= offset,
        )

    def delete_before(self, offset: int) -> Error:
        topics = [{"name": self.name, "partitions": [{"partition_index": 0, "offset": offset}]}]
        return error_of(self.connection.call("DeleteRecords", topics=topics, timeout_ms=TIMEOUT_MS))

    def delete(self) -> Error:
        reply = self.connection.call(
            "DeleteTopics",
            topic_names=[self.name],
            topics=[{"name": self.name}],
            timeout_ms=TIMEOUT_MS,
        )
        return error_of(reply)


def produced(reply: Message) -> str:
    """Either "at OFFSET" or the name of the error."""
    [part] = reply.responses[0].partition_responses
    return Error(part.error_code).name if part.error_code else f"at {part.base_offset}"
