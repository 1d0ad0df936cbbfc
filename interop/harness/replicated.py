"""An example job that moves from machine to machine, with nothing but its replica in common."""

import itertools
import shutil
import urllib.request
from collections.abc import Sequence

from harness import programs, stores
from harness.brokers import HOST, free_port
from harness.processes import Sandbox, wait_until
from harness.switch import Switch

_numbers = itertools.count()


class Machine:
    """One process on a directory of its own. Its clients come through the switch."""

    def __init__(
        self, sandbox: Sandbox, job: str, store_port: int, switch: Switch, flags: Sequence[str]
    ) -> None:
        self._switch, self._port, self._http = switch, free_port(), free_port()
        self.data = sandbox.directory / f"{job}-{next(_numbers)}"
        places = [f"--data-dir={self.data}", f"--http={HOST}:{self._http}"]
        places += [f"--listen={HOST}:{self._port}", f"--advertise={HOST}:{switch.port}"]
        env = stores.environment(store_port) | {"SEMEL_LOG": "info"}
        self.process = sandbox.start(job, [programs.built(job), *places, *flags], env=env)

    def has_logged(self, words: str) -> bool:
        return words in self.process.log.read_text()

    def serves(self) -> bool:
        """Once it does, the switch turns to it."""
        if is_listening := self.has_logged("listening on"):
            self._switch.turn_to(self._port)
        return is_listening

    def await_service(self, timeout: float = 90) -> None:
        wait_until("the job to serve", self.serves, self.process, timeout=timeout)

    def metric(self, name: str, label: str = "") -> float:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{HOST}:{self._http}/metrics") as page:
            lines = page.read().decode().splitlines()
        samples = [it for it in lines if it.startswith(name + "{") and label in it]
        assert samples, f"there is no {name}"
        return sum(float(sample.split()[-1]) for sample in samples)

    def destroy(self) -> None:
        self.process.check_alive()
        self.process.kill()
        shutil.rmtree(self.data)
