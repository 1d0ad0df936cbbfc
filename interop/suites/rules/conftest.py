"""A topic, a producer and a group of each test's own."""

import pytest

from harness.wire.group import Member
from harness.wire.producer import Producer
from harness.wire.topic import Topic


@pytest.fixture
def topic(connection, name) -> Topic:
    return Topic(connection, name).create(2)


@pytest.fixture
def idempotent(connection) -> Producer:
    return Producer(connection).init()


@pytest.fixture
def transactional(connection, name) -> Producer:
    return Producer(connection, name).init()


@pytest.fixture
def modern(connection, name) -> Producer:
    """A transactional producer with the request versions of KIP-890."""
    connection.versions.update(Produce=12, InitProducerId=5, TxnOffsetCommit=5, EndTxn=5)
    return Producer(connection, name).init()


@pytest.fixture
def member(connection, name) -> Member:
    return Member(connection, name).find_coordinator()


@pytest.fixture
def other_connection(broker):
    with broker.connect() as connection:
        yield connection
