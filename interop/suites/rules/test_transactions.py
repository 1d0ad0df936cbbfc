"""The transaction coordinator."""

from contextlib import ExitStack
from dataclasses import replace

import pytest

from harness.wire import batches
from harness.wire.errors import Error
from harness.wire.group import Member
from harness.wire.producer import Producer
from harness.wire.topic import Topic

pytestmark = pytest.mark.both_brokers

LAST_EPOCH = 32766


def test_a_commit_marks_every_partition(topic, transactional):
    assert transactional.write(topic, 0, "a") == "at 0"
    assert transactional.write(topic, 0, "b", partition=1) == "at 0"
    assert transactional.commit() == Error.NONE
    for partition, value in enumerate("ab"):
        topic.wait_for_stable(2, partition)
        fetched = topic.fetch(partition=partition, committed=True)
        assert (fetched.values, fetched.aborted) == ([value, "COMMIT"], [])


def test_initialising_again_aborts_and_fences(connection, name, topic, transactional, member):
    old = transactional
    assert old.write(topic, 0, "a") == "at 0"
    new = Producer(connection, name).init()
    assert new.id == old.id and new.epoch > old.epoch
    topic.wait_for_stable(2)
    assert topic.fetch().values == ["a", "ABORT"]

    assert old.send(topic, 1, "x") == "INVALID_PRODUCER_EPOCH"
    assert old.send(topic, 0, "x", partition=1) == "INVALID_PRODUCER_EPOCH"
    assert old.send_offset(member, topic, 1) == Error.INVALID_PRODUCER_EPOCH
    calls = [lambda: old.add(topic, 0), lambda: old.add_group(name), old.commit, old.try_init]
    assert [call() for call in calls] == [Error.PRODUCER_FENCED] * 4
    connection.versions.update(AddPartitionsToTxn=1, AddOffsetsToTxn=1, EndTxn=1, InitProducerId=3)
    assert [call() for call in calls] == [Error.INVALID_PRODUCER_EPOCH] * 4
    assert new.write(topic, 0, "b") == "at 2"


def test_a_wrong_producer_id_is_refused(name, topic, transactional):
    for wrong in (
        replace(transactional, id=transactional.id + 1),
        replace(transactional, transactional_id=f"{name}-unknown"),
    ):
        answers = [wrong.add(topic, 0), wrong.add_group(name), wrong.commit()]
        assert answers == [Error.INVALID_PRODUCER_ID_MAPPING] * 3


def test_initialising_can_be_retried_only_by_naming_the_epoch(connection, name, transactional):
    first, retry = replace(transactional).init(), replace(transactional).init()
    assert (first.id, first.epoch) == (retry.id, retry.epoch) == (transactional.id, 1)
    assert [Producer(connection, name).init().epoch for _ in range(2)] == [2, 3]


def test_a_new_producer_id_takes_over_after_the_last_epoch(broker, name, topic, transactional):
    assert transactional.write(topic, 0, "before") == "at 0"
    assert transactional.commit() == Error.NONE
    last = Producer(transactional.connection, name).init()
    raise_epoch(broker, name, times=LAST_EPOCH - last.epoch - 1)
    last = Producer(transactional.connection, name).init()
    assert (last.id, last.epoch) == (transactional.id, LAST_EPOCH)

    heir = replace(last).init()
    assert heir.id != last.id and heir.epoch == 0
    assert heir.write(topic, 0, "after") == "at 2"
    assert heir.commit() == Error.NONE
    topic.wait_for_stable(4)
    assert topic.values() == ["before", "COMMIT", "after", "COMMIT"]


def raise_epoch(broker, transactional_id, times):
    # Semel's connections share a sync. Kafka takes one request for an id at a time.
    count = {"semel": 50, "kafka": 1}[broker.name]
    with ExitStack() as stack:
        connections = [stack.enter_context(broker.connect()) for _ in range(count)]
        while times:
            senders = [connections[at % count] for at in range(min(times, 500))]
            for sender in senders:
                sender.send(
                    "InitProducerId", transactional_id=transactional_id, transaction_timeout_ms=1000
                )
            errors = [sender.receive().error_code for sender in senders]
            assert set(errors) <= {Error.NONE, Error.CONCURRENT_TRANSACTIONS}
            times -= errors.count(Error.NONE)


@pytest.mark.parametrize(
    ("timeout_ms", "answer"),
    [
        (900_000, Error.NONE),
        (900_001, Error.INVALID_TRANSACTION_TIMEOUT),
        (0, Error.INVALID_TRANSACTION_TIMEOUT),
        (-1, Error.INVALID_TRANSACTION_TIMEOUT),
    ],
)
def test_a_timeout_is_at_most_fifteen_minutes(connection, name, timeout_ms, answer):
    assert Producer(connection, name).try_init(timeout_ms) == answer


def test_a_transaction_that_times_out_is_aborted_and_fenced(connection, name, topic):
    producer = Producer(connection, name).init(timeout_ms=2000)
    assert producer.write(topic, 0, "a") == "at 0"
    topic.wait_for_stable(2)
    # The marker comes so much later that it may take a fetch of its own.
    fetched = topic.fetch(committed=True)
    assert (topic.values(), fetched.aborted) == (["a", "ABORT"], [(producer.id, 0)])
    assert producer.send(topic, 1, "x") == "INVALID_PRODUCER_EPOCH"
    assert producer.commit() == Error.PRODUCER_FENCED


