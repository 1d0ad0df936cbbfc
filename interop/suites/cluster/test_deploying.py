"""A job needs no more than it says, and names what it lacks."""

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from harness import programs
from harness.brokers import HOST, free_port
from harness.cluster import GROUP, PASSWORD, TRANSACTION, USER
from harness.console import Console
from harness.processes import wait_until
from harness.tools import KafkaTools
from harness.wire.errors import Error
from harness.wire.topic import Topic

LOGIN = ["-Xsecurity.protocol=sasl_plaintext", "-Xsasl.mechanism=PLAIN", f"-Xsasl.username={USER}"]


@pytest.fixture
def word_count(sandbox, name):
    def start(*flags):
        command = [programs.built("word-count"), f"--job-id={name}", "--shards=2", *flags]
        data = f"--data-dir={sandbox.directory / 'data'}"
        return sandbox.start("job", [*command, data], env={"SEMEL_SASL_PASSWORD": PASSWORD})

    return start


@pytest.fixture(autouse=True)
def no_shared_topics(cluster):
    """The examples' topics have fixed names."""
    delete_shared_topics(cluster)
    yield
    delete_shared_topics(cluster)


def delete_shared_topics(cluster):
    with cluster.connect() as connection:
        for name in ("lines", "word-counts"):
            Topic(connection, name).delete()


def test_the_printed_setup_is_enough_and_a_missing_right_is_named(sandbox, cluster, word_count):
    flags = [f"--brokers={cluster.guarded}", *LOGIN]
    assert "authoriz" in word_count(*flags, "--drain").failure().lower()

    tools = KafkaTools(sandbox, cluster.brokers)
    tools.run_script(word_count("--print-setup", "--replication-factor=3").finish(), f"User:{USER}")
    produce(cluster, "b a b")
    job = word_count(*flags, "--finish")
    assert job.finish() == ["b\t2", "a\t1"]
    assert "authoriz" not in job.log.read_text().lower()
    # A sink reads an output as this does.
    reader = [programs.built("semel"), "consume", "word-counts", *flags]
    assert sandbox.start("reader", reader, env={"SEMEL_SASL_PASSWORD": PASSWORD}).finish()

    right = [f"--allow-principal=User:{USER}", "--operation=Write", "--topic=word-counts"]
    tools.check("acls", "--remove", "--force", *right)
    tools.check("acls", "--add", right[0], "--operation=Describe", right[2])
    produce(cluster, "c")
    words = word_count(*flags, "--drain").failure()
    assert "word-counts" in words and "authoriz" in words.lower()


def test_input_that_was_deleted_unread_is_named_with_the_way_on(sandbox, cluster, word_count):
    flags = [f"--brokers={cluster.brokers}", "--drain", "-Xsession.timeout.ms=2000"]
    assert word_count(*flags).finish() == []
    produce(cluster, "read")
    assert word_count(*flags).finish() == ["read\t1"]
    produce(cluster, "unread")
    admin = AdminClient({"bootstrap.servers": cluster.brokers})
    for deletion in admin.delete_records([TopicPartition("lines", 0, 2)]).values():
        deletion.result()
    words = word_count(*flags).failure()
    assert "lines" in words and "deleted" in words

    produce(cluster, "later")
    _, *advice = words.split("`")[-2].split()
    reset = [programs.built("semel"), *advice, flags[0]]
    # The instance that has failed stays a member for its session.
    wait_until("an empty group", lambda: cluster.is_empty(advice[2]), interval=0.2)
    sandbox.start("reset", reset).finish()
    assert word_count(*flags).finish() == ["later\t1", "read\t1"]


