"""Requests about tiers, disks, replicas and ids, which tools send to any broker."""

import pytest

from harness.processes import wait_until
from harness.wire import batches
from harness.wire.connection import error_codes, error_of
from harness.wire.errors import Error
from harness.wire.group import Member
from harness.wire.topic import TIMEOUT_MS, Topic

pytestmark = pytest.mark.both_brokers

EARLIEST_LOCAL, LATEST_TIERED, EARLIEST_PENDING_UPLOAD = -4, -5, -6


@pytest.mark.parametrize(
    ("place", "since", "offset"),
    [(EARLIEST_LOCAL, 8, 0), (LATEST_TIERED, 9, -1), (EARLIEST_PENDING_UPLOAD, 11, -1)],
)
def test_the_whole_log_is_local(connection, topic, place, since, offset):
    def ask(version, partition):
        wanted = [{"partition_index": partition, "timestamp": place}]
        topics = [{"name": topic.name, "partitions": wanted}]
        reply = connection.call("ListOffsets", version, replica_id=-1, topics=topics)
        return error_of(reply) or reply.topics[0].partitions[0].offset

    topic.append("a")
    assert [ask(since, 0), ask(11, 0)] == [offset, offset]
    assert ask(since - 1, 0) == Error.UNSUPPORTED_VERSION
    assert ask(since, 7) == Error.UNKNOWN_TOPIC_OR_PARTITION


@pytest.mark.parametrize("version", [8, 9])
def test_one_request_fetches_the_offsets_of_several_groups(connection, topic, member, version):
    other = Member(connection, f"{member.group}-other")
    assert member.commit(topic, 1, "m") == other.commit(topic, 2) == Error.NONE
    groups = [
        {"group_id": member.group, "topics": [{"name": topic.name, "partition_indexes": [0, 1]}]},
        {"group_id": other.group, "topics": None},
        {"group_id": f"{member.group}-none", "topics": None},
    ]
    reply = connection.call("OffsetFetch", version, groups=groups)
    assert not error_of(reply)
    assert {
        group.group_id: [
            (it.committed_offset, it.metadata) for t in group.topics for it in t.partitions
        ]
        for group in reply.groups
    } == {member.group: [(1, "m"), (-1, "")], other.group: [(2, "")], f"{member.group}-none": []}


def test_deleting_by_id_spares_a_later_topic_of_the_same_name(connection, topic):
    def delete(*topics):
        reply = connection.call("DeleteTopics", 6, topics=topics, timeout_ms=TIMEOUT_MS)
        return {Error(it.error_code) for it in reply.responses}

    by_id, by_name = {"name": None, "topic_id": topic.describe().topic_id}, {"name": topic.name}
    for unclear in ([{"name": None}], [by_id | by_name], [by_id, by_id], [by_id, by_name]):
        assert delete(*unclear) == {Error.INVALID_REQUEST}
    assert delete(by_id) == {Error.NONE}
    wait_until("the topic to go", lambda: topic.describe().error_code)
    topic.create()
    assert delete(by_id) == {Error.UNKNOWN_TOPIC_ID}
    assert delete(by_name) == {Error.NONE}


def test_log_dirs_give_the_size_of_each_partition(broker, connection, name):
    topic, batch = Topic(connection, name).create(2), batches.build(["a", "b"])
    topic.produce(batch)

    def sizes(wanted):
        [found] = connection.call("DescribeLogDirs", topics=wanted).results
        assert found.log_dir == str(broker.data) and 0 < found.usable_bytes <= found.total_bytes
        ours = (it for each in found.topics if each.name == name for it in each.partitions)
        return {it.partition_index: it.partition_size for it in ours}

    assert sizes(None) == {0: len(batch), 1: 0}
    assert sizes([{"topic": name, "partitions": [0, 7]}]) == {0: len(batch)}
    assert sizes([]) == {}


def test_replicas_stay_where_they_are(connection, topic):
    def move(partition, replicas):
        topics = [
            {
                "name": topic.name,
                "partitions": [{"partition_index": partition, "replicas": replicas}],
            }
        ]
        return error_of(
            connection.call("AlterPartitionReassignments", topics=topics, timeout_ms=TIMEOUT_MS)
        )

    assert move(0, [1]) == Error.NONE
    assert move(0, [2]) == move(0, []) == Error.INVALID_REPLICA_ASSIGNMENT
    assert move(0, None) == Error.NO_REASSIGNMENT_IN_PROGRESS
    assert move(7, [1]) == Error.UNKNOWN_TOPIC_OR_PARTITION
    listed = connection.call("ListPartitionReassignments", topics=None, timeout_ms=TIMEOUT_MS)
    assert (listed.error_code, listed.topics) == (Error.NONE, [])
    wanted = [{"topic": topic.name, "partitions": [0, 7]}]
    elected = connection.call("ElectLeaders", topic_partitions=wanted, timeout_ms=TIMEOUT_MS)
    codes = [Error.NONE, Error.ELECTION_NOT_NEEDED, Error.UNKNOWN_TOPIC_OR_PARTITION]
    assert list(error_codes(elected)) == codes
