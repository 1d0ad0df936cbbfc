"""Whatever is done to a table, its topic follows."""

import json
import time
from pathlib import Path

import pytest

from harness.capture import Capture
from harness.processes import wait_until

BOTH = ["--table=t", "--changes=c=t"]
LARGE = "(SELECT string_agg(md5(n::text || {}), '') FROM generate_series(1, 300) n)"

TYPES = [
    ("bool", "true", True),
    ("int8", "-9223372036854775808", -(2**63)),
    ("float8", "0.1::float8 + 0.2", 0.30000000000000004),
    ("float4", "'NaN'", "NaN"),
    ("numeric", "12345678901234567890.1234567890", "12345678901234567890.1234567890"),
    ("text", r"E'tab\t é \\ \"'", 'tab\t é \\ "'),
    ("bytea", r"'\x00ff5c'", [0, 255, 92]),
    ("uuid", "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("date", "'2026-03-04'", "2026-03-04"),
    ("time", "'05:06:07.25'", "05:06:07.25"),
    ("timestamp", "'2026-03-04 05:06:07'", "2026-03-04T05:06:07"),
    ("timestamptz", "'2026-03-04 05:06:07.000001+02'", "2026-03-04T03:06:07.000001Z"),
    ("interval", "'1 year 2 days 3 hours'", "P1Y2DT3H"),
    ("jsonb", """'{"a": [1, 2.5, null]}'""", {"a": [1, 2.5, None]}),
    ("int4[]", "'[0:1][1:2]={{1,2},{3,NULL}}'", [[1, 2], [3, None]]),
    ("text[]", """ARRAY['a,b', 'NULL', '', '{"}', NULL]""", ["a,b", "NULL", "", '{"}', None]),
    ("mood", "'glad'", "glad"),
    ("amounts", "'{5,6}'", [5, 6]),
    ("text", "NULL", None),
]


def test_the_copy_and_the_stream_agree_on_every_type(capture: Capture) -> None:
    odd = ["datestyle = 'German'", "timezone = 'Asia/Tokyo'", "bytea_output = escape"]
    odd += ["extra_float_digits = -3", "intervalstyle = sql_standard"]
    columns = ", ".join(f"c{place} {type_}" for place, (type_, _, _) in enumerate(TYPES))
    name, values = '"My Schema"."a""b"', ", ".join(value for _, value, _ in TYPES)
    capture.sql(
        "CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN amount AS int8",
        'CREATE DOMAIN amounts AS amount[]; CREATE SCHEMA "My Schema"',
        f'CREATE TABLE {name} (id int, "Zone" text, {columns}, PRIMARY KEY ("Zone", id))',
        f"INSERT INTO {name} VALUES (1, 'z', {values})",
        *(f"ALTER DATABASE {capture.database} SET {setting}" for setting in odd),
    )
    capture.options = [f"--table=t={name}"]
    capture.drain()
    began = time.time() * 1000
    capture.sql(f"INSERT INTO {name} VALUES (2, 'z', {values})")
    ended = time.time() * 1000
    capture.drain()
    row = {f"c{place}": value for place, (_, _, value) in enumerate(TYPES)}
    assert capture.rows("t") == {f'["z",{id_}]': row | {"id": id_, "Zone": "z"} for id_ in (1, 2)}
    assert began - 1 <= max(it["timestamp"] for it in capture.records("t")) <= ended
    assert "compact" in capture.semel("topic", "describe", "t")


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_large_values_changed_keys_and_truncate(capture: Capture, identity: str) -> None:
    capture.options = BOTH
    capture.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text)",
        f"ALTER TABLE t ALTER body SET STORAGE EXTERNAL, REPLICA IDENTITY {identity}",
        f"INSERT INTO t SELECT i, 0, {LARGE.format('i')} FROM generate_series(1, 5) i",
    )
    capture.check()
    capture.sql(
        "UPDATE t SET n = 1",
        "UPDATE t SET id = -1 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2;"
        "UPDATE t SET id = 2 WHERE id = -1",
        f"INSERT INTO t VALUES (6, 0, {LARGE.format(6)}); UPDATE t SET n = 2 WHERE id = 6",
        "DELETE FROM t WHERE id = 3",
    )
    assert "copying" not in capture.check()
    assert len(capture.records("t")) == len(capture.records("c")) == 5 + 5 + 6 + 2 + 1
    capture.sql("INSERT INTO t VALUES (7); TRUNCATE t; INSERT INTO t VALUES (1, 9)")
    assert "copying" not in capture.check()


