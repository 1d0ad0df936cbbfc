"""Where Semel differs on purpose. docs/kafka-compatibility.md lists them."""

import time
from dataclasses import replace

import pytest

from harness.brokers import Semel
from harness.wire import batches
from harness.wire.consumer import Consumer
from harness.wire.errors import Error
from harness.wire.group import Member
from harness.wire.producer import Producer
from harness.wire.topic import EARLIEST, Topic

pytestmark = pytest.mark.both_brokers


@pytest.fixture
def expected(broker):
    return lambda **answers: answers[broker.name]


def test_a_batch_behind_a_first_that_may_be_split(connection, name, idempotent, expected):
    topic = Topic(connection, name).create(settings={"max.message.bytes": "1000"})
    assert idempotent.send(topic, 0, "x" * 500, "x" * 500) == "MESSAGE_TOO_LARGE"
    answer = idempotent.send(topic, 2, "second")
    assert answer == expected(semel="NOT_ENOUGH_REPLICAS", kafka="at 0")
    assert idempotent.send(topic, 2, "second") == "at 0"


def test_a_commit_by_a_member_of_a_group_that_does_not_exist(connection, topic, member, expected):
    connection.versions["OffsetCommit"] = 9
    answer = replace(member, id="gone", generation=3).commit(topic, 1)
    assert answer == expected(semel=Error.UNKNOWN_MEMBER_ID, kafka=Error.GROUP_ID_NOT_FOUND)


def test_a_heartbeat_to_a_consumer_group_that_does_not_exist(connection, member, expected):
    answer = Consumer(connection, member.group, id="gone", generation=3).beat()
    assert answer == expected(semel=Error.UNKNOWN_MEMBER_ID, kafka=Error.GROUP_ID_NOT_FOUND)


def test_a_producer_id_that_was_never_given_out(connection, topic, expected):
    answer = Producer(connection, id=2**40, epoch=0).send(topic, 0, "a")
    assert answer == expected(semel="UNKNOWN_PRODUCER_ID", kafka="at 0")


def test_a_repeat_after_its_transaction_has_ended(topic, transactional, expected):
    assert transactional.write(topic, 0, "a") == "at 0"
    assert transactional.commit() == Error.NONE
    topic.wait_for_stable(2)
    assert transactional.send(topic, 0, "a") == expected(semel="at 0", kafka="INVALID_TXN_STATE")


def test_a_verdict_repeated_after_the_next_transaction_has_begun(topic, modern, expected):
    delayed = replace(modern)
    assert modern.send(topic, 0, "a") == "at 0"
    assert modern.commit() == Error.NONE
    assert modern.send(topic, 0, "b") == "at 2"
    assert delayed.commit() == expected(semel=Error.NONE, kafka=Error.PRODUCER_FENCED)
    assert topic.fetch().stable == 2


def test_an_abort_after_a_timeout(topic, modern, expected):
    assert modern.init(timeout_ms=2000).send(topic, 0, "a") == "at 0"
    topic.wait_for_stable(2)
    assert modern.send(topic, 1, "x") == "INVALID_PRODUCER_EPOCH"
    assert modern.abort() == expected(semel=Error.PRODUCER_FENCED, kafka=Error.NONE)


def test_a_batch_that_its_codec_cannot_read(topic, expected):
    answer = topic.produce(batches.build(["a"], attributes=batches.CODECS.index("gzip")))
    assert answer == expected(semel="INVALID_RECORD", kafka="UNKNOWN_SERVER_ERROR")


def test_a_record_from_the_future(topic):
    tomorrow_ms = int((time.time() + 24 * 3600) * 1000)
    answer = topic.produce(batches.build(["a"], time_ms=tomorrow_ms))
    assert answer == "INVALID_TIMESTAMP"


def test_a_topic_with_a_codec_of_its_own(connection, name, expected):
    topic = Topic(connection, name).create(settings={"compression.type": "gzip"})
    topic.append("a")
    assert topic.fetch().batches[0].codec == expected(semel="none", kafka="gzip")


def test_default_settings(topic, expected):
    settings = topic.settings()
    assert settings["retention.ms"] == expected(semel="-1", kafka="604800000")
    assert settings["flush.messages"] == expected(semel="1", kafka=str(2**63 - 1))
    assert settings["segment.bytes"] == expected(semel=str(128 << 20), kafka=str(1 << 30))


def test_fetch_sessions(connection, topic, expected):
    reply = connection.call("Fetch", **topic.fetch_request(), session_id=0, session_epoch=0)
    assert bool(reply.session_id) == expected(semel=False, kafka=True)


def test_long_names(connection, topic, expected):
    long = "x" * 1025
    answer = Producer(connection, long).try_init()
    assert answer == expected(semel=Error.INVALID_REQUEST, kafka=Error.NONE)
    Member(connection, topic.name).find_coordinator()
    answer = Member(connection, long).commit(topic, 1)
    assert answer == expected(semel=Error.INVALID_GROUP_ID, kafka=Error.NONE)


def test_two_billion_partitions(connection, name, expected):
    answer = Topic(connection, name).try_create(2_000_000_000)
    assert answer == expected(semel=Error.INVALID_PARTITIONS, kafka=Error.POLICY_VIOLATION)


def test_semel_finishes_markers_before_it_answers(semel):
    with semel.connect() as connection:
        connection.patient = False
        topic, producer = Topic(connection, "eager").create(), Producer(connection, "eager").init()
        for sequence in range(200):
            assert producer.write(topic, sequence, "v") == f"at {2 * sequence}"
            assert producer.commit() == Error.NONE
            assert topic.fetch(2 * sequence, committed=True).values == ["v", "COMMIT"]


def test_semel_remembers_deletions_and_five_batches_through_a_crash(semel):
    with semel.connect() as connection:
        topic, producer = Topic(connection, "crashed").create(), Producer(connection).init()
        sent = [producer.send(topic, sequence, "v") for sequence in range(5)]
        assert topic.delete_before(5) == Error.NONE
        semel.crash_and_restart()
        connection.reconnect()
        assert topic.offset_at(EARLIEST) == 5
        assert [producer.send(topic, sequence, "v") for sequence in range(5)] == sent


def test_semel_refuses_to_cut_acknowledged_records(sandbox):
    broker = Semel(sandbox)
    broker.start()
    with broker.connect() as connection:
        Topic(connection, "damaged").create().append("acknowledged")
    broker.stop()
    [segment] = broker.data.rglob("*damaged*.log")
    segment.write_bytes(segment.read_bytes()[:-1])
    broker.launch()
    with pytest.raises(AssertionError, match=f"(?s)exit status 1.*{segment.name}"):
        broker.process.finish()
