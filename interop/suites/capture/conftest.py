from collections.abc import Iterator

import pytest

from harness.capture import SETTINGS, Capture
from harness.postgres import Postgres
from harness.processes import Sandbox


@pytest.fixture(scope="package")
def postgres(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Postgres]:
    directory = tmp_path_factory.mktemp("postgres")
    with Sandbox(directory) as sandbox, Postgres(sandbox, *SETTINGS) as server:
        yield server


@pytest.fixture
def capture(sandbox: Sandbox, postgres: Postgres, name: str) -> Capture:
    return Capture(sandbox, postgres, name.replace("-", "_"))
