"""Fetches, offsets and what a client may write."""

import pytest

from harness.wire import batches
from harness.wire.connection import error_of
from harness.wire.errors import Error
from harness.wire.producer import Producer
from harness.wire.topic import EARLIEST, GREATEST_TIME, LATEST, Fetched, Topic, produced

pytestmark = pytest.mark.both_brokers

NEVER_MS = 600_000


def test_committed_reads_stop_at_the_oldest_open_transaction(
    connection, name, topic, transactional
):
    younger = Producer(connection, f"{name}-younger").init()
    topic.append("plain")
    assert transactional.write(topic, 0, "older") == "at 1"
    assert younger.write(topic, 0, "younger") == "at 2"
    topic.append("behind")

    fetched = topic.fetch(committed=True)
    assert (fetched.values, fetched.stable, fetched.end) == (["plain"], 1, 4)
    assert topic.fetch(3, committed=True).values == []
    assert topic.fetch().values == ["plain", "older", "younger", "behind"]
    assert [topic.offset_at(LATEST, committed=it) for it in (True, False)] == [1, 4]

    assert transactional.commit() == Error.NONE
    topic.wait_for_stable(2)
    assert topic.fetch(committed=True).values == ["plain", "older"]
    assert younger.commit() == Error.NONE
    topic.wait_for_stable(6)
    assert topic.offset_at(LATEST, committed=True) == 6


def test_a_fetch_lists_the_aborted_transactions_that_overlap_it(topic, transactional):
    assert transactional.write(topic, 0, "a") == "at 0"
    topic.append("plain")
    assert transactional.write(topic, 1, "b") == "at 2"
    assert transactional.abort() == Error.NONE
    assert transactional.write(topic, 2, "c") == "at 4"
    assert transactional.abort() == Error.NONE
    topic.wait_for_stable(6)
    topic.append("last")

    def aborted_from(offset):
        aborted = topic.fetch(offset, committed=True).aborted
        assert {producer for producer, _ in aborted} <= {transactional.id}
        return [first for _, first in aborted]

    assert [aborted_from(offset) for offset in range(7)] == [*[[0, 4]] * 4, [4], [4], []]
    assert topic.fetch().aborted == []


def test_a_fetch_returns_a_batch_however_low_its_limit(topic):
    topic.append("x" * 5000)
    topic.append("next")
    assert topic.fetch(max_bytes=1).values == ["x" * 5000]


def test_a_fetch_from_inside_a_batch_returns_all_of_it(topic):
    topic.append("a", "b", "c")
    assert topic.fetch(2).values == ["a", "b", "c"]


def test_a_batch_is_served_as_it_was_sent(topic):
    sent = batches.build(["a", "b"], key=b"k")
    topic.produce(sent)
    assert topic.fetch().batches == batches.parse(sent)


def test_a_fetch_outside_the_log_is_refused(connection, name, topic):
    topic.append("a", "b")
    topic.append("c")
    assert topic.delete_before(2) == Error.NONE
    assert topic.delete_before(4) == Error.OFFSET_OUT_OF_RANGE
    assert topic.offset_at(EARLIEST) == 2
    outside, inside = Error.OFFSET_OUT_OF_RANGE, Error.NONE
    assert [topic.fetch(at).error for at in (1, 2, 3, 4)] == [outside, inside, inside, outside]
    assert topic.fetch(partition=2).error == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert Topic(connection, f"{name}-absent").fetch().error == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_a_waiting_fetch_wakes_on_commit(other_connection, topic, transactional):
    assert transactional.write(topic, 0, "a") == "at 0"
    other_connection.send("Fetch", **topic.fetch_request(committed=True, wait_ms=NEVER_MS))
    assert transactional.commit() == Error.NONE
    assert Fetched.of(other_connection.receive()).values == ["a", "COMMIT"]


def test_offsets_are_found_by_time(topic):
    for time_ms in (1000, 3000, 2000):
        topic.produce(batches.build(["a", "b"], time_ms=time_ms))
    times = [0, 1001, 1002, 2000, 3001, 3002, GREATEST_TIME]
    assert [topic.offset_at(time_ms) for time_ms in times] == [0, 1, 2, 2, 3, -1, 3]


