"""Seeded histories of one partition, and a reader that can start anywhere in them."""

import time
from dataclasses import dataclass, field
from random import Random

from harness.processes import wait_until
from harness.wire import batches
from harness.wire.batches import Record
from harness.wire.errors import Error
from harness.wire.producer import Producer
from harness.wire.topic import LATEST, Fetched, Topic

ENDINGS = ("commit", "abort", "record", "tombstone")
POLICIES = ("compact", "compact,delete", "delete")
STEPS = 14


@dataclass
class History:
    """What was written to a topic. One seed gives the same offsets on any broker."""

    topic: Topic
    policy: str
    start: int = 0
    end: int = 0
    committed: list[Record] = field(default_factory=list)

    @staticmethod
    def write(topic: Topic, seed: int, settings: dict[str, str]) -> "History":
        random, policy = Random(seed), POLICIES[seed % len(POLICIES)]
        lifetime = {"delete.retention.ms": random.choice(["0", "86400000"])}
        topic.create(settings=settings | lifetime | {"cleanup.policy": policy})
        history = History(topic, policy)
        writers = [_Writer(history, f"{topic.name}-{it}") for it in range(2)]
        for step in range(STEPS):
            count = random.randint(1, 3)
            keys = [str(random.randrange(6)).encode() for _ in range(count)]
            values = [random.choice([None, *[f"{step:0>200}"] * 3]) for _ in range(count)]
            writer = random.choice(writers)
            if random.random() < 0.3:
                history.committed += history.append(batches.build(values, keys=keys))
            elif writer.pending and random.random() < 0.6:
                writer.end(commit=random.random() < 0.5)
            else:
                writer.send(keys, values)
        for writer in writers:
            if writer.pending:
                writer.end(commit=random.random() < 0.5)

        # Kafka never compacts its last batch, so that one replaces nothing.
        ending = ENDINGS[seed % len(ENDINGS)]
        last = [None if ending == "tombstone" else "last"]
        if ending in ("commit", "abort"):
            writers[0].send([b"last"], last)
            writers[0].end(commit=ending == "commit")
        else:
            history.committed += history.append(batches.build(last, key=b"last"))
        if "delete" in policy:
            history.start = random.randrange(history.end)
            assert topic.delete_before(history.start) == Error.NONE
        history.committed.sort(key=lambda it: it.offset)
        return history

    def append(self, batch: bytes, transactional_id: str | None = None) -> list[Record]:
        assert self.topic.produce(batch, 0, transactional_id) == f"at {self.end}"
        [sent] = batches.parse(batch)
        records = [Record(self.end + it.offset, it.key, it.value) for it in sent.records()]
        self.end += len(records)
        # Kafka starts a segment when a batch is more than `segment.ms` later than the first.
        time.sleep(0.005)
        return records

    def survivors(self) -> list[Record]:
        """What a broker keeps once it has cleaned the log, apart from tombstones."""
        kept = [it for it in self.committed if it.offset >= self.start]
        latest = {it.key: it for it in kept}
        return [it for it in kept if it.value and (self.policy == "delete" or latest[it.key] is it)]

    def read(self, offset: int, *, by_records: bool, max_bytes: int = 1 << 20) -> list[Record]:
        """Reads committed records to the end, apart from tombstones.

        Some clients go on behind the last batch of a fetch, and others behind its last record.
        """
        found: list[Record] = []
        while offset < self.end:
            fetched = self.topic.fetch(offset, committed=True, max_bytes=max_bytes)
            assert (fetched.error, fetched.stable) == (Error.NONE, self.end)
            found += [it for it in _shown(fetched) if it.offset >= offset and it.value]
            seen = [it.offset for batch in fetched.batches for it in batch.records()]
            seen += [] if by_records else [batch.last_offset for batch in fetched.batches]
            assert max(seen, default=-1) >= offset, f"stuck at {offset}: {fetched}"
            offset = max(seen) + 1
        assert offset == self.end
        return found


class _Writer:
    def __init__(self, history: History, name: str) -> None:
        self._history, self._producer = history, Producer(history.topic.connection, name).init()
        self._sequence = 0
        self.pending: list[Record] = []

    def send(self, keys: list[bytes], values: list[str | None]) -> None:
        producer = self._producer
        assert producer.add(self._history.topic, 0) == Error.NONE
        batch = batches.build(
            values,
            keys=keys,
            producer_id=producer.id,
            epoch=producer.epoch,
            sequence=self._sequence,
            attributes=batches.TRANSACTIONAL,
        )
        self.pending += self._history.append(batch, producer.transactional_id)
        self._sequence += len(keys)

    def end(self, *, commit: bool) -> None:
        history = self._history
        assert (self._producer.commit() if commit else self._producer.abort()) == Error.NONE
        history.committed += self.pending if commit else []
        history.end, self.pending = history.end + 1, []
        wait_until(
            "a marker", lambda: history.topic.offset_at(LATEST) == history.end, interval=0.002
        )
        time.sleep(0.005)


def _shown(fetched: Fetched) -> list[Record]:
    """Drops markers and aborted records, as a client does."""
    aborted, shown = list(fetched.aborted), []
    for batch in fetched.batches:
        begun = [it for it in aborted if it[0] == batch.producer_id and it[1] <= batch.last_offset]
        if batch.is_marker and batch.values() == ["ABORT"]:
            aborted = [it for it in aborted if it not in begun]
        elif not batch.is_marker and not begun:
            shown += batch.records()
    return shown
