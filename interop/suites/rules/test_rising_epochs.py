"""The request versions of KIP-890, with which each transaction has an epoch of its own."""

from dataclasses import replace

import pytest

from harness.wire.errors import Error

pytestmark = pytest.mark.both_brokers


def test_the_broker_says_that_it_has_them(connection):
    features = connection.call(
        "ApiVersions", client_software_name="raw", client_software_version="1"
    )
    levels = {it.name: it.max_version_level for it in features.finalized_features}
    assert levels["transaction.version"] == 2


@pytest.mark.parametrize(("verdict", "position"), [("commit", (9, "m")), ("abort", (-1, ""))])
def test_writes_and_offsets_join_the_transaction(topic, modern, member, verdict, position):
    assert modern.send(topic, 0, "a") == "at 0"
    assert modern.send_offset(member, topic, 9, "m") == Error.NONE
    assert topic.fetch().stable == 0
    assert getattr(modern, verdict)() == Error.NONE
    topic.wait_for_stable(2)
    assert [(it.values(), it.epoch) for it in topic.stored()] == [
        (["a"], 0),
        ([verdict.upper()], 1),
    ]
    assert member.stable_position(topic) == position


def test_the_next_transaction_starts_at_sequence_zero(topic, modern):
    assert modern.send(topic, 0, "a") == "at 0"
    assert (modern.commit(), modern.epoch) == (Error.NONE, 1)
    assert modern.send(topic, 1, "x") == "OUT_OF_ORDER_SEQUENCE"
    assert modern.send(topic, 0, "b") == "at 2"


@pytest.mark.parametrize(("verdict", "other"), [("commit", "abort"), ("abort", "commit")])
def test_ending_again_gives_the_same_epoch(topic, modern, verdict, other):
    assert modern.send(topic, 0, "a") == "at 0"
    first, again, opposite = (replace(modern) for _ in range(3))
    assert getattr(first, verdict)() == getattr(again, verdict)() == Error.NONE
    assert first.epoch == again.epoch == 1
    assert getattr(opposite, other)() == Error.INVALID_TXN_STATE


def test_nothing_delayed_reaches_the_next_transaction(topic, modern, member):
    delayed = replace(modern)
    assert modern.send(topic, 0, "a") == "at 0"
    assert modern.abort() == Error.NONE
    assert modern.send(topic, 0, "b") == "at 2"

    assert delayed.send(topic, 1, "x") == "INVALID_PRODUCER_EPOCH"
    assert delayed.send(topic, 0, "x", partition=1) == "INVALID_PRODUCER_EPOCH"
    assert delayed.send_offset(member, topic, 1) == Error.INVALID_PRODUCER_EPOCH
    assert replace(delayed).commit() != Error.NONE
    replace(delayed).abort()
    assert modern.commit() == Error.NONE
    topic.wait_for_stable(4)
    assert topic.values() == ["a", "ABORT", "b", "COMMIT"]


def test_an_empty_transaction_can_be_aborted_and_not_committed(modern):
    assert modern.commit() == Error.INVALID_TXN_STATE
    assert (modern.abort(), modern.epoch) == (Error.NONE, 1)