def test_markers_take_up_offsets(topic, transactional):
    assert transactional.write(topic, 0, "a") == "at 0"
    assert transactional.commit() == Error.NONE
    topic.wait_for_stable(2)
    [marker] = topic.fetch(1).batches
    assert (marker.offset, marker.count, marker.producer_id) == (1, 1, transactional.id)
    assert marker.attributes == batches.CONTROL | batches.TRANSACTIONAL
    assert topic.append("b") == "at 2"


def test_clients_may_not_write_markers(topic, transactional):
    assert transactional.write(topic, 0, "a") == "at 0"
    forged = batches.build(
        ["\0" * 6],
        producer_id=transactional.id,
        epoch=0,
        sequence=1,
        attributes=batches.CONTROL | batches.TRANSACTIONAL,
        key=b"\0\0\0\1",
    )
    assert topic.produce(forged, 0, transactional.transactional_id) == "INVALID_RECORD"
    assert topic.fetch().stable == 0


@pytest.mark.usefixtures("transactional", "member")
@pytest.mark.parametrize("internal", ["__consumer_offsets", "__transaction_state"])
def test_clients_may_not_write_to_internal_topics(connection, internal):
    topic = Topic(connection, internal)
    assert topic.describe().is_internal
    assert topic.produce(batches.build(["x"], key=b"k")) == "INVALID_TOPIC"


def test_an_aborted_record_never_replaces_a_key(connection, name, transactional):
    topic = Topic(connection, name).create(settings={"cleanup.policy": "compact"})
    assert topic.append("no key") == "INVALID_RECORD"
    assert topic.produce(batches.build(["kept"], key=b"k")) == "at 0"
    assert transactional.add(topic, 0) == Error.NONE
    assert topic.produce(transactional.batch(0, "dropped", key=b"k"), 0, name) == "at 1"
    assert transactional.abort() == Error.NONE
    topic.wait_for_stable(3)
    fetched = topic.fetch(committed=True)
    assert (fetched.values[0], fetched.aborted) == ("kept", [(transactional.id, 1)])


@pytest.mark.parametrize(
    ("batch", "answer"),
    [
        pytest.param(batches.damaged(batches.build(["a"])), "CORRUPT_MESSAGE", id="checksum"),
        pytest.param(batches.build(["a"], claimed_count=2), "INVALID_RECORD", id="too few"),
        pytest.param(batches.build(["a", "b"], claimed_count=1), "INVALID_RECORD", id="too many"),
        pytest.param(batches.build([]), "INVALID_RECORD", id="no records"),
        pytest.param(batches.build(["a"]) * 2, "INVALID_RECORD", id="two batches"),
        pytest.param(batches.build(["a"])[:-1], "INVALID_RECORD", id="cut short"),
        pytest.param(b"", "INVALID_RECORD", id="no batch"),
        pytest.param(batches.build(["x" * 2**20]), "MESSAGE_TOO_LARGE", id="too large"),
    ],
)
def test_a_bad_batch_is_refused(topic, batch, answer):
    assert topic.produce(batch) == answer
    assert topic.append("good") == "at 0"


def test_acks_are_none_one_or_all(connection, topic):
    connection.send("Produce", **topic.produce_request(batches.build(["unanswered"]), acks=0))
    assert topic.produce(batches.build(["one"]), acks=1) == "at 1"
    assert topic.produce(batches.build(["two"]), acks=2) == "INVALID_REQUIRED_ACKS"


def test_replies_keep_the_order_of_requests(connection, topic):
    connection.send("Fetch", **topic.fetch_request(partition=1, wait_ms=200))
    connection.send("Produce", **topic.produce_request(batches.build(["a"])))
    connection.send("Metadata", topics=[])
    connection.send("Fetch", **topic.fetch_request())
    assert Fetched.of(connection.receive()).values == []
    assert produced(connection.receive()) == "at 0"
    assert error_of(connection.receive()) == Error.NONE
    assert Fetched.of(connection.receive()).values == ["a"]
