"""Asks the HTTP server of a job or a broker."""

import json
import re
from http.client import HTTPConnection
from typing import Any, Self

from harness.processes import PATIENCE_SECONDS, Process, wait_until


class Console:
    """That of a process which was started with `--http`."""

    def __init__(self, process: Process) -> None:
        def announced() -> list[str]:
            return re.findall(r"console on http://(\S+)/", process.log.read_text())

        self.process = process
        self.address = wait_until("the console", announced, process)[-1]
        self.url = f"http://{self.address}/"

    def get(self, path: str, **headers: str) -> tuple[int, str]:
        connection = HTTPConnection(self.address, timeout=PATIENCE_SECONDS)
        try:
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def json(self, path: str) -> Any:
        status, body = self.get(path)
        assert status == 200, body
        return json.loads(body)

    def metric(self, name: str) -> float | None:
        """The sum of its samples, if it has any."""
        values = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", self.get("/metrics")[1], re.MULTILINE)
        return sum(map(float, values)) if values else None

    def wait_until_ready(self) -> Self:
        wait_until("it to be ready", lambda: self.get("/readyz")[0] == 200, self.process)
        return self
