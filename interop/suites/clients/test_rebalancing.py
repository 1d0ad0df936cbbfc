"""Members come and go while records arrive."""

import json

import pytest

from harness import programs
from harness.checker import Ledger, ownership, records_in
from harness.clients import WORKERS, Client
from harness.processes import wait_until
from harness.wire.consumer import Consumer
from harness.wire.group import Member

PARTITIONS = 4


class Group:
    """A topic, and the group of the same name, whose members all print to one file."""

    def __init__(self, broker, sandbox, name):
        broker.create_topic(name, PARTITIONS)
        self.ledger, self.events = Ledger(), sandbox.directory / "events"
        # This one starts at once, and sends each line as it comes.
        self._feeder = Client("franz-go", sandbox, broker.address).producer(name)

    def settle(self, client, shares, *members):
        """Feeds the group until it is in this shape, and once more."""

        def is_settled():
            self._feeder.send(self.ledger.issue(10))
            held = ownership(client.events(members[0]))
            return {member: len(partitions) for member, partitions in held.items()} == shares

        wait_until(f"the shares {shares}", is_settled, *members, interval=0.05)
        self._feeder.send(self.ledger.issue(200))
        wait_until(
            "every record",
            lambda: len(records_in(client.events(members[0]))) >= len(self.ledger),
            *members,
        )


@pytest.fixture
def group(broker, sandbox, name):
    return Group(broker, sandbox, name)


def revoked_from(member, events):
    return sum(len(it.split()[2:]) for it in events if it.startswith(f"revoked {member}"))


def described(broker, name):
    with broker.connect() as connection:
        return Consumer(connection, name).describe()


@pytest.mark.parametrize("protocol", ["eager", "cooperative"])
def test_a_group_hands_partitions_over(client, group, name, protocol):
    first = client.member(name, "first", protocol, group.events)
    group.settle(client, {"first": 4}, first)
    second = client.member(name, "second", protocol, group.events)
    group.settle(client, {"first": 2, "second": 2}, first, second)
    assert revoked_from("first", client.events(first)) == {"eager": 4, "cooperative": 2}[protocol]
    client.leave(first)
    group.settle(client, {"second": 4}, second)
    client.leave(second)
    assert group.ledger.audit(client.events(second)) == []


@pytest.mark.parametrize(
    ("library", "classic"),
    [("java", "eager"), ("confluent-kafka", "cooperative"), ("franz-go", "cooperative")],
)
def test_a_group_changes_protocol_and_back(library, classic, group, broker, relay, sandbox, name):
    client = Client(library, sandbox, relay.address)
    old = client.member(name, "old", classic, group.events)
    group.settle(client, {"old": 4}, old)
    new = client.member(name, "new", "consumer", group.events)
    group.settle(client, {"old": 2, "new": 2}, old, new)
    assert sorted(it.member_type for it in described(broker, name).members) == [0, 1]
    client.leave(new)
    with broker.connect() as connection:
        wait_until(
            "a classic group",
            lambda: Member(connection, name).describe().group_state == "Stable",
            old,
        )
    group.settle(client, {"old": 4}, old)
    client.leave(old)
    assert group.ledger.audit(client.events(old)) == []


@pytest.mark.parametrize("library", WORKERS)
def test_a_static_member_comes_back_and_no_other_is_disturbed(
    library, group, broker, relay, sandbox, name
):
    client = Client(library, sandbox, relay.address)
    static = Client(library, sandbox, relay.address).with_static_members("one", f"^{name}$")
    steady = client.member(name, "steady", "consumer", group.events)
    group.settle(client, {"steady": 4}, steady)
    for life in ("first", "second"):
        member = static.member(name, life, "consumer", group.events)
        group.settle(client, {"steady": 2, life: 2}, steady, member)
        static.leave(member)
        [kept] = [it for it in described(broker, name).members if it.instance_id == "one"]
        assert kept.member_epoch == -2 and name in kept.subscribed_topic_regex
    assert revoked_from("steady", client.events(steady)) == 2

    command = [programs.built("semel"), "group", "describe", name, "--json"]
    shown = sandbox.start("describe", [*command, f"--brokers={broker.address}"]).finish()
    assert [len(it["partitions"]) for it in json.loads("".join(shown))["members"]] == [2, 2]
    client.leave(steady)
    assert group.ledger.audit(client.events(steady)) == []
