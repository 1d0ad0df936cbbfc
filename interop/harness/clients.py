"""The Kafka clients under test. Each does the jobs that README.md describes."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from harness import programs
from harness.credentials import Credentials
from harness.processes import Process, Sandbox

WORKERS = {
    "java": programs.java("semel.interop.Worker"),
    "confluent-kafka": [sys.executable, str(programs.ROOT / "clients/python/worker.py")],
    "franz-go": [str(programs.CACHE / "franz-go-worker")],
}

# Between them they cover every mechanism that the broker offers.
MECHANISMS = {
    "java": "SCRAM-SHA-512",
    "confluent-kafka": "SCRAM-SHA-512",
    "franz-go": "SCRAM-SHA-256",
    "kcat": "PLAIN",
}


class Client:
    """Starts one library's worker program against one broker."""

    def __init__(
        self, name: str, sandbox: Sandbox, brokers: str, credentials: Credentials | None = None
    ) -> None:
        self.name, self._sandbox, self._brokers = name, sandbox, brokers
        self._env = credentials.client_environment(MECHANISMS[name]) if credentials else {}

    def producer(self, topic: str, codec: str = "none") -> Process:
        return self._start("produce", topic, codec)

    def reader(self, topic: str) -> Process:
        return self._start("read", topic)

    def member(self, topic: str, name: str, protocol: str, events: Path) -> Process:
        return self._start("member", topic, name, protocol, output=events)

    def transformer(
        self, topic: str, name: str, output: str, protocol: str, events: Path
    ) -> Process:
        return self._start("transform", topic, name, output, protocol, output=events)

    def with_static_members(self, instance: str, pattern: str) -> Self:
        """Makes each member that it starts the same static one, which subscribes by a pattern."""
        self._env |= {"INTEROP_INSTANCE": instance, "INTEROP_PATTERN": pattern}
        return self

    def produce(self, topic: str, lines: str, codec: str = "none") -> None:
        """Returns once every line is acknowledged."""
        producer = self.producer(topic, codec)
        producer.send(lines)
        producer.finish()

    def leave(self, member: Process) -> None:
        member.finish()

    def events(self, member: Process) -> list[str]:
        """What all the members that share this one's file have printed, in order."""
        return member.lines()

    def _start(self, job: str, *arguments: str, output: Path | None = None) -> Process:
        command = [*WORKERS[self.name], job, self._brokers, *arguments]
        return self._sandbox.start(f"{self.name}-{job}", command, output=output, env=self._env)


class Kcat(Client):
    """kcat does all but the consume-transform-produce loop."""

    _PRINT = ("-f", r"record %k %s\n", "-Xfetch.wait.max.ms=20")
    _REBALANCE = re.compile(r"rebalanced.*\(memberid (\w+)-")

    def producer(self, topic: str, codec: str = "none") -> Process:
        # Without -E it gives up as soon as the broker is down.
        return self._kcat("-PE", "-t", topic, "-K", " ", "-z", codec, "-Xenable.idempotence=true")

    def reader(self, topic: str, isolation: str = "read_committed") -> Process:
        return self._kcat("-C", "-t", topic, "-e", f"-Xisolation.level={isolation}", *self._PRINT)

    def member(self, topic: str, name: str, protocol: str, events: Path) -> Process:
        assignor = {"eager": "range", "cooperative": "cooperative-sticky"}[protocol]
        return self._kcat(
            *("-G", topic, *self._PRINT, f"-Xclient.id={name}", "-Xauto.offset.reset=earliest"),
            *(f"-Xpartition.assignment.strategy={assignor}", "-Xheartbeat.interval.ms=200", topic),
            events=events,
        )

    def leave(self, member: Process) -> None:
        member.terminate()
        member.finish()

    def events(self, member: Process) -> list[str]:
        return list(self._translate(member.lines()))

    def _translate(self, lines: Iterable[str]) -> Iterable[str]:
        for line in lines:
            if rebalance := self._REBALANCE.search(line):
                change = "revoked" if "revoke" in line else "assigned"
                yield " ".join([change, rebalance[1], *re.findall(r"\[(\d+)\]", line)])
            elif line.startswith("record "):
                yield line

    def _kcat(self, *arguments: str, events: Path | None = None) -> Process:
        command = ["kcat", "-b", self._brokers]
        if self._env:
            command += [
                "-Xsecurity.protocol=SASL_SSL",
                f"-Xssl.ca.location={self._env['INTEROP_CA_FILE']}",
                f"-Xsasl.mechanism={self._env['INTEROP_MECHANISM']}",
                f"-Xsasl.username={self._env['INTEROP_USER']}",
                f"-Xsasl.password={self._env['INTEROP_PASSWORD']}",
            ]
        if events:
            # kcat prints a line in pieces, which must not mix with another member's.
            command = ["stdbuf", "-oL", "-eL", *command]
        return self._sandbox.start("kcat", [*command, *arguments], output=events, log=events)


def client_named(
    name: str, sandbox: Sandbox, brokers: str, credentials: Credentials | None = None
) -> Client:
    return (Kcat if name == "kcat" else Client)(name, sandbox, brokers, credentials)
