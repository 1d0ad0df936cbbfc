"""Sequences and epochs in one partition."""

from dataclasses import replace

import pytest

from harness.wire import batches
from harness.wire.errors import Error
from harness.wire.producer import Producer
from harness.wire.topic import Topic, produced

pytestmark = pytest.mark.both_brokers

LAST_SEQUENCE = 2**31 - 1


def test_each_producer_gets_an_id_of_its_own(connection):
    producers = [Producer(connection).init() for _ in range(20)]
    assert len({producer.id for producer in producers}) == 20
    assert {producer.epoch for producer in producers} == {0}


def test_sequences_count_records_for_each_producer_and_partition(connection, topic, idempotent):
    other = Producer(connection).init()
    assert idempotent.send(topic, 0, "a", "b", "c") == "at 0"
    assert idempotent.send(topic, 0, "d", partition=1) == "at 0"
    assert other.send(topic, 0, "e") == "at 3"
    assert idempotent.send(topic, 3, "f") == "at 4"
    assert topic.fetch().values == ["a", "b", "c", "e", "f"]


def test_sequences_wrap_to_zero(connection, topic, idempotent):
    topic.append("earlier")
    assert idempotent.send(topic, LAST_SEQUENCE, "a") == "at 1"
    assert idempotent.send(topic, 0, "b") == "at 2"

    within_a_batch = Producer(connection).init()
    assert within_a_batch.send(topic, LAST_SEQUENCE - 1, "c", "d", "e") == "at 3"
    assert within_a_batch.send(topic, 0, "overlap") == "OUT_OF_ORDER_SEQUENCE"
    assert within_a_batch.send(topic, 1, "f") == "at 6"


def test_only_the_last_five_batches_may_be_repeated(topic, idempotent):
    sent = [idempotent.send(topic, sequence, f"v{sequence}") for sequence in range(6)]
    again = [idempotent.send(topic, sequence, f"v{sequence}") for sequence in range(6)]
    assert sent == [f"at {offset}" for offset in range(6)]
    assert again == ["OUT_OF_ORDER_SEQUENCE", *sent[1:]]
    assert topic.fetch().end == 6


@pytest.mark.parametrize(
    ("sequence", "count"), [(4, 1), (2, 2), (0, 2)], ids=["gap", "overlap", "part"]
)
def test_any_other_sequence_is_out_of_order(topic, idempotent, sequence, count):
    assert idempotent.send(topic, 0, "a", "b", "c") == "at 0"
    assert idempotent.send(topic, sequence, *["x"] * count) == "OUT_OF_ORDER_SEQUENCE"
    assert idempotent.send(topic, 3, "d") == "at 3"


def test_a_higher_epoch_starts_at_zero_and_fences_the_lower(topic, idempotent):
    raised = replace(idempotent, epoch=1)
    assert idempotent.send(topic, 0, "a") == "at 0"
    assert raised.send(topic, 1, "x") == "OUT_OF_ORDER_SEQUENCE"
    assert raised.send(topic, 0, "b") == "at 1"
    assert idempotent.send(topic, 1, "x") == "INVALID_PRODUCER_EPOCH"
    assert idempotent.send(topic, 0, "a") == "INVALID_PRODUCER_EPOCH"


def test_a_producer_that_the_partition_does_not_know_starts_anywhere(topic, idempotent):
    topic.append("earlier")
    assert idempotent.send(topic, 70, "a") == "at 1"
    assert idempotent.send(topic, 71, "b") == "at 2"


def test_sequences_outlive_the_deletion_of_earlier_records(topic, idempotent):
    assert [idempotent.send(topic, sequence, "v") for sequence in range(3)][-1] == "at 2"
    assert topic.delete_before(2) == Error.NONE
    assert idempotent.send(topic, 2, "v") == "at 2"
    assert idempotent.send(topic, 4, "v") == "OUT_OF_ORDER_SEQUENCE"
    assert idempotent.send(topic, 3, "v") == "at 3"


def test_batches_behind_a_failed_one_are_refused_and_can_be_sent_again(
    connection, topic, idempotent
):
    def send_together(*in_flight):
        for batch in in_flight:
            connection.send("Produce", **topic.produce_request(batch))
        return [produced(connection.receive()) for _ in in_flight]

    first, second, *rest = (idempotent.batch(sequence, f"v{sequence}") for sequence in range(5))
    assert send_together(first, batches.damaged(second), *rest) == [
        "at 0",
        "CORRUPT_MESSAGE",
        *["OUT_OF_ORDER_SEQUENCE"] * 3,
    ]
    assert send_together(second, *rest) == ["at 1", "at 2", "at 3", "at 4"]
    assert topic.fetch().values == ["v0", "v1", "v2", "v3", "v4"]


@pytest.mark.parametrize("refusal", ["MESSAGE_TOO_LARGE", "INVALID_RECORD"])
def test_a_producer_goes_on_after_its_first_batch_was_refused(
    connection, name, idempotent, refusal
):
    settings = {"max.message.bytes": "1000", "cleanup.policy": "compact"}
    topic = Topic(connection, name).create(settings=settings)
    first = ("x" * 1000, b"k") if refusal == "MESSAGE_TOO_LARGE" else ("x", None)
    sent = [first, ("a", b"k"), ("b", b"k")]
    batches = (idempotent.batch(at, value, key=key) for at, (value, key) in enumerate(sent))
    assert [topic.produce(batch) for batch in batches] == [refusal, "at 0", "at 1"]
