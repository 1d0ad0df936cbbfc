"""Three nodes of Apache Kafka that keep three replicas of everything."""

import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from harness import programs
from harness.brokers import HOST, SINGLE_NODE, free_port, new_cluster_id
from harness.processes import Process, Sandbox, wait_until
from harness.relay import Relay
from harness.wire.codec import Message
from harness.wire.connection import Connection, error_of

NODES = 3
GROUP, TRANSACTION = 0, 1
USER, PASSWORD = "job", "job-secret"
"""Who may log in at `Cluster.guarded`, and has no rights but those that a test grants."""

SETTINGS = SINGLE_NODE | {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "auto.create.topics.enable": "false",
    "default.replication.factor": "3",
    "inter.broker.listener.name": "OPEN",
    "listener.name.guarded.plain.sasl.jaas.config": (
        "org.apache.kafka.common.security.plain.PlainLoginModule required "
        f'user_{USER}="{PASSWORD}";'
    ),
    "listener.security.protocol.map": (
        "CONTROLLER:PLAINTEXT,OPEN:PLAINTEXT,RELAYED:PLAINTEXT,GUARDED:SASL_PLAINTEXT"
    ),
    "log.cleaner.backoff.ms": "500",
    "log.index.size.max.bytes": str(1 << 20),
    "min.insync.replicas": "2",
    "num.io.threads": "2",
    "num.network.threads": "1",
    "offsets.topic.replication.factor": "3",
    "sasl.enabled.mechanisms": "PLAIN",
    "super.users": "User:ANONYMOUS",
    "transaction.state.log.min.isr": "2",
    "transaction.state.log.replication.factor": "3",
}


class Node:
    """A broker and controller. It keeps its ports and its data when it is started again."""

    process: Process

    def __init__(self, sandbox: Sandbox, number: int, relay: Relay) -> None:
        self.number, self.relay, self._sandbox = number, relay, sandbox
        self.ports = {name: free_port() for name in ("CONTROLLER", "OPEN", "RELAYED", "GUARDED")}
        self._file = sandbox.directory / f"kafka-{number}.properties"
        relay.forward_to(self.ports["RELAYED"])

    def address(self, listener: str) -> str:
        return f"{HOST}:{self.ports[listener]}"

    def format(self, cluster_id: str, voters: str) -> Process:
        bound = {name: self.address(name) for name in self.ports}
        properties = SETTINGS | {
            "node.id": str(self.number),
            "listeners": _listeners(bound),
            "advertised.listeners": _listeners(bound | {"RELAYED": self.relay.address}),
            "controller.quorum.voters": voters,
            "log.dirs": str(self._file.with_suffix("")),
        }
        self._file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        arguments = ["format", f"--cluster-id={cluster_id}", f"--config={self._file}"]
        tool = programs.java("kafka.tools.StorageTool")
        return self._sandbox.start("format", [*tool, *arguments])

    def launch(self) -> None:
        jvm = programs.java("kafka.Kafka", (*programs.SMALL_JVM, "-Xmx384m"))
        self.process = self._sandbox.start(f"kafka-{self.number}", [*jvm, str(self._file)])

    def ask(self, api: str, **fields: Any) -> Message | None:
        """None if it is down."""
        try:
            with Connection(HOST, self.ports["OPEN"]) as connection:
                connection.patient = False
                return connection.call(api, **fields)
        except ConnectionError:
            return None


def _listeners(addresses: Mapping[str, str]) -> str:
    return ",".join(f"{name}://{address}" for name, address in addresses.items())


class Cluster:
    """One node coordinates every transaction, and one every group."""

    def __init__(self, sandbox: Sandbox, closing: ExitStack) -> None:
        relays = [closing.enter_context(Relay()) for _ in range(NODES)]
        self.nodes = [Node(sandbox, number, relay) for number, relay in enumerate(relays)]
        self.brokers = ",".join(node.address("OPEN") for node in self.nodes)
        self.guarded = ",".join(node.address("GUARDED") for node in self.nodes)
        self.relayed = ",".join(relay.address for relay in relays)

        cluster_id = new_cluster_id()
        voters = ",".join(f"{node.number}@{node.address('CONTROLLER')}" for node in self.nodes)
        for formatting in [node.format(cluster_id, voters) for node in self.nodes]:
            formatting.finish()
        for node in self.nodes:
            node.launch()
        processes = [node.process for node in self.nodes]
        wait_until("the cluster to form", self.is_whole, *processes, interval=0.25)
        for kind in (GROUP, TRANSACTION):
            self.coordinator(kind)

    def connect(self) -> Connection:
        return Connection(HOST, self.nodes[0].ports["OPEN"])

    def is_whole(self) -> bool:
        """Whether every node sees every node, and every replica in step."""
        return all(
            (view := node.ask("Metadata", topics=None))
            and len(view.brokers) == NODES
            and all(len(part.isr_nodes) == NODES for part in _partitions(view))
            for node in self.nodes
        )

    def leaderships(self) -> Counter[int]:
        """How many partitions each node leads."""
        view = wait_until("metadata", lambda: self._ask_any("Metadata", topics=None))
        return Counter(part.leader_id for part in _partitions(view))

    def coordinator(self, kind: int) -> Node:
        return wait_until("a coordinator", lambda: self._coordinator(kind), interval=0.1)

    def owners(self, group: str) -> int | None:
        """How many members a group has, if it is stable and each has a partition."""
        found = self._group(group)
        if not found or found.group_state != "Stable":
            return None
        members = found.members
        return len(members) if all(_has_share(it.member_assignment) for it in members) else None

    def is_empty(self, group: str) -> bool:
        found = self._group(group)
        return found is not None and found.group_state == "Empty"

    def _group(self, name: str) -> Message | None:
        node = self._coordinator(GROUP)
        reply = node.ask("DescribeGroups", groups=[name]) if node else None
        return reply.groups[0] if reply else None

    def _coordinator(self, kind: int) -> Node | None:
        reply = self._ask_any("FindCoordinator", key="any", key_type=kind)
        return self.nodes[reply.node_id] if reply and not error_of(reply) else None

    def _ask_any(self, api: str, **fields: Any) -> Message | None:
        return next(filter(None, (node.ask(api, **fields) for node in self.nodes)), None)


def _partitions(metadata: Message) -> Sequence[Message]:
    return [part for topic in metadata.topics for part in topic.partitions]


def _has_share(assignment: bytes) -> bool:
    """An assignment has a version, then a list of topics, each a name and a list of partitions."""
    if len(assignment) < 8:
        return False
    topics, name_length = struct.unpack_from(">ih", assignment, 2)
    return bool(topics and struct.unpack_from(">i", assignment, 8 + name_length)[0])
