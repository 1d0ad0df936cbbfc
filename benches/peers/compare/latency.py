"""The time from sending a line to reading a committed count of it, as librdkafka sees it."""

import random
import threading
import time
from contextlib import closing

from confluent_kafka import OFFSET_END, Consumer, Producer, TopicPartition

from compare.workloads import PARTITIONS

LINES_PER_SECOND = 1000
PATIENCE_SECONDS = 60


class Probe:
    """Each line has nine common words, and last one that no other line has."""

    def __init__(self, brokers: str) -> None:
        self._connection = {"bootstrap.servers": brokers, "socket.nagle.disable": True}
        self._random = random.Random(4)
        self._next = 0

    def milliseconds(self, seconds: int) -> list[float]:
        """Sorted, with one for every line. A time runs from when its line was due to be sent."""
        lines = dict(self._line() for _ in range(seconds * LINES_PER_SECOND))
        reading = {"group.id": "probe", "isolation.level": "read_committed"}
        due: dict[bytes, float] = {}
        times: list[float] = []
        with closing(Consumer(self._connection | reading)) as consumer:
            consumer.assign(
                [TopicPartition("word-counts", n, OFFSET_END) for n in range(PARTITIONS)]
            )
            producer = Producer(self._connection | {"enable.idempotence": True, "linger.ms": 0})
            producer.list_topics("lines")
            consumer.poll(1.5)
            sender = threading.Thread(target=_send, args=(producer, lines, due))
            sender.start()
            deadline = time.perf_counter() + seconds + PATIENCE_SECONDS
            while len(times) < len(lines):
                record, now = consumer.poll(1), time.perf_counter()
                if record and (sent := due.pop(record.key() or b"", None)):
                    times.append((now - sent) * 1000)
                if now > deadline:
                    raise TimeoutError(f"{len(lines) - len(times)} lines were never counted")
            sender.join()
        return sorted(times)

    def _line(self) -> tuple[bytes, bytes]:
        self._next += 1
        common = " ".join(f"w{int(50_000 ** self._random.random())}" for _ in range(9))
        return f"m{self._next}".encode(), f"{common} m{self._next}".encode()


def _send(producer: Producer, lines: dict[bytes, bytes], due: dict[bytes, float]) -> None:
    start = time.perf_counter()
    for number, (mark, line) in enumerate(lines.items()):
        due[mark] = at = start + number / LINES_PER_SECOND
        time.sleep(max(0.0, at - time.perf_counter()))
        producer.produce("lines", line, partition=number % PARTITIONS)
        producer.poll(0)
    producer.flush()
