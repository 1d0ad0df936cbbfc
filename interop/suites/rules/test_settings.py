"""A topic's settings can be copied from Apache Kafka, as MirrorMaker does."""

import pytest

from harness.wire import batches
from harness.wire.errors import Error
from harness.wire.topic import TIMEOUT_MS, Topic

INT_MAX, LONG_MAX = 2**31 - 1, 2**63 - 1
NUMBERS = [-131073, -131072, -3, -2, -1, 0, 1, 3, 4, 9, 10, 17, 18, 22, 23, 1 << 20]
NUMBERS += [INT_MAX - 8, INT_MAX - 7, INT_MAX, INT_MAX + 1, LONG_MAX]
WORDS = ["", "true", "FALSE", "0.5", "*", "0:1,1:2", "0:1,*", "compact,delete", "zstd", "other"]
WORDS += ["LogAppendTime"]


def accepted(connection, settings):
    topics = [
        {
            "name": f"probe-{at}",
            "num_partitions": 1,
            "replication_factor": 1,
            "configs": [{"name": name, "value": value}],
        }
        for at, (name, value) in enumerate(settings)
    ]
    reply = connection.call(
        "CreateTopics", topics=topics, validate_only=True, timeout_ms=TIMEOUT_MS
    )
    return {settings[int(it.name.split("-")[1])] for it in reply.topics if not it.error_code}


def test_semel_knows_every_setting_and_takes_the_same_values(kafka, semel, name):
    with kafka.connect() as theirs, semel.connect() as ours:
        settings = Topic(theirs, name).create().settings()
        assert Topic(ours, name).create(settings=settings).settings() == settings
        probes = [(setting, str(value)) for setting in settings for value in NUMBERS + WORDS]
        by_kafka, by_semel = accepted(theirs, probes), accepted(ours, probes)
    assert {setting for setting, _ in by_kafka} == settings.keys()
    assert by_kafka - by_semel == set()
    assert by_semel - by_kafka == set()


@pytest.mark.both_brokers
def test_the_limit_on_a_record_in_a_compressed_batch(connection, name):
    topic = Topic(connection, name).create(settings={"max.decompressed.message.bytes": "507"})
    assert topic.produce(batches.build(["x" * 500] * 2, gzip=True)) == "at 0"
    assert topic.produce(batches.build(["x", "x" * 501], gzip=True)) == Error.INVALID_RECORD.name
    assert topic.append("x" * 501) == "at 2"
