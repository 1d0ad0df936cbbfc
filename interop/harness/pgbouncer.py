"""PgBouncer in transaction mode, in front of a test's PostgreSQL, on loopback."""

import shutil
import socket
from contextlib import suppress

from harness.brokers import HOST, free_port
from harness.postgres import PASSWORD, Postgres
from harness.processes import Sandbox, wait_until


def start_pgbouncer(sandbox: Sandbox, postgres: Postgres, sessions: int) -> int:
    """Gives its port. All its clients take turns on this many sessions."""
    port = free_port()
    users, settings = (postgres.home / f"pgbouncer-{port}.{it}" for it in ("users", "ini"))
    users.write_text(f'"semel" "{PASSWORD}"\n')
    settings.write_text(
        f"[databases]\n* = host={HOST} port={postgres.port}\n"
        f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {users}\n"
        f"pool_mode = transaction\ndefault_pool_size = {sessions}\nserver_round_robin = 1\n"
    )
    program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
    process = sandbox.start("pgbouncer", [*postgres.as_owner, program, str(settings)])

    def listens() -> bool:
        with suppress(OSError), socket.create_connection((HOST, port)):
            return True
        return False

    wait_until("PgBouncer", listens, process)
    return port
