"""`payments --postgres` holds each ledger entry once, in a table with no unique index."""

import json
import os
import random
import shutil
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress

import pytest

from harness import programs
from harness.brokers import HOST
from harness.credentials import Credentials
from harness.pgbouncer import start_pgbouncer
from harness.postgres import PASSWORD, Postgres
from harness.processes import Sandbox, wait_until


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("postgres")) as sandbox, Postgres(sandbox) as server:
        yield server


class Payments:
    """A file of transfers, the entries that must come of it, and a database for them."""

    def __init__(self, sandbox, postgres, database):
        self.sandbox, self.postgres, self.database = sandbox, postgres, database
        self.file, self.url = sandbox.directory / "transfers", postgres.url(database)
        self.entries, self._balances, self._random = [], Counter(), random.Random(1)
        postgres.query("postgres", f'CREATE DATABASE "{database}"')

    def query(self, statement):
        return self.postgres.query(self.database, statement)

    def add(self, count):
        with self.file.open("a") as file:
            for _ in range(count):
                id_, book = f"t{len(self.entries)}", f"b{self._random.randrange(5)}"
                to = self._random.choice(["ann", "o'hara'); DROP TABLE ledger; --"])
                cents = self._random.randrange(1, 500)
                transfer = {"id": id_, "book": book, "from": "bank", "to": to, "cents": cents}
                print(json.dumps(transfer), file=file)
                for account, delta in [("bank", -cents), (to, cents)]:
                    self._balances[book, account] += delta
                    balance = self._balances[book, account]
                    self.entries.append(f"{id_}|{book}|{account}|{delta}|{balance}")

    def command(self, *options, data="data"):
        directory = str(self.sandbox.directory / data)
        return [programs.built("payments"), "--data-dir", directory, "--threads=2", *options]

    def start(self, *options, data="data"):
        command = self.command(*options, data=data)
        return self.sandbox.start("payments", command, env={"SEMEL_LOG": "debug"})

    def load(self, *options):
        return self.start(str(self.file), "--postgres", self.url, *options)

    def fail(self, url, status):
        command = self.command(str(self.file), "--postgres", url)
        ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert ended.returncode == status, ended.stderr
        return ended.stderr

    def check(self):
        rows = Counter(self.query("SELECT * FROM ledger"))
        entries = Counter(self.entries)
        extra, missing = (rows - entries).total(), (entries - rows).total()
        assert (extra, missing) == (0, 0)
        for log in self.sandbox.directory.glob("*.log"):
            assert PASSWORD not in log.read_text()


@pytest.fixture
def payments(sandbox, postgres, name):
    return Payments(sandbox, postgres, name)


def logged(process, words):
    return process.log.read_text().count(words)


def wait_for(process, words):
    wait_until(repr(words), lambda: logged(process, words), process, interval=0.002)


def test_kills_and_database_crashes(payments, postgres):
    payments.add(20_000)
    choices = random.Random(2)
    for kill in range(12):
        process = payments.load("--max-round-size=1KiB")
        wait_for(process, "the sink stored a batch")
        time.sleep(choices.uniform(0, 0.01))
        process.check_alive()
        process.kill()
        if kill == 5:
            postgres.crash()
            postgres.start()

    process = payments.load("--max-round-size=32KiB")
    wait_for(process, "the sink stored a batch")
    postgres.crash()
    wait_for(process, "the sink will try again")
    postgres.start()
    process.finish()
    payments.check()


def test_two_instances_overlap(payments, postgres, sandbox):
    payments.add(10)
    payments.load().finish()
    payments.add(10_000)
    payments.start(str(payments.file)).finish()
    # A directory has one owner, so the second instance reads a copy of the log.
    shutil.copytree(sandbox.directory / "data", sandbox.directory / "twin")

    # Neither can write until both have read the same position.
    gate = sandbox.start("psql", postgres.psql(payments.database))
    gate.send("BEGIN; LOCK semel_positions IN EXCLUSIVE MODE; SELECT 'locked';\n")
    wait_until("the lock", gate.lines, gate)
    options = ["--drain", "--postgres", payments.url]
    instances = [payments.start(*options, data=data) for data in ["data", "twin"]]
    for instance in instances:
        wait_for(instance, "the sink resumes")
    for process in [gate, *instances]:
        process.finish()
    payments.check()
    assert sum(logged(instance, "stands by") for instance in instances) > 0


