"""Each test runs with each client."""

import pytest

from harness.clients import WORKERS, client_named


@pytest.fixture(params=[*WORKERS, "kcat"])
def client(request, sandbox, broker):
    return client_named(request.param, sandbox, broker.address)
