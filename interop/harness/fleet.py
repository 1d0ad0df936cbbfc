"""Instances of the example jobs under load, and the reader that judges them."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from harness import programs
from harness.cluster import Cluster
from harness.processes import Process, Sandbox, wait_until
from harness.workloads import Record, Workload

SHARDS = 4
FEED_SECONDS = 0.1
QUIET = {"log_level": 0, "reconnect.backoff.max.ms": 500}


class Fleet:
    """Instance N of every job starts, stops and fails with the others of its number."""

    def __init__(self, sandbox: Sandbox, cluster: Cluster, workloads: Sequence[Workload]) -> None:
        self._sandbox, self._cluster, self._workloads = sandbox, cluster, workloads
        self.instances: dict[int, list[Process]] = {}
        self._written_by = {topic: load for load in workloads for topic in load.outputs}
        self._seen: Counter[str] = Counter()
        self._undelivered: list[object] = []
        settings = {"bootstrap.servers": cluster.brokers, **QUIET}
        self._producer = Producer(settings | {"enable.idempotence": True})
        self._reader = Consumer(
            settings
            | {
                "group.id": "judge",
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "auto.offset.reset": "error",
            }
        )
        self._partitions: list[TopicPartition] = []
        self.start(0)
        self._wait("the jobs to start", lambda: self._have_owners(1))
        for topic in self._written_by:
            found = self._reader.list_topics(topic, timeout=60).topics[topic].partitions
            self._partitions += [TopicPartition(topic, it, OFFSET_BEGINNING) for it in found]
        self._reader.assign(self._partitions)

    def start(self, number: int, brokers: str | None = None, *, standby: bool = False) -> None:
        def instance(job: str) -> Process:
            data = self._sandbox.directory / f"{job}-{number}"
            flags = [f"--data-dir={data}", f"--shards={SHARDS}", "--threads=1"]
            flags += ["--standby"] if standby else []
            command = [programs.built(job), f"--brokers={brokers or self._cluster.brokers}", *flags]
            log = data.with_suffix(".log")
            return self._sandbox.start(job, command, log=log, env={"SEMEL_LOG": "info"})

        self.instances[number] = [instance(load.job) for load in self._workloads]

    def kill(self, number: int) -> None:
        for process in self.instances.pop(number):
            process.check_alive()
            process.kill()

    def stop(self, number: int) -> None:
        """Each must end with status 0."""
        processes = self.instances.pop(number)
        for process in processes:
            process.terminate()
        for process in processes:
            process.finish()

    def work_until(self, what: str, condition: Callable[[], object]) -> None:
        """Keeps input coming meanwhile."""

        def feed_and_ask() -> object:
            for load in self._workloads:
                self._send(load, load.more())
            return condition()

        self._wait(what, feed_and_ask)

    def work_until_shared_by(self, count: int) -> None:
        self.work_until(f"{count} instances to have shards", lambda: self._have_owners(count))

    def work_until_warm(self, number: int) -> None:
        logs = [process.log for process in self.instances[number]]
        self.work_until("a warm copy", lambda: all("caught up" in it.read_text() for it in logs))

    def get_busy(self) -> None:
        """Returns while every job is at work, so that a fault meets open transactions."""
        before = self._seen.copy()
        self.work_until(
            "output", lambda: all(self._seen[it.job] > before[it.job] for it in self._workloads)
        )

    def check_exact(self) -> None:
        """Waits for all that the input so far must give. Anything else fails as it is read."""
        for load in self._workloads:
            self._send(load, load.closing())
        try:
            self._wait("all output", lambda: not any(it.missing() for it in self._workloads))
        except AssertionError as failure:
            failure.add_note(f"missing: { {it.job: it.missing() for it in self._workloads} }")
            raise

    def read_to_end(self) -> None:
        """Reads past every transaction, whatever its outcome."""
        settings = {"bootstrap.servers": self._cluster.brokers, "group.id": "judge", **QUIET}
        probe = Consumer(settings | {"isolation.level": "read_uncommitted"})
        ends = [probe.get_watermark_offsets(it, timeout=60)[1] for it in self._partitions]
        probe.close()

        def is_at_end() -> bool:
            places = self._reader.position(self._partitions)
            return all(max(at.offset, 0) >= end for at, end in zip(places, ends, strict=True))

        self._wait("the end of the outputs", is_at_end)

    def close(self) -> None:
        self._producer.purge()
        self._reader.close()

    def _have_owners(self, count: int) -> bool:
        return all(self._cluster.owners(load.job) == count for load in self._workloads)

    def _send(self, load: Workload, records: Iterable[Record]) -> None:
        for partition, value in records:
            self._producer.produce(
                load.input, value.encode(), partition=partition, on_delivery=self._note_delivery
            )

    def _note_delivery(self, error: object, _: object) -> None:
        if error:
            self._undelivered.append(error)

    def _wait(self, what: str, condition: Callable[[], object]) -> None:
        def read_and_ask() -> object:
            self._read()
            return condition()

        started = time.monotonic()
        running = [process for processes in self.instances.values() for process in processes]
        wait_until(what, read_and_ask, *running, interval=FEED_SECONDS)
        print(f"waited {time.monotonic() - started:.1f} s for {what}")

    def _read(self) -> None:
        self._producer.poll(0)
        assert not self._undelivered, self._undelivered
        for record in self._reader.consume(100_000, timeout=0):
            assert not record.error(), record.error()
            topic, key, value = record.topic() or "", record.key() or b"", record.value() or b""
            load = self._written_by[topic]
            load.see(topic, key.decode(errors="replace"), value.decode())
            self._seen[load.job] += 1
