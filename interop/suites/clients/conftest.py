"""Each client in turn, and a broker that can crash between doing a thing and saying so."""

from collections.abc import Iterator

import pytest

from harness.brokers import ApacheKafka, Broker, Semel
from harness.clients import WORKERS, client_named
from harness.processes import Sandbox
from harness.relay import Relay


@pytest.fixture(scope="module")
def relay() -> Iterator[Relay]:
    with Relay() as relay:
        yield relay


@pytest.fixture(scope="module")
def broker(broker_name, relay, tmp_path_factory) -> Iterator[Broker]:
    with Sandbox(tmp_path_factory.mktemp(broker_name)) as sandbox:
        if broker_name == Semel.name:
            broker = Semel(sandbox, [f"--advertise={relay.address}"])
        else:
            broker = ApacheKafka(sandbox, {"advertised.listeners": f"PLAINTEXT://{relay.address}"})
        relay.forward_to(broker.port)
        broker.start()
        yield broker
        broker.stop()


@pytest.fixture(params=[*WORKERS, "kcat"])
def client(request, sandbox, relay, broker):
    return client_named(request.param, sandbox, relay.address)