def test_columns_tables_and_the_publication_change(capture: Capture) -> None:
    capture.options = BOTH
    create = "CREATE TABLE t (id int PRIMARY KEY, n int)"
    capture.sql(create, "INSERT INTO t SELECT i, i FROM generate_series(1, 4) i")
    capture.check()
    for change in [
        "ALTER TABLE t ADD note text DEFAULT 'old'; INSERT INTO t VALUES (5, 5, 'new')",
        "ALTER TABLE t ALTER n TYPE int USING n * 2",
        "ALTER TABLE t ALTER n TYPE text, DROP note",
        f"ALTER PUBLICATION {capture.slot} DROP TABLE t; DELETE FROM t WHERE id = 2",
        f"DROP PUBLICATION {capture.slot}; DELETE FROM t WHERE id = 3",
        f"DROP TABLE t; {create}; INSERT INTO t VALUES (1, 1), (9, 9)",
    ]:
        capture.sql(change)
        assert "copying table public.t again" in capture.check(), change

    # The tables that stay lose no change while another is added, left out, and added again.
    capture.sql("CREATE TABLE u AS TABLE t; ALTER TABLE u ADD PRIMARY KEY (id)")
    before = len(capture.records("c"))
    for more in [["--table=u"], [], ["--table=u"]]:
        capture.sql("UPDATE t SET n = n + 1", "UPDATE t SET n = n + 1", "UPDATE u SET n = n + 1")
        capture.options = BOTH + more
        capture.check()
    assert capture.rows("u") == capture.table("u")
    assert len(capture.records("c")) == before + 12


def test_a_running_job_notices_what_the_log_does_not_say(capture: Capture) -> None:
    capture.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    job = capture.start()
    capture.await_slot(job)
    capture.sql("ALTER TABLE t ADD n int DEFAULT 7")
    wait_until("a copy", lambda: job.log.read_text().count("following") == 2, job)
    capture.await_slot(job)
    capture.sql("ALTER TABLE t RENAME n TO m; UPDATE t SET m = 8 WHERE id = 1")
    capture.await_slot(job)
    job.kill()
    assert capture.rows("t") == {"1": {"id": 1, "m": 8}, "2": {"id": 2, "m": 7}}


def test_partitions(capture: Capture) -> None:
    capture.options = BOTH
    capture.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int DEFAULT 0) PARTITION BY RANGE (id)",
        "CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (10); INSERT INTO t VALUES (1), (2)",
    )
    job = capture.start()
    capture.await_slot(job)
    capture.sql(
        "CREATE TABLE b PARTITION OF t FOR VALUES FROM (10) TO (20); INSERT INTO t VALUES (11)",
        "UPDATE t SET id = 12 WHERE id = 2",
    )
    capture.await_slot(job)
    job.kill()
    assert "again" not in job.log.read_text() + capture.check()
    for change, copies in [
        (
            "CREATE TABLE c (n int, id int NOT NULL); INSERT INTO c VALUES (5, 21);"
            "ALTER TABLE t ATTACH PARTITION c FOR VALUES FROM (20) TO (30)",
            True,
        ),
        ("UPDATE t SET n = n + 1", False),
        ("TRUNCATE a", True),
        ("ALTER TABLE t DETACH PARTITION b", True),
        ("TRUNCATE t; INSERT INTO t VALUES (22)", False),
    ]:
        capture.sql(change)
        assert ("again" in capture.check()) == copies, change


def test_a_large_transaction_is_whole_and_not_held_in_memory(capture: Capture) -> None:
    capture.sql("CREATE TABLE t (id int PRIMARY KEY, body text); INSERT INTO t VALUES (0)")
    job = capture.start()
    capture.await_slot(job)

    def peak_mib() -> int:
        status = Path(f"/proc/{job.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) >> 10

    before = peak_mib()
    capture.sql("INSERT INTO t SELECT i, repeat('x', 100000) FROM generate_series(1, 1200) i")

    def has_written_some() -> bool:
        return sum(file.stat().st_size for file in capture.data.rglob("*.log")) > 12 << 20

    wait_until("a part of it", has_written_some, job)
    job.kill()
    assert list(capture.rows("t")) == ["0"]
    job = capture.start()
    capture.await_slot(job)
    assert peak_mib() - before < 70
    job.kill()
    assert capture.semel("consume", "t").count("x" * 100_000) == 1200


def test_a_job_that_is_reset_or_moved(capture: Capture) -> None:
    capture.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)")
    capture.check()
    capture.semel("job", "reset", "capture", "--to=earliest", "--force")
    assert "copying" not in capture.check()
    assert len(capture.records("t")) == 3

    export = str(capture.sandbox.directory / "export")
    capture.semel("job", "export", "capture", export)
    capture.sql("DELETE FROM t WHERE id < 3", "INSERT INTO t VALUES (2), (4)")
    capture.data = capture.sandbox.directory / "moved"
    capture.semel("topic", "create", "t")
    capture.semel("job", "import", export)
    capture.check()
    # The job's state would still have row 1, so that needs its tombstone.
    found = sorted((it["key"], json.dumps(it["value"])) for it in capture.records("t"))
    assert found == [("1", "null"), *((id_, f'{{"id": {id_}}}') for id_ in "234")]