def relay(listener, port, lost):
    """Passes one connection at a time on, and cuts the first in place of a batch's commit reply."""

    def requests(client, server):
        with suppress(OSError):
            while data := client.recv(1 << 16):
                server.sendall(data)
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)

    with suppress(OSError):
        while True:
            with listener.accept()[0] as client, socket.create_connection((HOST, port)) as server:
                threading.Thread(target=requests, args=(client, server), daemon=True).start()
                has_inserted = False
                while data := server.recv(1 << 16):
                    has_inserted |= b"INSERT 0" in data
                    if has_inserted and b"COMMIT\0" in data and not lost.is_set():
                        lost.set()
                        client.shutdown(socket.SHUT_RDWR)
                        break
                    client.sendall(data)


def test_a_lost_commit_reply(payments, postgres):
    payments.add(100)
    lost = threading.Event()
    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=relay, args=(listener, postgres.port, lost), daemon=True).start()
        payments.url = postgres.url(payments.database, port=listener.getsockname()[1])
        payments.load().finish()
    assert lost.is_set()
    payments.check()


def test_a_refused_row_and_another_incarnation(payments, sandbox):
    payments.add(1)
    payments.load().finish()
    payments.query("ALTER TABLE ledger ADD CONSTRAINT cap CHECK (id <> 't40')")
    payments.add(50)
    error = payments.fail(payments.url, 0)
    assert "2 records could not be processed" in error and "check constraint" in error
    kept = [entry for entry in payments.entries if not entry.startswith("t40|")]
    assert sorted(payments.query("TABLE ledger")) == sorted(kept)

    payments.query("ALTER TABLE ledger DROP CONSTRAINT cap; TRUNCATE ledger, semel_positions")
    payments.load().finish()
    shutil.rmtree(sandbox.directory / "data")
    assert "another incarnation of topic ledger" in payments.fail(payments.url, 1)
    payments.check()


def test_mistakes_in_the_url_are_named_without_the_password(payments, postgres):
    payments.add(1)
    for url, status, words in [
        (postgres.url(payments.database, password="s3cret"), 1, "authentication failed"),
        (postgres.url("absent"), 1, "does not exist"),
        (f"{payments.url}?sslmode=require", 1, "TLS"),
        (f"host={HOST} port={postgres.port} password=a s3cret=b", 2, "URL is not valid"),
    ]:
        error = payments.fail(url, status)
        assert words in error and "s3cret" not in error and PASSWORD not in error


def test_tls_needs_a_certificate_that_is_trusted(sandbox, name, monkeypatch):
    credentials = Credentials(sandbox.directory)
    with Postgres(sandbox) as postgres:
        postgres.encrypt(credentials.certificate, credentials.key)
        payments = Payments(sandbox, postgres, name)
        payments.add(3)
        payments.url += "?sslmode=require"
        assert "certificate" in payments.fail(payments.url, 1)
        monkeypatch.setenv("SSL_CERT_FILE", str(credentials.authority))
        payments.fail(payments.url, 0)
        payments.check()


