"""A PostgreSQL server of its own, from Debian's packages, on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Self

from harness.brokers import HOST, free_port
from harness.processes import Process, Sandbox, wait_until

PASSWORD = "pa55-w0rd"


class Postgres:
    def __init__(self, sandbox: Sandbox, *settings: str) -> None:
        self.settings = settings
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        if not installed:
            raise RuntimeError("PostgreSQL is not installed: start the tests with interop/run")
        self._sandbox, self._bin, self.port = sandbox, installed[-1].parent, free_port()
        # Not in the sandbox, which the server's user may be unable to reach.
        self.home = Path(tempfile.mkdtemp(prefix="semel-postgres-"))
        self.as_owner: list[str] = []
        self._server: Process | None = None
        (self.home / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            # The server refuses to run as root. A change of user clears the signal, so set it anew.
            shutil.chown(self.home, "postgres")
            user = ["--reuid=postgres", "--regid=postgres", "--clear-groups"]
            self.as_owner = ["setpriv", *user, "--pdeathsig=KILL"]
        options = ["--username=semel", f"--pwfile={self.home}/password", "--auth=scram-sha-256"]
        options += ["--encoding=UTF8", "--no-locale", "--no-sync"]
        sandbox.start("initdb", self._command("initdb", *options)).finish()

    def _command(self, program: str, *options: str) -> list[str]:
        return [*self.as_owner, str(self._bin / program), "-D", f"{self.home}/data", *options]

    def program(self, name: str) -> str:
        return str(self._bin / name)

    def url(self, database: str, password: str = PASSWORD, port: int | None = None) -> str:
        return f"postgres://semel:{password}@{HOST}:{port or self.port}/{database}"

    def psql(self, database: str) -> list[str]:
        """The command that runs the statements on its input."""
        return [str(self._bin / "psql"), "-XqAt", "-vON_ERROR_STOP=1", self.url(database)]

    def query(self, database: str, statement: str) -> list[str]:
        command = [*self.psql(database), "-c", statement]
        return subprocess.check_output(command, text=True).splitlines()

    def encrypt(self, certificate: Path, key: Path) -> None:
        """Restarts it with TLS on offer."""
        self.query("postgres", "ALTER SYSTEM SET ssl = on")
        for source, name in [(certificate, "server.crt"), (key, "server.key")]:
            copy = shutil.copy(source, self.home / "data" / name)
            shutil.chown(copy, self.home.stat().st_uid)
        self.crash()
        self.start()

    def start(self) -> None:
        options = ["-h", HOST, "-p", str(self.port), "-k", "", "-c", "shared_buffers=16MB"]
        options += [f"--{setting}" for setting in self.settings]
        self._server = self._sandbox.start("postgres", self._command("postgres", *options))
        probe = [str(self._bin / "pg_isready"), "-q", "-h", HOST, "-p", str(self.port)]
        wait_until("PostgreSQL", lambda: subprocess.call(probe) == 0, self._server, interval=0.1)

    def crash(self) -> None:
        """Ends all of its processes at once, so that the next start has to recover."""
        if server := self._server:
            self._server = None
            os.kill(server.pid, signal.SIGQUIT)
            server.finish()

    def stop(self) -> None:
        """Shuts it down in good order, which waits for the readers of its slots."""
        assert self._server
        server, self._server = self._server, None
        os.kill(server.pid, signal.SIGINT)
        server.finish(timeout=15)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()
        shutil.rmtree(self.home)
