"""The group protocol in which the broker assigns."""

from dataclasses import replace

import pytest

from harness.wire.consumer import Consumer
from harness.wire.errors import Error
from harness.wire.group import Member

pytestmark = pytest.mark.both_brokers


@pytest.fixture
def first(connection, topic, name):
    """A static member that has both partitions. The range assignor would leave it number 0."""
    connection.versions.update(OffsetCommit=9, OffsetFetch=9)
    member = Consumer(connection, name, instance="one", id="first").subscribe(topic)
    member.wait_for({0, 1})
    assert member.acknowledge() == Error.NONE
    return member


def test_a_partition_moves_once_it_is_given_up(connection, topic, name, first):
    second = Consumer(connection, name, id="second").subscribe(topic)
    first.wait_for({0})
    early = replace(first)
    assert second.beat() == Error.NONE and second.partitions() == set()
    assert first.describe().group_state == "Reconciling"
    assert first.acknowledge() == Error.NONE
    second.wait_for({1})
    group = first.describe()
    assert (group.group_state, group.assignor_name) == ("Stable", "range")
    shares = {it.member_id: it.assignment.topic_partitions[0].partitions for it in group.members}
    assert shares == {"first": [0], "second": [1]}

    # As after a lost answer.
    assert early.generation < first.generation
    assert early.acknowledge() == Error.NONE and early.generation == first.generation
    assert first.beat(member_epoch=first.generation + 9) == Error.FENCED_MEMBER_EPOCH
    assert replace(first, id="stranger", instance=None).beat() == Error.UNKNOWN_MEMBER_ID
    assert first.beat(member_epoch=-1) == Error.NONE
    second.wait_for({0, 1})


def test_offsets_are_fenced_by_the_epoch(connection, topic, name, first, transactional):
    def commits(member):
        return member.commit(topic, 1), transactional.send_offset(member, topic, 1)

    taken, stale = (Error.NONE,) * 2, (Error.STALE_MEMBER_EPOCH, Error.ILLEGAL_GENERATION)
    assert transactional.add_group(name) == Error.NONE
    early, second = replace(first), Consumer(connection, name, id="second").subscribe(topic)
    first.wait_for({0})
    assert first.acknowledge() == Error.NONE
    assert commits(first) == commits(early) == taken
    assert commits(replace(first, generation=first.generation + 9)) == stale
    assert commits(Member(connection, name)) == (Error.UNKNOWN_MEMBER_ID, Error.NONE)
    for member, expected in [(first, Error.NONE), (early, Error.STALE_MEMBER_EPOCH)]:
        asked = member.identity() | {"member_epoch": member.generation}
        assert connection.call("OffsetFetch", groups=[asked]).groups[0].error_code == expected

    assert first.beat(subscribed_topic_names=[]) == Error.NONE
    first.wait_for(set())
    assert commits(early) == taken
    assert first.acknowledge() == Error.NONE
    second.wait_for({0, 1})
    assert commits(early) == stale


def test_a_static_member_is_replaced_only_after_it_has_left(topic, first):
    successor = replace(first, id="next", told=[])
    assert successor.try_join(subscribed_topic_names=[topic.name]) == Error.UNRELEASED_INSTANCE_ID
    assert replace(first).beat(member_epoch=-2) == Error.NONE
    assert [it.member_epoch for it in first.describe().members] == [-2]
    assert successor.subscribe(topic).partitions() == {0, 1}
    assert first.beat() == Error.FENCED_INSTANCE_ID


def test_a_pattern_must_match_a_whole_name(connection, topic, name):
    part, whole = (Consumer(connection, name, id=it) for it in ("part", "whole"))
    assert part.try_join(subscribed_topic_regex=name[1:]) == Error.NONE
    assert whole.try_join(subscribed_topic_regex=rf".\Q{name[1:]}\E") == Error.NONE
    whole.wait_for({0, 1})
    assert part.beat() == Error.NONE and part.partitions() == set()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"member_id": ""}, Error.INVALID_REQUEST),
        ({"instance_id": ""}, Error.INVALID_REQUEST),
        ({"member_epoch": -2}, Error.INVALID_REQUEST),
        ({"rebalance_timeout_ms": -1}, Error.INVALID_REQUEST),
        ({"topic_partitions": None}, Error.INVALID_REQUEST),
        ({"subscribed_topic_names": None}, Error.INVALID_REQUEST),
        ({"server_assignor": "sticky"}, Error.UNSUPPORTED_ASSIGNOR),
        ({"subscribed_topic_regex": "("}, Error.INVALID_REGULAR_EXPRESSION),
    ],
)
def test_a_wrong_join_is_refused(connection, name, fields, expected):
    member = Consumer(connection, name, id="only")
    assert member.try_join(**{"subscribed_topic_names": [name]} | fields) == expected


def test_each_kind_of_group_is_described_by_its_own_request(connection, topic, name, first):
    assert Member(connection, name).describe().group_state == "Dead"
    classic = Member(connection, f"{name}-classic").lead_alone()
    intruder = Consumer(connection, classic.group, id="intruder")
    assert intruder.describe().error_code == Error.GROUP_ID_NOT_FOUND
    # Its member is no consumer.
    assert intruder.try_join(subscribed_topic_names=[name]) == Error.GROUP_ID_NOT_FOUND
    kinds = {it.group_id: it.group_type for it in connection.call("ListGroups", 5).groups}
    assert (kinds[name], kinds[classic.group]) == ("consumer", "classic")
