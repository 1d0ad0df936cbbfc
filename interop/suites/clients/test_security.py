"""TLS with SASL."""

import pytest

from harness.brokers import Semel
from harness.checker import Ledger
from harness.clients import MECHANISMS, client_named
from harness.credentials import Credentials
from harness.processes import wait_until


@pytest.mark.parametrize("library", MECHANISMS)
def test_only_the_right_password_gets_in(library, sandbox):
    credentials = Credentials(sandbox.directory)
    broker = Semel(sandbox, credentials.server_flags())
    broker.start()
    ledger, client = Ledger(), client_named(library, sandbox, broker.address, credentials)
    client.produce("secrets", ledger.issue(100))

    password, credentials.password = credentials.password, "a-wrong-guess"
    intruder = client_named(library, sandbox, broker.address, credentials).producer("secrets")
    intruder.send("key forged\n" * 200)
    wait_until("a refusal", lambda: "password" in intruder.log.read_text(), blame=intruder)
    intruder.kill()

    assert ledger.audit(client.reader("secrets").finish()) == []
    broker.stop()
    log = broker.process.log.read_text()
    assert password not in log and credentials.password not in log
