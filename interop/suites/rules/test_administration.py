"""Topics, their settings, and the requests that describe transactions and producers."""

import pytest

from harness.processes import wait_until
from harness.wire.connection import error_of
from harness.wire.errors import Error
from harness.wire.topic import TIMEOUT_MS, Topic

pytestmark = pytest.mark.both_brokers

SET, DELETE, APPEND = 0, 1, 2
FROM_TOPIC, FROM_DEFAULT = 1, 5


@pytest.mark.parametrize("bad", ["", ".", "..", "../up", "a b", "é", "x" * 250], ids=range(7))
def test_a_bad_name_is_refused(connection, bad):
    assert Topic(connection, bad).try_create() == Error.INVALID_TOPIC
    assert Topic(connection, bad).describe(create=True).error_code == Error.INVALID_TOPIC


def test_a_bad_topic_is_refused(connection, name):
    topic = Topic(connection, name)
    assert topic.try_create(0) == Error.INVALID_PARTITIONS
    assert topic.try_create(replicas=0) == Error.INVALID_REPLICATION_FACTOR
    assert topic.try_create(settings={"no.such.setting": "1"}) == Error.INVALID_CONFIG
    assert topic.try_create(settings={"retention.ms": "soon"}) == Error.INVALID_CONFIG
    assert topic.describe().error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert topic.create().try_create() == Error.TOPIC_ALREADY_EXISTS


def test_names_may_not_differ_only_in_dots_and_underscores(connection, name):
    Topic(connection, f"{name}.a").create()
    assert Topic(connection, f"{name}_a").try_create() == Error.INVALID_TOPIC


def test_a_topic_is_created_by_asking_for_it(connection, name):
    topic = Topic(connection, name)
    topic.describe(create=True)
    [partition] = wait_until("the topic", lambda: topic.describe().partitions)
    assert partition.replica_nodes == partition.isr_nodes == [partition.leader_id]


def test_a_topic_grows_and_never_shrinks(connection, topic):
    def resize(count):
        wanted = [{"name": topic.name, "count": count, "assignments": None}]
        return error_of(connection.call("CreatePartitions", topics=wanted, timeout_ms=TIMEOUT_MS))

    assert [resize(1), resize(2), resize(3)] == [*[Error.INVALID_PARTITIONS] * 2, Error.NONE]
    topic.wait_for_leader(2)
    assert topic.append("a", partition=2) == "at 0"


def test_a_deleted_topic_takes_its_records_and_offsets_with_it(topic, member):
    topic.append("a")
    assert member.commit(topic, 1) == Error.NONE
    assert [topic.delete(), topic.delete()] == [Error.NONE, Error.UNKNOWN_TOPIC_OR_PARTITION]
    wait_until("the offset to go", lambda: member.position(topic) == (-1, ""))
    assert member.commit(topic, 1) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert topic.create().append("b") == "at 0"


def test_settings_are_changed_and_described(connection, topic):
    resource = topic.resource()

    def alter(operation, value):
        change = {"name": "cleanup.policy", "config_operation": operation, "value": value}
        resources = [resource | {"configs": [change]}]
        return error_of(connection.call("IncrementalAlterConfigs", resources=resources))

    def becomes(value, source):
        def described():
            resources = [resource | {"configuration_keys": ["cleanup.policy"]}]
            [setting] = connection.call("DescribeConfigs", resources=resources).results[0].configs
            return setting.value, setting.config_source

        return wait_until(f"the policy {value}", lambda: described() == (value, source))

    assert becomes("delete", FROM_DEFAULT)
    assert alter(SET, "shred") == Error.INVALID_CONFIG
    assert alter(SET, "compact") == Error.NONE and becomes("compact", FROM_TOPIC)
    assert alter(APPEND, "delete") == Error.NONE and becomes("compact,delete", FROM_TOPIC)
    assert alter(DELETE, None) == Error.NONE and becomes("delete", FROM_DEFAULT)


def test_transactions_and_producers_are_described(connection, name, topic, transactional):
    def transaction(transactional_id=name):
        reply = connection.call("DescribeTransactions", transactional_ids=[transactional_id])
        return reply.transaction_states[0]

    def listed(*states):
        found = connection.call("ListTransactions", state_filters=states).transaction_states
        return [it.producer_id for it in found if it.transactional_id == name]

    def producer():
        topics = [{"name": topic.name, "partition_indexes": [0]}]
        reply = connection.call("DescribeProducers", topics=topics)
        [active] = reply.topics[0].partitions[0].active_producers
        return active.producer_id, active.last_sequence, active.current_txn_start_offset

    assert transaction("nobody").error_code == Error.TRANSACTIONAL_ID_NOT_FOUND
    assert transaction().transaction_state == "Empty"
    topic.append("plain")
    assert transactional.write(topic, 0, "a", "b") == "at 1"
    ongoing = transaction()
    assert (ongoing.transaction_state, ongoing.transaction_timeout_ms) == ("Ongoing", 600_000)
    assert ongoing.topics == [{"topic": topic.name, "partitions": [0]}]
    assert (listed(), listed("Ongoing"), listed("Empty")) == (*[[transactional.id]] * 2, [])
    assert producer() == (transactional.id, 1, 1)

    assert transactional.commit() == Error.NONE
    wait_until("the commit to complete", lambda: listed("CompleteCommit"))
    assert transaction().topics == []
    assert producer() == (transactional.id, 1, -1)
