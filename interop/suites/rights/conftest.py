"""Both brokers, with an administrator and users who have no rights yet."""

from dataclasses import dataclass

import pytest

from harness.brokers import HOST, ApacheKafka, Broker, Semel, free_port
from harness.processes import Sandbox
from harness.wire.connection import Connection

PASSWORD = "secret"
USERS = ["admin", "job", *(f"user{number}" for number in range(40))]


@dataclass
class Guarded:
    broker: Broker
    port: int
    """Where users log in."""

    password = PASSWORD

    def connect(self, user: str) -> Connection:
        return Connection(HOST, self.port).log_in(user, PASSWORD)


@pytest.fixture(scope="session")
def guarded_semel(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("guarded-semel")) as sandbox:
        users = sandbox.directory / "users"
        users.write_text("admins=admin\n" + "".join(f"{user}:{PASSWORD}\n" for user in USERS))
        broker = Semel(sandbox, [f"--users-file={users}"])
        broker.start()
        yield Guarded(broker, broker.port)
        broker.stop()


@pytest.fixture(scope="session")
def guarded_kafka(tmp_path_factory):
    ports = {name: free_port() for name in ("PLAINTEXT", "CONTROLLER", "GUARDED")}
    listeners = ",".join(f"{name}://{HOST}:{port}" for name, port in ports.items())
    logins = " ".join(f'user_{user}="{PASSWORD}"' for user in USERS)
    settings = {
        "advertised.listeners": listeners,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "controller.quorum.voters": f"1@{HOST}:{ports['CONTROLLER']}",
        "listener.name.guarded.plain.sasl.jaas.config": (
            f"org.apache.kafka.common.security.plain.PlainLoginModule required {logins};"
        ),
        "listener.security.protocol.map": (
            "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,GUARDED:SASL_PLAINTEXT"
        ),
        "listeners": listeners,
        "sasl.enabled.mechanisms": "PLAIN",
        "super.users": "User:ANONYMOUS;User:admin",
    }
    with Sandbox(tmp_path_factory.mktemp("guarded-kafka")) as sandbox:
        broker = ApacheKafka(sandbox, settings, port=ports["PLAINTEXT"])
        broker.start()
        yield Guarded(broker, ports["GUARDED"])
