"""Consume, transform, produce: with aborts, a rebalance, and crashes of the broker."""

import pytest

from harness.checker import Fault, Ledger
from harness.clients import WORKERS, Client, Kcat
from harness.processes import wait_until
from harness.wire.topic import Topic

PARTITIONS = 4
CRASHES = 3


@pytest.mark.parametrize("library", WORKERS)
def test_each_record_takes_effect_once(library, broker, sandbox, name):
    client, output = Client(library, sandbox, broker.address), f"{name}-output"
    broker.create_topic(name, PARTITIONS)
    broker.create_topic(output, PARTITIONS)
    ledger, events = Ledger(), sandbox.directory / "events"

    def feed(count):
        feeder = client.feeder(name)
        feeder.send(ledger.issue(count))
        feeder.finish()

    def committed(member=""):
        lines = [line for line in workers[0].lines() if line.startswith(f"committed {member}")]
        return sum(int(line.split()[2]) for line in lines)

    def work_until(what, condition):
        """Keeps a backlog, so that whatever follows meets transactions in progress."""

        def is_done():
            if len(ledger) - committed() < 400:
                feed(600)
            return condition()

        wait_until(what, is_done, *workers, interval=0.005)

    workers = [client.transformer(name, "first", output, events)]
    work_until("a commit", committed)
    workers.append(client.transformer(name, "second", output, events))
    work_until("the second worker to commit", lambda: committed("second"))
    for _ in range(CRASHES):
        broker.crash_and_restart()
        goal = committed() + 100
        work_until("commits after a crash", lambda goal=goal: committed() >= goal)
    wait_until("the rest", lambda: committed() >= len(ledger), *workers)
    for worker in workers:
        worker.finish()

    with broker.connect() as connection:
        topic = Topic(connection, output)
        for partition in range(PARTITIONS):
            topic.wait_for_stable(topic.fetch(partition=partition).end, partition)
    kcat = Kcat("kcat", sandbox, broker.address)
    assert ledger.audit(client.reader(output).finish()) == []
    assert ledger.audit(kcat.reader(output).finish()) == []
    # The aborted records are in the log, so the readers did have something to leave out.
    everything = kcat.reader(output, isolation="read_uncommitted").finish()
    assert Fault.ABORTED in {finding.fault for finding in ledger.audit(everything)}
