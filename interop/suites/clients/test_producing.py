"""Idempotent producers."""

from harness.checker import Ledger
from harness.processes import wait_until
from harness.wire.batches import CODECS
from harness.wire.topic import Topic

PARTITIONS = 3


def test_every_codec_is_stored_as_sent_and_read_back(client, connection, name):
    topic, ledger = Topic(connection, name).create(PARTITIONS), Ledger()
    for codec in CODECS:
        before = len(topic.stored())
        client.produce(name, ledger.issue(500), codec)
        added = topic.stored()[before:]
        assert {batch.codec for batch in added} == {codec}
        assert all(batch.producer_id >= 0 for batch in added)
    assert ledger.audit(client.reader(name).finish()) == []


def test_a_batch_whose_answer_a_crash_took_is_stored_once(client, broker, relay, name):
    broker.create_topic(name, PARTITIONS)
    ledger, producer = Ledger(), client.producer(name, "lz4")
    for _ in range(2):
        lost = relay.lose_next_reply("Produce")
        producer.send(ledger.issue(3000))
        wait_until("a batch to be stored", lost.is_set, producer)
        relay.crash_and_restart(broker)
    producer.finish()
    assert ledger.audit(client.reader(name).finish()) == []
