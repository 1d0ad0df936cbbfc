"""The suite of `client/tests/backends`, on three brokers of Apache Kafka."""

import base64
import json
import os
import subprocess
import time

from harness.brokers import HOST, ApacheKafka, free_port, new_cluster_id
from harness.processes import Sandbox, wait_until

NODES = (1, 2, 3)


def start_cluster(sandbox: Sandbox) -> tuple[str, str]:
    """Gives an address where all is allowed, and one where a token logs in and nothing is."""
    cluster, controller = new_cluster_id(), f"{HOST}:{free_port()}"
    brokers, guarded = [], []
    for node in NODES:
        port = free_port()
        guarded.append(f"{HOST}:{free_port()}")
        listeners = f"PLAINTEXT://{HOST}:{port},SASL_PLAINTEXT://{guarded[-1]}"
        if node == 1:
            listeners += f",CONTROLLER://{controller}"
        settings = {
            "node.id": str(node),
            "process.roles": "broker,controller" if node == 1 else "broker",
            "controller.quorum.voters": f"1@{controller}",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"
            ),
            "broker.session.timeout.ms": "30000",
            "default.replication.factor": "3",
            "transaction.state.log.min.isr": "2",
            "transaction.state.log.replication.factor": "3",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": (
                "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
                'unsecuredLoginStringClaim_sub="broker";'
            ),
        }
        brokers.append(ApacheKafka(sandbox, settings, cluster_id=cluster, port=port))
        brokers[-1].launch()

    def is_whole() -> bool:
        if not all(broker.is_ready() for broker in brokers):
            return False
        with brokers[0].connect() as connection:
            return len(connection.call("Metadata", topics=[]).brokers) == len(NODES)

    wait_until("the cluster to form", is_whole, *(it.process for it in brokers), interval=0.5)
    return brokers[0].address, guarded[0]


def unsigned_token(user: str) -> str:
    """What Kafka's validator for development accepts."""
    now = int(time.time())
    parts = [{"alg": "none"}, {"sub": user, "iat": now - 60, "exp": now + 3600}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in parts]
    return "".join(f"{part.rstrip('=')}." for part in encoded)


def test_the_clients_behave_as_on_the_built_in_broker(sandbox):
    brokers, guarded = start_cluster(sandbox)
    places = {
        "INTEROP_BROKERS": brokers,
        "INTEROP_OAUTH_BROKERS": guarded,
        "INTEROP_TOKEN": unsigned_token("guest"),
    }
    command = [os.environ["SEMEL_CLIENT_TESTS"], "apache::", "--ignored", "--test-threads=4"]
    run = subprocess.run(command, env={**os.environ, **places}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "running 0 tests" not in run.stdout
