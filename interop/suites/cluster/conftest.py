from collections.abc import Iterator
from contextlib import ExitStack

import pytest

from harness.cluster import Cluster
from harness.processes import Sandbox


@pytest.fixture(scope="package")
def cluster(tmp_path_factory) -> Iterator[Cluster]:
    with ExitStack() as closing:
        sandbox = closing.enter_context(Sandbox(tmp_path_factory.mktemp("cluster")))
        yield Cluster(sandbox, closing)
