"""Members come and go while records arrive."""

import pytest

from harness.checker import Ledger, ownership, records_in
from harness.clients import Client
from harness.processes import wait_until

PARTITIONS = 4


@pytest.mark.parametrize("protocol", ["eager", "cooperative"])
def test_a_group_hands_partitions_over(client, broker, sandbox, name, protocol):
    broker.create_topic(name, PARTITIONS)
    ledger, events = Ledger(), sandbox.directory / "events"
    # This one starts at once, and sends each line as it comes.
    feeder = Client("franz-go", sandbox, broker.address).producer(name)

    def settle(shares, *members):
        """Feeds the group until it is in this shape, and once more."""

        def is_settled():
            feeder.send(ledger.issue(10))
            held = ownership(client.events(members[0]))
            return {member: len(partitions) for member, partitions in held.items()} == shares

        wait_until(f"the shares {shares}", is_settled, *members, interval=0.05)
        feeder.send(ledger.issue(200))
        wait_until(
            "every record",
            lambda: len(records_in(client.events(members[0]))) >= len(ledger),
            *members,
        )

    first = client.member(name, "first", protocol, events)
    settle({"first": 4}, first)
    second = client.member(name, "second", protocol, events)
    settle({"first": 2, "second": 2}, first, second)
    revoked = [it.split()[2:] for it in client.events(first) if it.startswith("revoked first")]
    assert sum(map(len, revoked)) == {"eager": 4, "cooperative": 2}[protocol]
    client.leave(first)
    settle({"second": 4}, second)
    client.leave(second)
    assert ledger.audit(client.events(second)) == []
