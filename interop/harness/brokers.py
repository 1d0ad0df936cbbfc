"""Semel's broker and Apache Kafka, behind one interface."""

import base64
import random
import socket
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import programs
from harness.processes import Process, Sandbox, wait_until
from harness.wire.connection import Connection
from harness.wire.topic import Topic

HOST = "127.0.0.1"

_ports_given: set[int] = set()


def free_port() -> int:
    """A port that no outgoing connection can take while its server restarts."""
    ephemeral = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    for port in random.SystemRandom().sample(range(ephemeral // 2, ephemeral), 100):
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        if port not in _ports_given:
            _ports_given.add(port)
            return port
    raise RuntimeError("found no free port on loopback")


class Broker(ABC):
    """A broker on loopback. It keeps its port and its data when it is started again."""

    name: str
    process: Process

    def __init__(self, sandbox: Sandbox, port: int | None = None) -> None:
        self.sandbox = sandbox
        self.port = port or free_port()
        self.address = f"{HOST}:{self.port}"
        self.data = sandbox.directory / f"{self.name}-{self.port}"

    @abstractmethod
    def launch(self) -> None:
        """Starts the process and does not wait."""

    @abstractmethod
    def is_ready(self) -> bool: ...

    def start(self) -> None:
        self.launch()
        wait_until(f"{self.name} to serve", self.is_ready, self.process)

    def stop(self) -> None:
        self.process.check_alive()
        self.process.kill()

    def crash_and_restart(self) -> None:
        self.process.check_alive()
        self.process.kill()
        self.start()

    def connect(self) -> Connection:
        return Connection(HOST, self.port)

    def create_topic(self, name: str, partitions: int) -> None:
        with self.connect() as connection:
            Topic(connection, name).create(partitions)


class Semel(Broker):
    name = "semel"

    def __init__(
        self, sandbox: Sandbox, flags: Sequence[str] = (), open_files: int | None = None
    ) -> None:
        super().__init__(sandbox)
        self.flags = list(flags)
        self._limits = ["prlimit", f"--nofile={open_files}"] if open_files else []

    def launch(self) -> None:
        command = [*self._limits, programs.built("semel"), "serve", *self.flags]
        places = [f"--data-dir={self.data}", f"--listen={self.address}"]
        self.process = self.sandbox.start(self.name, [*command, *places])

    def is_ready(self) -> bool:
        return f"listening on {self.address}" in self.process.log.read_text()

    def stop(self) -> None:
        """Checks that it stops cleanly, and that none of its tasks has panicked."""
        self.process.check_alive()
        self.process.terminate()
        self.process.finish()
        for log in self.sandbox.directory.glob(f"*-{self.name}.log"):
            if "panicked" in (text := log.read_text()):
                raise AssertionError(text)


# One node, and none of the waits that only make sense in a large cluster.
SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "5000",
    "group.consumer.assignment.interval.ms": "0",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "100",
    "log.cleaner.dedupe.buffer.size": str(8 << 20),
    "offsets.topic.num.partitions": "1",
    "offsets.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "500",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
}


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class ApacheKafka(Broker):
    """One KRaft node that is both broker and controller, unless the settings say otherwise."""

    name = "kafka"

    def __init__(
        self,
        sandbox: Sandbox,
        settings: Mapping[str, str] | None = None,
        jvm: Sequence[str] = (*programs.SMALL_JVM, "-Xmx512m"),
        *,
        cluster_id: str | None = None,
        port: int | None = None,
    ) -> None:
        super().__init__(sandbox, port)
        self._jvm = jvm
        controller = f"{HOST}:{free_port()}"
        properties = {
            **SINGLE_NODE,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": str(self.data),
            # Or 30 s after the start, retention takes the records to which tests give early times.
            "log.initial.task.delay.ms": "3600000",
            **(settings or {}),
        }
        self._file = self.data.with_suffix(".properties")
        self._file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        cluster = cluster_id or new_cluster_id()
        arguments = ["format", f"--cluster-id={cluster}", f"--config={self._file}"]
        sandbox.start("format", [*programs.java("kafka.tools.StorageTool"), *arguments]).finish()

    def launch(self) -> None:
        command = [*programs.java("kafka.Kafka", self._jvm), str(self._file)]
        self.process = self.sandbox.start(self.name, command)

    def is_ready(self) -> bool:
        try:
            with self.connect() as connection:
                return bool(connection.call("Metadata", topics=[]).brokers)
        except ConnectionError:
            return False