def test_a_delayed_commit_cannot_end_a_later_transaction(cluster, word_count):
    job = word_count(f"--brokers={cluster.relayed}", f"--http={HOST}:0")
    console, relay = Console(job).wait_until_ready(), cluster.coordinator(TRANSACTION).relay

    def count_to(count):
        produce(cluster, "a")
        wait_until("a count", lambda: console.get("/state/counts/a") == (200, f"{count}\n"), job)

    count_to(1)
    relay.delay_next_request("EndTxn")
    count_to(2)
    count_to(3)
    assert console.metric("semel_rounds_aborted_total") == 0

    # The job then waits in a transaction that has its offsets and none of its records.
    has_offsets = cluster.coordinator(GROUP).relay.lose_next_reply("TxnOffsetCommit")
    produce(cluster, "a")
    wait_until("the offsets", has_offsets.is_set, job)
    verdict = Error(int.from_bytes(relay.deliver_delayed()[-2:]))
    assert verdict in (Error.INVALID_PRODUCER_EPOCH, Error.PRODUCER_FENCED)
    job.kill()
    assert word_count(f"--brokers={cluster.brokers}", "--drain").finish() == ["a\t4"]


def test_a_refused_first_batch_is_not_taken_for_written(sandbox, cluster, word_count):
    with cluster.connect() as connection:
        assert not Topic(connection, "lines").try_create(1, {})
    (lines := sandbox.directory / "lines.txt").write_text("a\n" * 2000)
    relays = [node.relay for node in cluster.nodes]
    for relay in relays:
        relay.miss_next_write("lines")
    job = word_count(f"--brokers={cluster.relayed}", "-Xbatch.num.messages=100", "--drain", lines)
    assert job.finish() == ["a\t2000"]
    assert any(relay.has_missed for relay in relays)


def test_a_topic_that_one_failure_could_cut_short_is_reported(cluster, word_count, name):
    settings = {"cleanup.policy": "compact", "min.insync.replicas": "1"}
    with cluster.connect() as connection:
        assert not Topic(connection, f"{name}-positions").try_create(2, settings)
    job = word_count(f"--brokers={cluster.brokers}", f"--http={HOST}:0")
    check_console(cluster, Console(job).wait_until_ready(), name)
    job.terminate()
    job.finish()
    [warning] = [line for line in job.log.read_text().splitlines() if "min.insync" in line]
    assert f"{name}-positions has 3 replicas but min.insync.replicas=1" in warning


def test_an_unreachable_cluster_is_named(word_count):
    address = f"{HOST}:{free_port()}"
    assert address in word_count(f"--brokers={address}").failure()


def check_console(cluster, console, name):
    produce(cluster, "kept")
    producer = Producer({"bootstrap.servers": cluster.brokers, "transactional.id": name})
    producer.init_transactions(60)
    for value in ("dropped", "pending"):
        producer.begin_transaction()
        producer.produce("lines", value, partition=0)
        producer.flush(60)
        if value == "dropped":
            producer.abort_transaction(60)
    produce(cluster, "behind")

    def is_told():
        names = ("records_read_total", "input_lag_records", "input_held_records")
        return [console.metric(f"semel_{it}") for it in names] == [1, 0, 2]

    wait_until("the hold to show", is_told, console.process, interval=0.1)
    assert console.metric("semel_oldest_open_transaction_age_seconds") > 0
    records = console.json("/api/records?topic=lines")["records"]
    assert [it["fate"] for it in records] == ["undecided", "open", "aborted", "committed"]
    assert "lines" in [it["name"] for it in console.json("/api/topics?filter=lines")["rows"]]
    assert name in [it["name"] for it in console.json(f"/api/groups?filter={name}")["rows"]]
    wait_until("a count", lambda: console.get("/state/counts/kept") == (200, "1\n"), interval=0.1)
    assert console.get("/state/counts/dropped")[0] == 404
    producer.abort_transaction(60)


def produce(cluster, line):
    producer = Producer({"bootstrap.servers": cluster.brokers, "enable.idempotence": True})
    errors = []
    producer.produce("lines", line, partition=0, on_delivery=lambda error, _: errors.append(error))
    producer.flush(60)
    assert errors == [None]
