"""The tools that come with Apache Kafka."""

import json

import pytest

from harness.checker import ownership
from harness.clients import Client
from harness.processes import Sandbox, wait_until
from harness.tools import KafkaTools
from harness.wire.errors import Error
from harness.wire.group import Member
from harness.wire.producer import Producer
from harness.wire.topic import EARLIEST, Topic


@pytest.fixture(scope="module")
def tools(broker, tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("tools")) as sandbox:
        yield KafkaTools(sandbox, broker.address)


def test_topics(tools, name):
    topic = f"--topic={name}"
    tools.check("topics", "--create", topic, "--partitions=2", "--config=retention.ms=7000000")
    again = tools.run("topics", "--create", topic)
    assert again.status == 1 and "exists" in again.text
    assert name in tools.check("topics", "--list").split()
    tools.check("topics", "--alter", topic, "--partitions=3")
    described = tools.check("topics", "--describe", topic)
    assert "PartitionCount: 3" in described and "retention.ms=7000000" in described
    assert described.count("Leader: ") == 3
    tools.check("topics", "--delete", topic)
    assert name not in tools.check("topics", "--list").split()


def test_configs(tools, connection, name):
    topic, entity = Topic(connection, name).create(), f"--topic={name}"
    tools.check("configs", "--alter", entity, "--add-config=max.message.bytes=1000")
    topic.wait_for_setting("max.message.bytes", "1000")
    assert "max.message.bytes=1000" in tools.check("configs", "--describe", entity)
    assert topic.append("x" * 1000) == "MESSAGE_TOO_LARGE"
    tools.check("configs", "--alter", entity, "--delete-config=max.message.bytes")
    assert "max.message.bytes" not in tools.check("configs", "--describe", entity)


def test_offsets_and_deleting_records(tools, connection, sandbox, name):
    topic, plan = Topic(connection, name).create(), sandbox.directory / "plan.json"
    topic.append("a", "b", "c")
    partitions = [{"topic": name, "partition": 0, "offset": 2}]
    plan.write_text(json.dumps({"version": 1, "partitions": partitions}))
    assert "low_watermark: 2" in tools.check("delete-records", f"--offset-json-file={plan}")
    assert topic.offset_at(EARLIEST) == 2
    assert tools.check("get-offsets", f"--topic={name}") == f"{name}:0:3"
    assert tools.check("get-offsets", f"--topic={name}", "--time=earliest") == f"{name}:0:2"


@pytest.mark.parametrize("protocol", ["eager", "consumer"])
def test_consumer_groups(protocol, tools, broker, connection, sandbox, name):
    topic, group = Topic(connection, name).create(), f"--group={name}"
    offsets = Member(connection, name).find_coordinator()
    topic.append("a", "b", "c")
    assert offsets.commit(topic, 1) == Error.NONE
    [row] = tools.table("consumer-groups", "--describe", group)
    assert (row["CURRENT-OFFSET"], row["LOG-END-OFFSET"], row["LAG"]) == ("1", "3", "2")
    tools.check(
        "consumer-groups", "--reset-offsets", group, "--all-topics", "--to-latest", "--execute"
    )
    assert offsets.position(topic) == (3, "")

    client = Client("franz-go", sandbox, broker.address)
    member = client.member(name, "only", protocol, sandbox.directory / "events")
    wait_until("an assignment", lambda: ownership(member.lines()), member)
    kind = {"eager": "classic", "consumer": "consumer"}[protocol]
    assert name in tools.check("consumer-groups", "--list", f"--type={kind}").split()
    [row] = tools.table("consumer-groups", "--describe", group, "--members")
    assert (row["CLIENT-ID"], row["#PARTITIONS"]) == ("kgo", "1")
    assert "Stable" in tools.check("consumer-groups", "--describe", group, "--state")
    assert "GroupNotEmptyException" in tools.run("consumer-groups", "--delete", group).text
    client.leave(member)

    tools.check("consumer-groups", "--delete-offsets", group, f"--topic={name}")
    assert offsets.position(topic) == (-1, "")
    assert "successful" in tools.check("consumer-groups", "--delete", group)
    assert name not in tools.check("consumer-groups", "--list").split()


def test_transactions(tools, connection, name):
    topic, producer = Topic(connection, name).create(), Producer(connection, name).init()
    assert producer.write(topic, 0, "a") == "at 0"
    [row] = (it for it in tools.table("transactions", "list") if it["TransactionalId"] == name)
    assert (row["ProducerId"], row["TransactionState"]) == (str(producer.id), "Ongoing")
    [row] = tools.table("transactions", "describe", f"--transactional-id={name}")
    assert row["TopicPartitions"] == f"{name}-0"
    [row] = tools.table("transactions", "describe-producers", f"--topic={name}", "--partition=0")
    assert (row["ProducerId"], row["CurrentTransactionStartOffset"]) == (str(producer.id), "0")
    assert tools.table("transactions", "find-hanging", f"--topic={name}") == []

    tools.check("transactions", "forceTerminateTransaction", f"--transactionalId={name}")
    topic.wait_for_stable(2)
    assert topic.fetch().values == ["a", "ABORT"]
    assert producer.commit() == Error.PRODUCER_FENCED


def test_aborting_a_transaction_by_its_offset(tools, connection, name):
    topic, producer = Topic(connection, name).create(), Producer(connection, name).init()
    assert producer.write(topic, 0, "a") == "at 0"
    tools.check("transactions", "abort", f"--topic={name}", "--partition=0", "--start-offset=0")
    topic.wait_for_stable(2)
    assert topic.fetch(committed=True).aborted == [(producer.id, 0)]


def test_cluster_and_versions(tools, connection):
    cluster_id = connection.call("Metadata", topics=[]).cluster_id
    assert tools.check("cluster", "cluster-id") == f"Cluster ID: {cluster_id}"
    assert "Produce(0): 0 to " in tools.check("broker-api-versions")


def test_log_dirs_and_reassignments(tools, connection, name):
    Topic(connection, name).create().append("a")
    described = tools.check("log-dirs", "--describe", f"--topic-list={name}").splitlines()[-1]
    [partition] = json.loads(described)["brokers"][0]["logDirs"][0]["partitions"]
    assert (partition["partition"], partition["size"]) == (f"{name}-0", 69)
    assert "No partition reassignments" in tools.check("reassign-partitions", "--list")
