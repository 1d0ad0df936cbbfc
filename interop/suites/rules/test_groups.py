"""The group coordinator, on the classic protocol."""

from dataclasses import replace

import pytest

from harness.wire.connection import error_of
from harness.wire.errors import Error
from harness.wire.group import Member

pytestmark = pytest.mark.both_brokers


def begin_to_join(newcomer, leader):
    """Returns once the leader knows that it must join again."""
    assert newcomer.join().error_code == Error.MEMBER_ID_REQUIRED
    newcomer.ask_to_join()
    leader.wait_for_rebalance()


def pair_up(leader, newcomer):
    begin_to_join(newcomer, leader)
    led, followed = leader.join(), newcomer.joined()
    assert leader.sync({leader.id: b"left", newcomer.id: b"right"}).assignment == b"left"
    assert newcomer.sync().assignment == b"right"
    return led, followed


def test_a_second_member_causes_a_rebalance(other_connection, name, member):
    leader, newcomer = member.lead_alone(), Member(other_connection, name)
    assert (leader.generation, leader.heartbeat()) == (1, Error.NONE)
    led, followed = pair_up(leader, newcomer)
    assert (led.generation_id, led.leader, led.protocol_name) == (2, leader.id, "first")
    assert (followed.generation_id, followed.leader, followed.members) == (2, leader.id, [])
    assert {it.member_id: it.metadata for it in led.members} == {
        leader.id: b"first",
        newcomer.id: b"first",
    }

    group = leader.describe()
    assert (group.group_state, group.protocol_type, group.protocol_data) == (
        "Stable",
        "raw",
        "first",
    )
    assert {it.member_id: (it.client_id, it.member_assignment) for it in group.members} == {
        leader.id: ("raw", b"left"),
        newcomer.id: ("raw", b"right"),
    }


def test_members_agree_on_a_protocol_that_all_know(other_connection, name, connection):
    leader = Member(connection, name, protocols=("first", "second")).lead_alone()
    stranger = Member(other_connection, name, protocols=("third",))
    assert stranger.join().error_code == Error.INCONSISTENT_GROUP_PROTOCOL
    newcomer = Member(other_connection, name, protocols=("second",))
    begin_to_join(newcomer, leader)
    assert leader.join().protocol_name == newcomer.joined().protocol_name == "second"


def test_only_the_current_generation_is_heard(topic, member):
    member.lead_alone()
    for other, answer in [
        (replace(member, generation=2), Error.ILLEGAL_GENERATION),
        (replace(member, id="stranger"), Error.UNKNOWN_MEMBER_ID),
    ]:
        answers = [other.heartbeat(), other.sync().error_code, other.commit(topic, 1)]
        assert answers == [answer] * 3
    assert replace(member, id="", generation=-1).commit(topic, 1) == Error.UNKNOWN_MEMBER_ID
    assert member.position(topic) == (-1, "")


def test_offsets_are_taken_before_a_join_and_not_before_its_sync(
    other_connection, name, topic, member
):
    begin_to_join(Member(other_connection, name), member.lead_alone())
    assert member.describe().group_state == "PreparingRebalance"
    assert member.commit(topic, 1) == Error.NONE
    assert member.join().generation_id == 2
    assert member.describe().group_state == "CompletingRebalance"
    assert member.commit(topic, 2) == Error.REBALANCE_IN_PROGRESS
    assert member.position(topic) == (1, "")


def test_a_member_that_leaves_causes_a_rebalance(other_connection, name, member):
    newcomer = Member(other_connection, name)
    pair_up(member.lead_alone(), newcomer)
    assert [newcomer.leave(), newcomer.leave()] == [Error.NONE, Error.UNKNOWN_MEMBER_ID]
    assert member.heartbeat() == Error.REBALANCE_IN_PROGRESS
    assert [it.member_id for it in member.join().members] == [member.id]
    assert member.leave() == Error.NONE
    assert member.describe().group_state == "Empty"


def test_a_silent_member_is_dropped(other_connection, name, member):
    silent = Member(other_connection, name, session_ms=2000)
    pair_up(member.lead_alone(), silent)
    member.wait_for_rebalance()
    assert [it.member_id for it in member.join().members] == [member.id]
    assert silent.heartbeat() == Error.UNKNOWN_MEMBER_ID


def test_a_member_that_does_not_join_again_is_dropped(connection, other_connection, name):
    slow = Member(connection, name, rebalance_ms=1500).lead_alone()
    newcomer = Member(other_connection, name, rebalance_ms=1500)
    begin_to_join(newcomer, slow)
    assert newcomer.joined().leader == newcomer.id
    assert slow.heartbeat() == Error.UNKNOWN_MEMBER_ID


def test_a_static_member_is_replaced_without_a_rebalance(connection, name):
    first = Member(connection, name, instance="only").lead_alone()
    second = Member(connection, name, instance="only")
    assert second.join().generation_id == first.generation
    assert second.id != first.id
    assert second.sync().assignment == b"all"
    assert [first.heartbeat(), second.heartbeat()] == [Error.FENCED_INSTANCE_ID, Error.NONE]


def test_a_bad_join_is_refused(member):
    assert replace(member, group="").join().error_code == Error.INVALID_GROUP_ID
    assert replace(member, id="stranger").join().error_code == Error.UNKNOWN_MEMBER_ID
    for session_ms in (99, 1_800_001):
        reply = replace(member, session_ms=session_ms).join()
        assert reply.error_code == Error.INVALID_SESSION_TIMEOUT


def test_an_offsets_metadata_is_limited(topic, member):
    assert member.commit(topic, 1, "m" * 4096) == Error.NONE
    assert member.commit(topic, 2, "m" * 4097) == Error.OFFSET_METADATA_TOO_LARGE
    assert member.position(topic) == (1, "m" * 4096)


def test_only_an_empty_group_can_be_deleted(connection, name, topic, member):
    def delete():
        return error_of(connection.call("DeleteGroups", groups_names=[name]))

    def listed():
        groups = connection.call("ListGroups").groups
        return [(it.protocol_type, it.group_state) for it in groups if it.group_id == name]

    assert (delete(), listed()) == (Error.GROUP_ID_NOT_FOUND, [])
    assert member.lead_alone().commit(topic, 1) == Error.NONE
    assert (delete(), listed()) == (Error.NON_EMPTY_GROUP, [("raw", "Stable")])
    assert member.leave() == Error.NONE
    assert listed() == [("raw", "Empty")]
    assert (delete(), listed()) == (Error.NONE, [])
    assert member.describe().group_state == "Dead"
    assert member.position(topic) == (-1, "")
