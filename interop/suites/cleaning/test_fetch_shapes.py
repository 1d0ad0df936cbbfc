"""What a fetch returns after compaction and retention, for the same histories on both brokers."""

from contextlib import closing

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from harness.brokers import ApacheKafka, Semel
from harness.histories import History
from harness.processes import Sandbox, wait_until
from harness.wire.errors import Error
from harness.wire.topic import EARLIEST, LATEST, Topic

SEEDS = range(12)
BROKERS = [Semel.name, ApacheKafka.name]

EAGER_KAFKA = {
    "log.cleaner.backoff.ms": "100",
    "log.index.size.max.bytes": "1024",
    "log.initial.task.delay.ms": "0",
    "log.retention.check.interval.ms": "200",
}
EAGER_TOPIC = {"min.cleanable.dirty.ratio": "0", "segment.ms": "1"}
SMALL_SEGMENTS = {Semel.name: {"segment.bytes": "1024"}, ApacheKafka.name: {}}


@pytest.fixture(scope="module")
def cleaned(tmp_path_factory):
    """Each broker with its histories. Semel's cleaner takes its turn while Kafka starts."""
    with Sandbox(tmp_path_factory.mktemp("cleaning")) as sandbox:
        found = {}
        for make in (Semel, lambda sandbox: ApacheKafka(sandbox, EAGER_KAFKA)):
            broker = make(sandbox)
            broker.start()
            connection, settings = broker.connect(), EAGER_TOPIC | SMALL_SEGMENTS[broker.name]
            histories = [History.write(Topic(connection, f"h{it}"), it, settings) for it in SEEDS]
            Topic(connection, "expired").create(settings={"retention.ms": "1"}).append("a", "b")
            if broker.name == Semel.name:
                # Its cleaner looks at once after a start, which saves one of its 10 s turns.
                broker.crash_and_restart()
                connection.reconnect()
            found[broker.name] = broker, histories
        for broker, histories in found.values():
            for history in histories:
                wait_until_clean(broker, history)
        yield found
        for _, histories in found.values():
            histories[0].topic.connection.close()


def wait_until_clean(broker, history):
    # Semel also compacts the last segment, which leaves no record with its producer.
    rewrites_all = broker.name == Semel.name and history.policy != "delete"

    def is_clean():
        stored = history.topic.stored() if rewrites_all else []
        is_rewritten = all(it.producer_id < 0 or it.is_marker for it in stored)
        return is_rewritten and history.read(history.start, by_records=False) == history.survivors()

    what = f"{broker.name} to clean {history.topic.name}"
    wait_until(what, is_clean, broker.process, interval=0.1)


@pytest.mark.parametrize("seed", SEEDS)
def test_both_brokers_give_the_same_records_from_every_offset(cleaned, seed):
    ours, theirs = (cleaned[name][1][seed] for name in BROKERS)
    for history in (ours, theirs):
        topic = history.topic
        assert [topic.offset_at(EARLIEST), topic.offset_at(LATEST)] == [ours.start, ours.end]
        assert topic.fetch(ours.start - 1).error == Error.OFFSET_OUT_OF_RANGE
        assert topic.fetch(ours.end).batches == []
    for offset in range(ours.start, ours.end):
        expected = theirs.read(offset, by_records=False)
        assert expected == [it for it in ours.survivors() if it.offset >= offset]
        # Kafka can give a batch without records in the middle of a log. Semel never does.
        for max_bytes in (1, 600, 1 << 20):
            assert ours.read(offset, by_records=True, max_bytes=max_bytes) == expected


@pytest.mark.parametrize("name", BROKERS)
def test_the_last_offset_has_a_record_or_a_marker(cleaned, name):
    for history in cleaned[name][1]:
        for committed in (True, False):
            last = history.topic.fetch(history.end - 1, committed=committed).batches[-1]
            assert last.records()[-1].offset == history.end - 1


@pytest.mark.parametrize("name", BROKERS)
def test_the_position_of_librdkafka_reaches_the_end(cleaned, name):
    broker, histories = cleaned[name]
    consumer = Consumer({"bootstrap.servers": broker.address, "group.id": "unused"})
    partitions = [TopicPartition(it.topic.name, 0, OFFSET_BEGINNING) for it in histories]
    consumer.assign(partitions)
    shown = {it.topic.name: [] for it in histories}

    def is_at_end():
        for record in consumer.consume(1000, timeout=0.05):
            assert not record.error(), record.error()
            shown[record.topic()] += [record.offset()] if record.value() else []
        return [it.offset for it in consumer.position(partitions)] == [it.end for it in histories]

    with closing(consumer):
        wait_until("the ends", is_at_end)
    assert shown == {it.topic.name: [kept.offset for kept in it.survivors()] for it in histories}


@pytest.mark.parametrize("name", BROKERS)
def test_a_log_that_has_expired_whole_starts_at_its_end(cleaned, name):
    with cleaned[name][0].connect() as connection:
        topic = Topic(connection, "expired")
        wait_until("retention", lambda: topic.offset_at(EARLIEST) == 2)
        assert topic.fetch(1).error == Error.OFFSET_OUT_OF_RANGE
        assert topic.fetch(2).batches == []
        assert topic.append("c") == "at 2"
        assert topic.fetch(2).values == ["c"]
