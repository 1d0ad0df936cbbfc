"""Many connections and many partitions, with few file descriptors."""

import resource
from contextlib import ExitStack

from harness.brokers import Semel
from harness.checker import Ledger
from harness.clients import Client
from harness.wire import batches
from harness.wire.topic import Fetched, Topic, produced

MANY = 1000
OPEN_FILES = 4096


def test_a_thousand_connections_and_partitions_fit_in_4096_files(sandbox):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    broker = Semel(sandbox, open_files=OPEN_FILES)
    broker.start()
    broker.create_topic("wide", MANY)
    # Large enough to go straight to a segment, so that every partition needs a file.
    values = [f"{partition}{'x' * 70_000}" for partition in range(MANY)]

    with ExitStack() as stack:
        topics = [Topic(stack.enter_context(broker.connect()), "wide") for _ in range(MANY)]
        for partition, topic in enumerate(topics):
            awaited = topic.fetch_request(partition=(partition - 1) % MANY, wait_ms=600_000)
            batch = batches.build([values[partition]])
            topic.connection.send("Produce", **topic.produce_request(batch, partition))
            topic.connection.send("Fetch", **awaited)
        for partition, topic in enumerate(topics):
            assert produced(topic.connection.receive()) == "at 0"
            assert Fetched.of(topic.connection.receive()).values == [values[partition - 1]]

        broker.crash_and_restart()
        for partition, topic in enumerate(topics):
            topic.connection.reconnect()
            assert topic.fetch(partition=partition).values == [values[partition]]

        broker.create_topic("also-wide", MANY)
        ledger, client = Ledger(), Client("franz-go", sandbox, broker.address)
        client.produce("also-wide", ledger.issue(1000))
        assert ledger.audit(client.reader("also-wide").finish()) == []
    broker.stop()