def test_a_commit_stands_when_the_producer_is_replaced_at_once(
    connection, name, topic, transactional
):
    assert transactional.write(topic, 0, "a") == "at 0"
    assert transactional.commit() == Error.NONE
    assert Producer(connection, name).init().write(topic, 0, "b") == "at 2"
    fetched = topic.fetch()
    assert (fetched.values, fetched.stable) == (["a", "COMMIT", "b"], 2)


@pytest.mark.parametrize(("verdict", "other"), [("commit", "abort"), ("abort", "commit")])
def test_ending_again_succeeds_only_with_the_same_verdict(topic, transactional, verdict, other):
    same, opposite = getattr(transactional, verdict), getattr(transactional, other)
    assert transactional.write(topic, 0, "a") == "at 0"
    assert [same(), same(), opposite()] == [Error.NONE, Error.NONE, Error.INVALID_TXN_STATE]
    topic.wait_for_stable(2)
    assert topic.fetch().values == ["a", verdict.upper()]


def test_there_is_nothing_to_end_before_a_transaction_begins(transactional):
    assert [transactional.commit(), transactional.abort()] == [Error.INVALID_TXN_STATE] * 2


def test_a_write_outside_the_open_transaction_is_refused(topic, transactional):
    assert transactional.send(topic, 0, "early") == "INVALID_TXN_STATE"
    assert transactional.write(topic, 0, "a") == "at 0"
    assert transactional.send(topic, 0, "elsewhere", partition=1) == "INVALID_TXN_STATE"
    assert transactional.abort() == Error.NONE
    topic.wait_for_stable(2)
    assert transactional.send(topic, 1, "late") == "INVALID_TXN_STATE"
    fetched = topic.fetch()
    assert (fetched.values, fetched.stable) == (["a", "ABORT"], 2)


def test_a_plain_write_inside_a_transaction_is_refused(topic, transactional):
    assert transactional.write(topic, 0, "a") == "at 0"
    plain = batches.build(["x"], producer_id=transactional.id, epoch=0, sequence=1)
    assert topic.produce(plain) == "INVALID_TXN_STATE"


def test_partitions_are_added_all_or_none(connection, name, topic, transactional):
    reply = connection.call(
        "AddPartitionsToTxn",
        v3_and_below_transactional_id=name,
        v3_and_below_producer_id=transactional.id,
        v3_and_below_topics=[{"name": topic.name, "partitions": [0, 7]}],
    )
    [results] = reply.results_by_topic_v3_and_below
    assert {it.partition_index: it.partition_error_code for it in results.results_by_partition} == {
        0: Error.OPERATION_NOT_ATTEMPTED,
        7: Error.UNKNOWN_TOPIC_OR_PARTITION,
    }
    assert transactional.send(topic, 0, "x") == "INVALID_TXN_STATE"
    assert transactional.add(Topic(connection, f"{name}-absent"), 0) == (
        Error.UNKNOWN_TOPIC_OR_PARTITION
    )


def test_a_delayed_verdict_cannot_end_a_transaction_of_a_later_epoch(topic, transactional):
    assert transactional.write(topic, 0, "a") == "at 0"
    assert transactional.abort() == Error.NONE
    later = replace(transactional).init()
    assert later.write(topic, 0, "b") == "at 2"
    assert transactional.abort() == Error.PRODUCER_FENCED
    assert later.commit() == Error.NONE
    topic.wait_for_stable(4)
    assert topic.fetch().values == ["a", "ABORT", "b", "COMMIT"]


@pytest.mark.parametrize(("verdict", "outcome"), [("commit", (9, "né\0w")), ("abort", (3, "old"))])
def test_offsets_take_effect_only_on_commit(name, topic, transactional, member, verdict, outcome):
    assert member.commit(topic, 3, "old") == Error.NONE
    assert transactional.add_group(name) == Error.NONE
    assert transactional.send_offset(member, topic, 9, "né\0w") == Error.NONE
    assert member.position(topic) == (3, "old")
    assert member.position(topic, stable=True) == Error.UNSTABLE_OFFSET_COMMIT
    assert getattr(transactional, verdict)() == Error.NONE
    assert member.stable_position(topic) == outcome


def test_offsets_need_their_group_in_the_transaction(topic, transactional, member):
    assert transactional.send_offset(member, topic, 9) == Error.INVALID_TXN_STATE


def test_offsets_are_refused_from_one_who_is_not_a_member_now(
    connection, name, topic, transactional
):
    replaced = Member(connection, name, instance="only").lead_alone()
    current = Member(connection, name, instance="only")
    assert current.join().error_code == Error.NONE
    assert current.sync({current.id: b"all"}).error_code == Error.NONE
    assert transactional.add_group(name) == Error.NONE
    for sender, answer in [
        (replace(current, id="stranger", instance=None), Error.UNKNOWN_MEMBER_ID),
        (replace(current, generation=current.generation - 1), Error.ILLEGAL_GENERATION),
        (replaced, Error.FENCED_INSTANCE_ID),
        (current, Error.NONE),
    ]:
        assert transactional.send_offset(sender, topic, 1) == answer
