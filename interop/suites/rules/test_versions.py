"""Every version of every API that Semel advertises, and the manual's table of them."""

import re

import pytest

from harness import programs
from harness.wire import acls, schema
from harness.wire.connection import error_of
from harness.wire.consumer import Consumer
from harness.wire.errors import Error
from harness.wire.group import Member
from harness.wire.producer import Producer
from harness.wire.topic import EARLIEST, LATEST, TIMEOUT_MS, Topic

MANUAL = programs.ROOT.parent / "docs/kafka-compatibility.md"
ROW = re.compile(r"\b([A-Z][A-Za-z]+) (\d+)(?:-(\d+))?\b")
# The longest range, which is Metadata's.
STEPS = 14
USED_BY_OTHER_SUITES = {"SaslHandshake", "SaslAuthenticate", "WriteTxnMarkers"}


def documented() -> dict[str, range]:
    section = MANUAL.read_text().partition("## APIs")[2].partition("\n## ")[0]
    table = "\n".join(line for line in section.splitlines() if line.startswith("|"))
    return {api: range(int(low), int(high or low) + 1) for api, low, high in ROW.findall(table)}


def advertised(reply) -> dict[str, range]:
    names = {key: api for api, key in schema.api_keys().items()}
    found = {names[it.api_key]: range(it.min_version, it.max_version + 1) for it in reply.api_keys}
    if "Produce" in found:
        # Both brokers claim version 0 for the sake of older librdkafka, and serve it from 3.
        assert found["Produce"].start == 0
        found["Produce"] = range(3, found["Produce"].stop)
    return found


def test_the_manual_lists_what_is_served(semel):
    with semel.connect() as connection:
        assert advertised(connection.call("ApiVersions", 0)) == documented()


@pytest.mark.both_brokers
def test_a_newer_api_versions_request_is_answered_in_version_zero(connection):
    connection.send("ApiVersions", 99)
    reply = connection.receive(0)
    assert reply.error_code == Error.UNSUPPORTED_VERSION
    assert 0 in advertised(reply)["ApiVersions"]
    assert connection.call("ApiVersions", 0).error_code == Error.NONE


@pytest.mark.both_brokers
@pytest.mark.parametrize("step", range(STEPS))
def test_every_version_works(connection, name, step):
    """Uses each API at its oldest version plus `step`, as far as both brokers go."""
    served = advertised(connection.call("ApiVersions", 0))
    for api, versions in documented().items():
        common = [version for version in versions if version in served[api]]
        assert len(versions) <= STEPS
        connection.versions[api] = common[min(step, len(common) - 1)]

    topic = Topic(connection, name)
    assert topic.try_create(replicas=1) == Error.NONE
    topic.wait_for_leader()
    use_records(topic)
    use_transactions(topic)
    use_groups(topic)
    use_consumer_groups(topic)
    use_acls(topic)
    administer(topic)
    assert connection.used == documented().keys() - USED_BY_OTHER_SUITES


def use_records(topic):
    assert [it.partition_index for it in topic.describe().partitions] == [0]
    assert topic.append("a", "b") == "at 0"
    assert topic.fetch().values == ["a", "b"]
    assert topic.delete_before(1) == Error.NONE
    assert [topic.offset_at(EARLIEST), topic.offset_at(LATEST)] == [1, 2]


def use_transactions(topic):
    connection, name = topic.connection, topic.name
    if connection.versions["FindCoordinator"] == 0:
        connection.call("FindCoordinator", 1, key=name, key_type=1)
    producer, member = Producer(connection, name).init(), Member(connection, name)
    assert producer.write(topic, 0, "c") == "at 2"
    assert producer.add_group(name) == producer.send_offset(member, topic, 3, "m") == Error.NONE
    described = connection.call("DescribeTransactions", transactional_ids=[name])
    assert described.transaction_states[0].transaction_state == "Ongoing"
    listed = connection.call("ListTransactions", producer_id_filters=[producer.id])
    assert [it.transactional_id for it in listed.transaction_states] == [name]
    active = connection.call("DescribeProducers", topics=[{"name": name, "partition_indexes": [0]}])
    assert active.topics[0].partitions[0].active_producers[0].producer_id == producer.id
    assert producer.abort() == Error.NONE
    topic.wait_for_stable(4)
    assert topic.fetch(2, committed=True).aborted == [(producer.id, 2)]


def use_groups(topic):
    connection, name = topic.connection, f"{topic.name}-group"
    member = Member(connection, name).lead_alone()
    assert member.heartbeat() == member.commit(topic, 2, "m") == Error.NONE
    assert member.position(topic) == (2, "m")
    assert [it.member_id for it in member.describe().members] == [member.id]
    assert name in [it.group_id for it in connection.call("ListGroups").groups]
    assert member.leave() == Error.NONE
    topics = [{"name": topic.name, "partitions": [{"partition_index": 0}]}]
    assert error_of(connection.call("OffsetDelete", group_id=name, topics=topics)) == Error.NONE
    assert member.position(topic) == (-1, "")
    assert error_of(connection.call("DeleteGroups", groups_names=[name])) == Error.NONE


def use_consumer_groups(topic):
    consumer = Consumer(topic.connection, f"{topic.name}-consumers", id="only").subscribe(topic)
    consumer.wait_for({0})
    assert [it.member_id for it in consumer.describe().members] == [consumer.id]
    assert consumer.beat(member_epoch=-1) == Error.NONE


def use_acls(topic):
    """The Apache Kafka of this suite has no authorizer. The suite `rights` has one that does."""
    connection = topic.connection
    acl = acls.Acl(
        acls.TOPIC, topic.name, acls.LITERAL, "User:a", "*", acls.Operation.READ, acls.ALLOW
    )
    answers = [
        *acls.create(connection, [acl]),
        acls.describe(connection, acl),
        acls.delete(connection, acl),
    ]
    assert answers in ([Error.NONE, {acl}, 1], [Error.SECURITY_DISABLED] * 3)


def administer(topic):
    connection = topic.connection
    wanted = [{"topic": topic.name, "partitions": [0]}]
    assert connection.call("DescribeLogDirs", topics=wanted).results[0].topics[0].name == topic.name
    elected = connection.call("ElectLeaders", topic_partitions=wanted, timeout_ms=TIMEOUT_MS)
    assert error_of(elected) == Error.ELECTION_NOT_NEEDED
    for api in (
        "AlterPartitionReassignments",
        "ListPartitionReassignments",
        "DescribeClientQuotas",
    ):
        assert not error_of(connection.call(api, timeout_ms=TIMEOUT_MS))
    about = {"client_software_name": "raw", "client_software_version": "1"}
    assert connection.call("ApiVersions", **about).error_code == Error.NONE
    assert len(connection.call("DescribeCluster").brokers) == 1
    grown = [{"name": topic.name, "count": 2, "assignments": None}]
    assert not error_of(connection.call("CreatePartitions", topics=grown, timeout_ms=TIMEOUT_MS))
    for api, value in [("AlterConfigs", "5000000"), ("IncrementalAlterConfigs", "6000000")]:
        change = {"configs": [{"name": "retention.ms", "value": value}]}
        assert not error_of(connection.call(api, resources=[topic.resource() | change]))
        topic.wait_for_setting("retention.ms", value)
    assert topic.delete() == Error.NONE