def test_the_url_decides_about_tls(sandbox: Sandbox, name: str) -> None:
    credentials = Credentials(sandbox.directory)
    (sandbox.directory / "other").mkdir()
    ours, other = credentials.authority, Credentials(sandbox.directory / "other").authority
    with Postgres(sandbox) as postgres:
        shutil.copy(ours, postgres.home / "clients.crt")
        postgres.query("postgres", f"ALTER SYSTEM SET ssl_ca_file = '{postgres.home}/clients.crt'")
        postgres.encrypt(credentials.certificate, credentials.key)
        payments = Payments(sandbox, postgres, name)
        payments.query(
            "CREATE TABLE seen (how text); CREATE FUNCTION note() RETURNS event_trigger AS $$ BEGIN"
            " INSERT INTO seen SELECT concat(ssl, client_dn) FROM pg_stat_ssl"
            " WHERE pid = pg_backend_pid(); END $$ LANGUAGE plpgsql;"
            "CREATE EVENT TRIGGER note ON ddl_command_start EXECUTE FUNCTION note()"
        )
        payments.add(1)
        # The certificate is for the address, and not for this name.
        url, misnamed = payments.url, payments.url.replace(HOST, "localhost")
        client = f"sslcert={credentials.certificate}&sslkey={credentials.key}"

        def how(address: str) -> list[str]:
            payments.fail(address, 0)
            return sorted(set(payments.query("DELETE FROM seen RETURNING how")))

        assert how(url) == how(f"{url}?sslmode=prefer") == ["t"]
        assert how(f"{url}?sslmode=disable") == how(f"{url}?sslmode=allow") == ["f"]
        assert how(f"{url}?sslmode=verify-full&sslrootcert={ours}&{client}") == ["t/CN=server"]
        for mode in ["require", "verify-ca"]:
            assert how(f"{misnamed}?hostaddr={HOST}&sslmode={mode}&sslrootcert={ours}") == ["t"]
            assert "certificate" in payments.fail(f"{url}?sslmode={mode}&sslrootcert={other}", 1)
        full = f"{misnamed}?hostaddr={HOST}&sslmode=verify-full&sslrootcert={ours}"
        assert "not valid for name" in payments.fail(full, 1)
        assert "certificate" in payments.fail(f"{url}?sslrootcert=system", 1)

        rules = postgres.home / "data" / "pg_hba.conf"
        rules.write_text(f"hostssl all all {HOST}/32 scram-sha-256\n")
        postgres.encrypt(ours, ours.with_suffix(".key"))
        assert how(f"{url}?sslmode=allow") == ["t"]
        # The server's certificate is now self-signed.
        assert how(f"{url}?sslmode=verify-ca&sslrootcert={ours}") == ["t"]
        assert "certificate" in payments.fail(f"{url}?sslmode=verify-ca&sslrootcert={other}", 1)
        payments.check()


def test_batches_shrink_to_fit_a_statement_timeout(payments: Payments) -> None:
    payments.add(1)
    payments.load().finish()
    payments.add(300)
    payments.start(str(payments.file)).finish()
    payments.query(
        "CREATE FUNCTION slow() RETURNS trigger AS $$ BEGIN PERFORM pg_sleep(0.001); RETURN new;"
        " END $$ LANGUAGE plpgsql;"
        "CREATE TRIGGER slow BEFORE INSERT ON ledger FOR EACH ROW EXECUTE FUNCTION slow()"
    )
    payments.url += "?options=-c%20statement_timeout%3D300"
    process = payments.load()
    process.finish()
    assert logged(process, "statement timeout") > 0
    payments.check()


def test_an_idle_sink_fills_the_gap_after_a_failover(sandbox: Sandbox, name: str) -> None:
    with Postgres(sandbox) as postgres:
        payments, data = Payments(sandbox, postgres, name), postgres.home / "data"
        payments.add(1)
        payments.load().finish()
        postgres.crash()
        subprocess.run(["cp", "-a", data, postgres.home / "behind"], check=True)
        postgres.start()
        payments.add(49)
        payments.start(str(payments.file)).finish()
        process = payments.start("--postgres", payments.url)

        def is_full() -> bool:
            return payments.query("SELECT count(*) FROM ledger") == ["100"]

        wait_until("all rows", is_full, process)
        postgres.crash()
        shutil.rmtree(data)
        (postgres.home / "behind").rename(data)
        postgres.start()
        wait_until("all rows again", is_full, process, timeout=20)
        payments.check()


def test_pgbouncer_in_transaction_mode(
    payments: Payments, postgres: Postgres, sandbox: Sandbox
) -> None:
    payments.url = postgres.url(payments.database, port=start_pgbouncer(sandbox, postgres, 1))
    for _ in range(5):
        payments.add(20)
        payments.load().finish()
    payments.check()
    left = (
        "SELECT current_setting('idle_in_transaction_session_timeout'), count(*)"
        " FROM pg_prepared_statements"
    )
    command = [*postgres.psql(payments.database)[:-1], payments.url, "-c", left]
    assert subprocess.check_output(command, text=True) == "0|0\n"


@pytest.mark.parametrize("is_pooled", [False, True])
def test_tables(payments: Payments, postgres: Postgres, sandbox: Sandbox, is_pooled: bool) -> None:
    port = start_pgbouncer(sandbox, postgres, 3) if is_pooled else None
    command = [os.environ["SEMEL_SINK_TESTS"], "postgres::", "--ignored"]
    log, url = sandbox.directory / "log", postgres.url(payments.database, port=port)
    run = sandbox.start("sinks", command, output=log, log=log, env={"INTEROP_POSTGRES": url})
    assert "running 0 tests" not in run.finish()
