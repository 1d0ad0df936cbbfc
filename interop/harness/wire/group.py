"""The requests of a group's member, with nothing done automatically."""

from collections.abc import Mapping
from dataclasses import dataclass

from harness.processes import wait_until
from harness.wire.codec import Message
from harness.wire.connection import Connection, error_of
from harness.wire.errors import Error
from harness.wire.topic import Topic


@dataclass
class Member:
    """Until it joins, it stands for a consumer that assigns partitions to itself."""

    connection: Connection
    group: str
    instance: str | None = None
    id: str = ""
    generation: int = -1
    session_ms: int = 600_000
    rebalance_ms: int = 600_000
    protocols: tuple[str, ...] = ("first",)

    def identity(self) -> dict[str, object]:
        return {
            "group_id": self.group,
            "group_instance_id": self.instance,
            "member_id": self.id,
            "generation_id": self.generation,
            "generation_id_or_member_epoch": self.generation,
        }

    def find_coordinator(self) -> "Member":
        """Returns once the group's coordinator answers."""
        self.connection.call("FindCoordinator", key=self.group)
        wanted = {"group_id": self.group, "topics": []}
        self.connection.call("OffsetFetch", **wanted, groups=[wanted])
        return self

    def ask_to_join(self) -> None:
        self.connection.send(
            "JoinGroup",
            **self.identity(),
            session_timeout_ms=self.session_ms,
            rebalance_timeout_ms=self.rebalance_ms,
            protocol_type="raw",
            protocols=[{"name": name, "metadata": name.encode()} for name in self.protocols],
        )

    def joined(self) -> Message:
        """Waits for the answer to `ask_to_join`."""
        reply = self.connection.receive()
        if reply.error_code in (Error.NONE, Error.MEMBER_ID_REQUIRED):
            self.id, self.generation = reply.member_id, reply.generation_id
        return reply

    def join(self) -> Message:
        self.ask_to_join()
        return self.joined()

    def sync(self, assignments: Mapping[str, bytes] | None = None) -> Message:
        shares = [{"member_id": id, "assignment": part} for id, part in (assignments or {}).items()]
        return self.connection.call(
            "SyncGroup",
            **self.identity(),
            protocol_type="raw",
            protocol_name=self.protocols[0],
            assignments=shares,
        )

    def lead_alone(self) -> "Member":
        """Becomes the only member of a stable group."""
        if (reply := self.find_coordinator().join()).error_code == Error.MEMBER_ID_REQUIRED:
            reply = self.join()
        assert reply.leader == self.id, reply
        assert self.sync({self.id: b"all"}).assignment == b"all"
        return self

    def heartbeat(self) -> Error:
        return error_of(self.connection.call("Heartbeat", **self.identity()))

    def wait_for_rebalance(self) -> None:
        wait_until("a rebalance", lambda: self.heartbeat() == Error.REBALANCE_IN_PROGRESS)

    def leave(self) -> Error:
        fields = self.identity()
        return error_of(self.connection.call("LeaveGroup", **fields, members=[fields]))

    def commit(self, topic: Topic, offset: int, metadata: str = "") -> Error:
        topics = offsets_of(topic, offset, metadata)
        return error_of(self.connection.call("OffsetCommit", **self.identity(), topics=topics))

    def position(self, topic: Topic, *, stable: bool = False) -> tuple[int, str] | Error:
        """The committed offset of partition 0, and its metadata."""
        topics = [{"name": topic.name, "partition_indexes": [0]}]
        wanted = {"group_id": self.group, "topics": topics}
        reply = self.connection.call(
            "OffsetFetch", **wanted, groups=[wanted], require_stable=stable
        )
        if error := error_of(reply):
            return error
        [part] = reply.get("groups", [reply])[0].topics[0].partitions
        return part.committed_offset, part.metadata

    def stable_position(self, topic: Topic) -> tuple[int, str] | Error:
        """The position, once no transaction has offsets pending."""
        wait_until(
            "stable offsets",
            lambda: self.position(topic, stable=True) != Error.UNSTABLE_OFFSET_COMMIT,
        )
        return self.position(topic, stable=True)

    def describe(self) -> Message:
        group: Message = self.connection.call("DescribeGroups", groups=[self.group]).groups[0]
        return group


def offsets_of(topic: Topic, offset: int, metadata: str) -> list[dict[str, object]]:
    part = {"partition_index": 0, "committed_offset": offset, "committed_metadata": metadata}
    return [{"name": topic.name, "partitions": [part]}]
