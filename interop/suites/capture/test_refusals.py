"""What cannot be followed is refused, with a cure that works."""

import shutil
import subprocess

from harness.capture import SETTINGS, Capture
from harness.credentials import Credentials
from harness.postgres import PASSWORD, Postgres
from harness.processes import Sandbox

TABLE = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)"


def test_tables_that_cannot_be_followed_are_not_published(capture: Capture) -> None:
    keyed = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL CONSTRAINT i UNIQUE)"
    for create, words in [
        ("SELECT", "does not exist"),
        ("CREATE TABLE t (id int)", "ADD PRIMARY KEY"),
        ("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE)", "NOT DEFERRABLE"),
        ("CREATE UNLOGGED TABLE t (id int PRIMARY KEY)", "SET LOGGED"),
        (f"{keyed}; ALTER TABLE t REPLICA IDENTITY NOTHING", "IDENTITY DEFAULT"),
        (f"{keyed}; ALTER TABLE t REPLICA IDENTITY USING INDEX i", "IDENTITY DEFAULT"),
        ("CREATE TABLE t (id int PRIMARY KEY GENERATED ALWAYS AS (1) STORED)", "generated"),
        ("CREATE VIEW t AS SELECT 1 id", "not a plain"),
    ]:
        capture.sql(f"SET client_min_messages = error; DROP TABLE IF EXISTS t; {create}")
        assert words in capture.refusal()
    assert capture.sql("SELECT * FROM pg_publication") == capture.slot_has("1") == []


def test_a_role_gets_by_with_the_printed_sql(capture: Capture) -> None:
    role = capture.database
    capture.sql(TABLE, f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    capture.url = capture.url.replace("semel:", f"{role}:")
    assert f'ALTER ROLE "{role}" REPLICATION' in capture.refusal()
    capture.sql(f"ALTER ROLE {role} REPLICATION")
    assert f'CREATE PUBLICATION "{capture.slot}" FOR TABLE ONLY public.t' in capture.refusal()
    setup = subprocess.check_output(capture.command("--print-setup"), text=True).splitlines()
    assert any("--topic 't' " in it and "cleanup.policy=compact" in it for it in setup)
    capture.sql(*(line[1:] for line in setup if line.startswith("#  ")))
    capture.check()
    for change, words in [
        ("SET TABLE t WHERE (id > 1)", "rows or columns"),
        ("SET (publish = 'insert')", "some changes"),
    ]:
        capture.sql(f"ALTER PUBLICATION {capture.slot} {change}")
        assert words in capture.refusal()


def test_a_slot_that_has_lost_changes(capture: Capture) -> None:
    capture.sql(TABLE)
    capture.check()
    for number, (damage, words) in enumerate(
        [
            (f"pg_replication_slot_advance('{capture.slot}', pg_current_wal_lsn())", "past the"),
            (f"pg_drop_replication_slot('{capture.slot}')", "is gone"),
        ]
    ):
        capture.sql(f"UPDATE t SET id = {10 + number} WHERE id = {1 + number}", f"SELECT {damage}")
        error = capture.refusal()
        assert words in error and "--drop-slot" in error
        capture.run("--drop-slot")
        assert capture.sql("SELECT * FROM pg_publication") == capture.slot_has("1") == []
        capture.check()
        assert len(capture.records("t")) == 4 + 2 * number

    backup = shutil.copytree(capture.data, capture.sandbox.directory / "backup")
    capture.sql("DELETE FROM t")
    capture.check()
    capture.data = backup
    assert "from a backup" in capture.refusal()


def test_a_row_that_does_not_fit_stops_the_source_and_leaves_no_slot(capture: Capture) -> None:
    capture.sql("CREATE TABLE t (id int PRIMARY KEY, j jsonb)")
    capture.sql("INSERT INTO t VALUES (7, '[0.12345678901234567890123]')")
    assert "table public.t, key id=7: column `j`: 0.1234567890123456789" in capture.refusal()
    assert capture.slot_has("1") == []


def test_another_server(capture: Capture, sandbox: Sandbox) -> None:
    capture.sql(TABLE)
    capture.check()
    first = capture.url
    capture.url = first.replace(capture.database, "postgres")
    assert "another database" in capture.refusal()
    capture.url = first.replace(PASSWORD, "s3cret")
    error = capture.refusal()
    assert "authentication failed" in error and "s3cret" not in error
    capture.url = f"{first}?sslmode=require"
    assert "no TLS" in capture.refusal()

    with Postgres(sandbox) as other:
        twin = Capture(sandbox, other, capture.database)
        twin.sql(TABLE)
        assert "SET wal_level = logical" in twin.refusal()
        other.settings = (*SETTINGS, "max_slot_wal_keep_size=0")
        credentials = Credentials(sandbox.directory)
        other.encrypt(credentials.certificate, credentials.key)
        twin.url += (
            f"?sslmode=verify-ca&sslrootcert={credentials.authority}&channel_binding=require"
        )
        assert "another database" in twin.refusal()
        twin.run("--drop-slot")
        twin.check()
        for _ in range(2):
            twin.sql("UPDATE t SET id = id + 2", "SELECT pg_switch_wal()", "CHECKPOINT")
        assert "invalidated" in twin.refusal()
