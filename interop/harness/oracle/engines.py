"""Puts the cases' input in the log, and only then starts the engines."""

import json
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from confluent_kafka import KafkaError, Message, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from harness import programs
from harness.oracle.cases import Case
from harness.oracle.results import Results, parse
from harness.processes import PATIENCE_SECONDS, Sandbox

# Three engines run every case at once, which takes about 100 s on two cores.
RUN_SECONDS = 400


def load(brokers: str, cases: Sequence[Case]) -> None:
    inputs = {f"{it.name}.{side}": records for it in cases for side, records in it.topics().items()}
    topics = [NewTopic(f"{it.name}.{side}", it.partitions) for it in cases for side in it.inputs]
    # Kafka Streams creates no topic that it is told to write to.
    chains = [it for it in cases if it.topology == "chain"]
    topics += [NewTopic(f"{it.name}.streams-minutes", it.partitions) for it in chains]
    admin = AdminClient({"bootstrap.servers": brokers})
    for created in admin.create_topics(topics).values():
        created.result()

    failures = []

    def note(error: KafkaError | None, _: Message) -> None:
        if error:
            failures.append(error)

    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
    for topic, records in inputs.items():
        for it in records:
            value = None if it.value is None else str(it.value)
            producer.produce(
                topic, value, it.key, partition=it.partition, timestamp=it.at_ms, on_delivery=note
            )
    if producer.flush(PATIENCE_SECONDS) or failures:
        raise AssertionError(f"could not write the input: {failures[:3]}")


class StreamsRun:
    """One application with all the cases' topologies."""

    def __init__(self, sandbox: Sandbox, brokers: str, cases: Sequence[Case]) -> None:
        state, plan = sandbox.directory / "streams", _write(sandbox, "streams", cases)
        command = [*programs.java("semel.interop.oracle.Oracle"), brokers, str(state), str(plan)]
        self._process = sandbox.start("streams", command)

    @cached_property
    def results(self) -> dict[str, Results]:
        return parse(self._process.finish(RUN_SECONDS))


class SemelRun:
    """A job for each case. `place` is a test of `examples/tests/oracle`."""

    def __init__(self, sandbox: Sandbox, brokers: str, cases: Sequence[Case], place: str) -> None:
        self._file, log = (sandbox.directory / f"{place}.{it}" for it in ("jsonl", "log"))
        env = {
            "INTEROP_BROKERS": brokers,
            "ORACLE_CASES": str(_write(sandbox, place, cases)),
            "ORACLE_RESULTS": str(self._file),
        }
        command = [os.environ["SEMEL_ORACLE_TESTS"], place, "--exact", "--ignored"]
        self._process = sandbox.start(place, command, output=log, log=log, env=env)

    @cached_property
    def results(self) -> dict[str, Results]:
        self._process.finish(RUN_SECONDS)
        return parse(self._file.read_text().splitlines())


def _write(sandbox: Sandbox, engine: str, cases: Sequence[Case]) -> Path:
    path = sandbox.directory / f"{engine}-cases.json"
    path.write_text(json.dumps([case.as_json() for case in cases]))
    return path
