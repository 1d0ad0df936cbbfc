"""Fixtures for every suite."""

import itertools
from collections.abc import Iterator

import pytest

from harness.brokers import ApacheKafka, Broker, Semel
from harness.processes import Sandbox
from harness.wire.connection import Connection

BROKERS = [ApacheKafka.name, Semel.name]

_numbers = itertools.count()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--broker", choices=BROKERS, help="give every test this broker, and no other")
    parser.addoption("--rounds", type=int, default=1, help="repeat the cluster's faults this often")
    parser.addoption("--outage", type=int, default=35, help="stop the object store for this many s")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "broker_name" in metafunc.fixturenames:
        usual = BROKERS if metafunc.definition.get_closest_marker("both_brokers") else [Semel.name]
        chosen = metafunc.config.getoption("--broker")
        metafunc.parametrize("broker_name", [chosen] if chosen else usual, scope="module")


@pytest.fixture
def sandbox(tmp_path) -> Iterator[Sandbox]:
    with Sandbox(tmp_path) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def kafka(tmp_path_factory) -> Iterator[ApacheKafka]:
    """One for all tests, because it is slow to start."""
    with Sandbox(tmp_path_factory.mktemp("kafka")) as sandbox:
        broker = ApacheKafka(sandbox)
        broker.start()
        yield broker


@pytest.fixture(scope="module")
def semel(tmp_path_factory) -> Iterator[Semel]:
    with Sandbox(tmp_path_factory.mktemp("semel")) as sandbox:
        broker = Semel(sandbox)
        broker.start()
        yield broker
        broker.stop()


@pytest.fixture(scope="module")
def broker(request, broker_name) -> Broker:
    """Semel, or each broker in turn for a test that is marked `both_brokers`."""
    return request.getfixturevalue(broker_name)


@pytest.fixture
def connection(broker) -> Iterator[Connection]:
    with broker.connect() as connection:
        yield connection


@pytest.fixture
def name() -> str:
    """A name for a topic, a group or a transactional id, which no other test has."""
    return f"test-{next(_numbers)}"
