"""Child processes that cannot outlive the tests, and waiting for conditions."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

PATIENCE_SECONDS = 90.0
LOG_TAIL_LINES = 30

T = TypeVar("T")


class Process:
    """A child whose output is appended to files, which several children may share."""

    def __init__(
        self, command: Sequence[str], output: Path, log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.output, self.log = output, log
        with output.open("ab") as stdout, log.open("ab") as stderr:
            self._child = subprocess.Popen(
                # The kernel ends the child even if the tests are themselves killed.
                ["setpriv", "--pdeathsig", "KILL", *command],
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                env={**os.environ, **(env or {})},
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    def send(self, text: str) -> None:
        """Writes to standard input."""
        assert self._child.stdin
        self.check_alive()
        self._child.stdin.write(text.encode())
        self._child.stdin.flush()

    def lines(self) -> list[str]:
        """The whole lines of output so far."""
        whole, _, _ = self.output.read_bytes().rpartition(b"\n")
        return whole.decode().splitlines()

    def check_alive(self) -> None:
        if (status := self._child.poll()) is not None:
            raise AssertionError(f"a process ended early with status {status}\n{self.log_tail()}")

    def finish(self, timeout: float = PATIENCE_SECONDS) -> list[str]:
        """Closes standard input, waits for success, and gives the output."""
        assert self._child.stdin
        self._child.stdin.close()
        self._await_end(timeout)
        if self._child.returncode != 0:
            raise AssertionError(f"exit status {self._child.returncode}\n{self.log_tail()}")
        return self.lines()

    def terminate(self) -> None:
        """Asks it to stop, with SIGTERM."""
        self._child.send_signal(signal.SIGTERM)

    def freeze(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def wake(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def failure(self) -> str:
        """Waits for it to fail with status 1, and gives its last words."""
        self._await_end(PATIENCE_SECONDS)
        if self._child.returncode != 1:
            raise AssertionError(f"exit status {self._child.returncode}\n{self.log_tail()}")
        return self.log.read_text().splitlines()[-1]

    def _await_end(self, timeout: float) -> None:
        what = f"process {self.pid} to end"
        wait_until(what, lambda: self._child.poll() is not None, blame=self, timeout=timeout)

    def kill(self) -> None:
        """Ends it with SIGKILL, if it is still running."""
        self._child.kill()
        self._child.wait()
        assert self._child.stdin
        with suppress(BrokenPipeError):
            self._child.stdin.close()

    def log_tail(self) -> str:
        tail = self.log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]
        return "\n".join([f"--- the end of {self.log}", *tail])


class Sandbox:
    """A directory and the processes started for it, which are all killed at the end."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._started: list[Process] = []

    def start(
        self,
        name: str,
        command: Sequence[str],
        *,
        output: Path | None = None,
        log: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Process:
        stem = self.directory / f"{len(self._started):02}-{name}"
        output, log = output or stem.with_suffix(".out"), log or stem.with_suffix(".log")
        self._started.append(Process(command, output, log, env))
        return self._started[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self._started):
            process.kill()


def wait_until(
    what: str,
    condition: Callable[[], T | None],
    *alive: Process,
    blame: Process | None = None,
    interval: float = 0.02,
    timeout: float = PATIENCE_SECONDS,
) -> T:
    """Gives the first true value of `condition`. Fails at once if one of `alive` ends."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        for process in alive:
            process.check_alive()
        if time.monotonic() > deadline:
            logs = [process.log_tail() for process in (*alive, blame) if process]
            raise AssertionError("\n".join([f"gave up waiting for {what}", *logs]))
        time.sleep(interval)
    return value
