"""A member of a group of the consumer protocol, with nothing done automatically."""

from dataclasses import dataclass, field
from typing import Self

from harness.processes import wait_until
from harness.wire.codec import Message
from harness.wire.connection import error_of
from harness.wire.errors import Error
from harness.wire.group import Member
from harness.wire.topic import Topic


@dataclass
class Consumer(Member):
    """It reads one topic. Its generation is its epoch."""

    told: list[Message] = field(default_factory=list)

    def beat(self, **fields: object) -> Error:
        own = {"instance_id": self.instance, "member_epoch": self.generation}
        reply = self.connection.call("ConsumerGroupHeartbeat", **self.identity() | own | fields)
        if not reply.error_code:
            self.generation = reply.member_epoch
            self.told = reply.assignment.topic_partitions if reply.assignment else self.told
        return error_of(reply)

    def try_join(self, **fields: object) -> Error:
        self.connection.call("FindCoordinator", key=self.group)
        first = {"member_epoch": 0, "rebalance_timeout_ms": self.rebalance_ms}
        return self.beat(**first | {"topic_partitions": []} | fields)

    def subscribe(self, topic: Topic) -> Self:
        error = self.try_join(subscribed_topic_names=[topic.name], server_assignor="range")
        assert not error, error
        return self

    def partitions(self) -> set[int]:
        return {number for topic in self.told for number in topic.partitions}

    def wait_for(self, partitions: set[int]) -> None:
        """Sends heartbeats that report nothing, until it is told to read just these."""

        def has_them() -> bool:
            assert not (error := self.beat()), error
            return self.partitions() == partitions

        wait_until(f"the partitions {partitions}", has_them)

    def acknowledge(self) -> Error:
        return self.beat(topic_partitions=self.told)

    def describe(self) -> Message:
        reply = self.connection.call("ConsumerGroupDescribe", group_ids=[self.group])
        group: Message = reply.groups[0]
        return group
