"""The measurements, each of which treats both brokers alike."""

import itertools
import re
import time
from pathlib import Path

from harness import programs
from harness.brokers import Broker
from harness.processes import Sandbox, wait_until
from harness.wire.topic import Topic

PARTITIONS = 2
SETTLE_SECONDS = 2


def first_produce_ms(broker: Broker) -> float:
    """Launches the broker on an empty directory, creates a topic and has one record stored."""
    start = time.perf_counter()
    broker.launch()

    def produce() -> bool:
        try:
            with broker.connect() as connection:
                if not connection.call("Metadata", topics=[]).brokers:
                    return False
                return Topic(connection, "first").create().append("record") == "at 0"
        except ConnectionError:
            return False

    wait_until("a first produce", produce, broker.process, interval=0.001)
    return (time.perf_counter() - start) * 1000


def idle_memory_mib(broker: Broker) -> float:
    time.sleep(SETTLE_SECONDS)
    status = Path(f"/proc/{broker.process.pid}/status").read_text()
    [resident_kib] = re.findall(r"VmRSS:\s+(\d+) kB", status)
    return int(resident_kib) / 1024


class JavaClient:
    """One JVM with the full JIT, which loads either broker."""

    def __init__(self, sandbox: Sandbox) -> None:
        command = programs.java("semel.interop.Bench", ("-Xms512m", "-Xmx512m", "-XX:+UseSerialGC"))
        self._jvm = sandbox.start("client", command)
        self._topics = (f"load-{number}" for number in itertools.count())

    def transactions_per_second(self, broker: Broker, seconds: float) -> float:
        return self._run("transactions", broker, self._new_topic(broker), int(seconds * 1000))

    def records_per_second(self, broker: Broker, records: int) -> tuple[float, float]:
        """Produces them, then fetches them."""
        topic = self._new_topic(broker)
        produced = self._run("produce", broker, topic, records)
        return produced, self._run("fetch", broker, topic, records)

    def _new_topic(self, broker: Broker) -> str:
        topic = next(self._topics)
        broker.create_topic(topic, PARTITIONS)
        return topic

    def _run(self, load: str, broker: Broker, topic: str, amount: int) -> float:
        earlier = len(self._jvm.lines())
        self._jvm.send(f"{load} {broker.address} {topic} {amount}\n")
        [rate] = wait_until(
            load, lambda: self._jvm.lines()[earlier:], self._jvm, broker.process, interval=0.05
        )
        return float(rate)
