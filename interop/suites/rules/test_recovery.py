"""What survives SIGKILL. The cases share one restart, which happens where each yields."""

from dataclasses import replace

import pytest

from harness.wire import batches
from harness.wire.errors import Error
from harness.wire.group import Member
from harness.wire.producer import Producer
from harness.wire.topic import Topic

pytestmark = pytest.mark.both_brokers


def producer_ids_are_not_reused(connection, _):
    before = {Producer(connection).init().id for _ in range(5)}
    yield
    assert before.isdisjoint(Producer(connection).init().id for _ in range(5))


def sequences_and_epochs_are_remembered(connection, topic):
    old = Producer(connection).init()
    producer = replace(old, epoch=1)
    assert [producer.send(topic, sequence, "v") for sequence in range(3)][-1] == "at 2"
    yield
    assert producer.send(topic, 2, "v") == "at 2"
    assert producer.send(topic, 4, "v") == "OUT_OF_ORDER_SEQUENCE"
    assert old.send(topic, 3, "v") == "INVALID_PRODUCER_EPOCH"
    assert producer.send(topic, 3, "v") == "at 3"


def an_open_transaction_stays_open(connection, topic):
    producer, member = Producer(connection, topic.name).init(), Member(connection, topic.name)
    assert producer.write(topic, 0, "a") == "at 0"
    assert producer.add_group(member.group) == producer.send_offset(member, topic, 7) == Error.NONE
    yield
    assert topic.fetch(committed=True).values == []
    assert member.position(topic, stable=True) == Error.UNSTABLE_OFFSET_COMMIT
    assert producer.send(topic, 1, "b") == "at 1"
    assert producer.commit() == Error.NONE
    topic.wait_for_stable(3)
    assert topic.values() == ["a", "b", "COMMIT"]
    assert member.stable_position(topic) == (7, "")


def aborts_and_fences_are_remembered(connection, topic):
    old = Producer(connection, topic.name).init()
    assert old.write(topic, 0, "a") == "at 0"
    Producer(connection, topic.name).init()
    topic.wait_for_stable(2)
    yield
    assert topic.fetch(committed=True).aborted == [(old.id, 0)]
    assert old.commit() == Error.PRODUCER_FENCED


def a_group_keeps_its_members_and_offsets(connection, topic):
    member = Member(connection, topic.name).lead_alone()
    assert member.commit(topic, 5, "note") == Error.NONE
    yield
    assert member.heartbeat() == Error.NONE
    assert member.sync().assignment == b"all"
    assert member.position(topic) == (5, "note")


def a_torn_tail_is_cut(_, topic):
    topic.append(LARGE)
    yield
    assert topic.append("next") == "at 1"
    assert topic.values() == [LARGE, "next"]


def an_acknowledged_commit_stands(connection, topic):
    producer = Producer(connection, topic.name).init()
    assert producer.write(topic, 0, "a") == "at 0"
    assert producer.commit() == Error.NONE
    # Apache Kafka, as a single node, can lose a marker that it has yet to write.
    topic.wait_for_stable(2)
    yield
    assert [producer.commit(), producer.abort()] == [Error.NONE, Error.INVALID_TXN_STATE]
    assert producer.write(topic, 1, "b").startswith("at ")
    first, *markers, last = topic.values()
    assert (first, set(markers), last) == ("a", {"COMMIT"}, "b")
    assert topic.fetch().stable == len(markers) + 1


# Semel writes this much straight to its segment.
LARGE = "x" * 100_000

CASES = [
    producer_ids_are_not_reused,
    sequences_and_epochs_are_remembered,
    an_open_transaction_stays_open,
    aborts_and_fences_are_remembered,
    a_group_keeps_its_members_and_offsets,
    a_torn_tail_is_cut,
    an_acknowledged_commit_stands,
]


@pytest.fixture(scope="module")
def restarted(broker):
    with broker.connect() as connection:
        cases = {
            case: case(connection, Topic(connection, case.__name__).create()) for case in CASES
        }
        for case in cases.values():
            next(case)
        broker.process.kill()
        [segment] = (path for path in broker.data.rglob("*.log") if "a_torn_tail" in str(path))
        with segment.open("ab") as file:
            file.write(batches.build(["never acknowledged"])[:-5])
        broker.start()
        connection.reconnect()
        yield cases


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_after_a_crash(restarted, case):
    assert list(restarted[case]) == []
