"""Consume, transform, produce: with aborts, a rebalance, and crashes of the broker."""

import pytest

from harness.checker import KEYS, Fault, Ledger
from harness.clients import WORKERS, Client, Kcat
from harness.processes import wait_until
from harness.wire import batches
from harness.wire.topic import Topic

PARTITIONS = 4
# A crash follows each of these requests, and takes its answer with it.
CRASH_POINTS = {
    "classic": ["Produce", "TxnOffsetCommit", "EndTxn", "EndTxn"],
    "consumer": ["ConsumerGroupHeartbeat", "TxnOffsetCommit"],
}


@pytest.mark.parametrize("protocol", CRASH_POINTS)
@pytest.mark.parametrize("library", WORKERS)
def test_each_record_takes_effect_once(library, protocol, broker, relay, sandbox, name):
    client, output = Client(library, sandbox, relay.address), f"{name}-output"
    broker.create_topic(name, PARTITIONS)
    broker.create_topic(output, PARTITIONS)
    ledger, events = Ledger(), sandbox.directory / "events"

    def feed(count):
        """Goes round the relay, so that only the workers lose answers."""
        by_key = {}
        for line in ledger.issue(count).splitlines():
            key, value = line.split()
            by_key.setdefault(key, []).append(value)
        with broker.connect() as connection:
            for at, (key, values) in enumerate(sorted(by_key.items())):
                batch = batches.build(values, key=key.encode())
                assert Topic(connection, name).produce(batch, at % PARTITIONS).startswith("at ")

    def committed(member=""):
        lines = [line for line in workers[0].lines() if line.startswith(f"committed {member}")]
        return sum(int(line.split()[2]) for line in lines)

    def work_until(what, condition):
        """Keeps a backlog, so that whatever follows meets transactions in progress."""

        def is_done():
            if len(ledger) - committed() < 400:
                feed(20 * KEYS)
            return condition()

        wait_until(what, is_done, *workers, interval=0.005)

    workers = [client.transformer(name, "first", output, protocol, events)]
    work_until("a commit", committed)
    workers.append(client.transformer(name, "second", output, protocol, events))
    work_until("the second worker to commit", lambda: committed("second"))
    for api in CRASH_POINTS[protocol]:
        work_until(f"an answer to {api}", relay.lose_next_reply(api).is_set)
        relay.crash_and_restart(broker)
        goal = committed() + 100
        work_until("commits after a crash", lambda goal=goal: committed() >= goal)
    wait_until("the rest", lambda: committed() >= len(ledger), *workers)
    for worker in workers:
        worker.finish()

    with broker.connect() as connection:
        topic = Topic(connection, output)
        for partition in range(PARTITIONS):
            topic.wait_for_stable(topic.fetch(partition=partition).end, partition)
    kcat = Kcat("kcat", sandbox, relay.address)
    assert ledger.audit(client.reader(output).finish()) == []
    assert ledger.audit(kcat.reader(output).finish()) == []
    # The aborted records are in the log, so the readers did have something to leave out.
    everything = kcat.reader(output, isolation="read_uncommitted").finish()
    assert Fault.ABORTED in {finding.fault for finding in ledger.audit(everything)}
