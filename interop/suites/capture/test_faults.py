"""No gap, no repeat and no part of a transaction, whatever is killed."""

import random
import time
from collections import defaultdict
from urllib.request import urlopen

from harness.brokers import HOST, ApacheKafka, free_port
from harness.capture import Capture
from harness.processes import Process, wait_until

ACCOUNTS = 30


def create_accounts(capture: Capture) -> None:
    capture.options = ["--table=t", "--changes=c=t", "--table=u"]
    for table in "tu":
        capture.sql(
            f"CREATE TABLE {table} (id int PRIMARY KEY, cents int, version int, body text)",
            f"ALTER TABLE {table} ALTER body SET STORAGE EXTERNAL",
            f"INSERT INTO {table} SELECT i, 0, 0, repeat(i::text, 2500 * (i % 10 = 0)::int) "
            f"FROM generate_series(1, {ACCOUNTS}) i",
        )


def transfer(capture: Capture, choices: random.Random, count: int) -> Process:
    """Moves money from `t` to `u` in the background. Some transactions take several pieces."""
    writer = capture.sandbox.start("psql", capture.postgres.psql(capture.database))
    for _ in range(count):
        cents, one, other = (choices.randint(1, ACCOUNTS) for _ in range(3))
        change = "UPDATE {} SET cents = cents + {}, version = version + 1 WHERE id = {};"
        bulk = (
            "INSERT INTO u SELECT -i, 0, 0, repeat('x', 100000) FROM generate_series(1, 25) i;"
            "DELETE FROM u WHERE id < 0;"
        )
        middle = bulk if choices.random() < 0.02 else ""
        end = "ROLLBACK" if choices.random() < 0.1 else "COMMIT"
        debit, credit = change.format("t", -cents, one), change.format("u", cents, other)
        writer.send(f"BEGIN; {debit} {middle} {credit} {end}; SELECT pg_sleep(0.002);\n")
    return writer


def total(capture: Capture) -> int:
    return sum(row["cents"] for topic in "tu" for row in capture.rows(topic).values())


def check_history(capture: Capture) -> None:
    """Each row has every version once, from the one that was copied."""
    capture.check()
    assert capture.rows("u") == capture.table("u")
    versions = defaultdict(list)
    for record in capture.records("t"):
        versions[record["key"]].append(record["value"]["version"])
    assert all(seen == list(range(seen[0], seen[-1] + 1)) for seen in versions.values())
    assert sum(map(len, versions.values())) > 2 * ACCOUNTS


def test_kills_of_the_job_and_of_the_database(capture: Capture) -> None:
    create_accounts(capture)
    choices = random.Random(1)
    for turn in range(10):
        writer = transfer(capture, choices, 60)
        job = capture.start(until="copying table" if turn == 0 else "following")
        time.sleep(choices.uniform(0, 0.2) if turn else 0)
        if turn % 4 == 2:
            capture.postgres.crash()
            writer.kill()
            capture.postgres.start()
            wait_until("it to go on", lambda: capture.slot_has("active") == ["t"], job)
            writer = transfer(capture, choices, 30)
            time.sleep(choices.uniform(0, 0.1))
        job.check_alive()
        job.kill()
        writer.finish()
        assert total(capture) == 0, turn
    check_history(capture)


def test_a_second_instance_on_kafka_stands_by(capture: Capture, kafka: ApacheKafka) -> None:
    create_accounts(capture)
    capture.brokers, choices = kafka.address, random.Random(2)
    capture.options += ["-Xsession.timeout.ms=6000"]
    first = capture.start()
    capture.data = capture.sandbox.directory / "second"
    second = capture.start(until="stands by")
    writer = transfer(capture, choices, 150)
    time.sleep(0.3)
    first.terminate()
    first.finish()
    writer.finish()
    wait_until("it to take over", lambda: "following" in second.log.read_text(), second)
    second.terminate()
    second.finish()
    assert "ERROR" not in first.log.read_text()
    check_history(capture)


def test_the_slot_waits_for_a_replica_that_lags(capture: Capture) -> None:
    capture.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    replica = capture.sandbox.directory / "replica"
    replica.mkdir()
    capture.options += [f"--replica=file://{replica}", "--replica-lag=30s"]
    job = capture.start()
    capture.await_slot(job)
    # Uploads fail while a file is in the directory's place.
    away = replica.rename(capture.sandbox.directory / "away")
    replica.touch()
    [before] = capture.sql("SELECT pg_current_wal_insert_lsn()")
    capture.sql("UPDATE t SET id = id")
    time.sleep(1.5)
    assert capture.slot_has(f"confirmed_flush_lsn <= '{before}'") == ["t"]
    replica.unlink()
    away.rename(replica)
    capture.await_slot(job)
    job.kill()
    capture.data = capture.sandbox.directory / "restored"
    assert "copying" not in capture.check()
    assert len(capture.records("t")) == 4


def test_idleness_and_an_outage(capture: Capture) -> None:
    capture.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    capture.sql(f"ALTER DATABASE {capture.database} SET wal_sender_timeout = '1s'")
    address = f"{HOST}:{free_port()}"
    job = capture.start(f"--http={address}")

    def metric(name: str, label: str = "") -> float:
        with urlopen(f"http://{address}/metrics") as page:
            lines = page.read().decode().splitlines()
        values = [it.split()[-1] for it in lines if it.startswith(name + "{") and label in it]
        # The slot's figures are missing until the source's next look at it.
        [value] = values or ["nan"]
        return float(value)

    capture.await_slot(job)
    capture.sql("CREATE TABLE other (n int)")
    for number in range(20):
        capture.sql(f"INSERT INTO other VALUES ({number})")
    wait_until("a lag", lambda: metric("semel_source_lag_bytes") > 0, job, interval=0.2)
    assert metric("semel_source_retained_bytes") >= metric("semel_source_lag_bytes")
    [before] = capture.sql("SELECT pg_current_wal_lsn()")
    capture.sql("SELECT pg_logical_emit_message(true, 'other', repeat('x', 17 << 20))")
    has_moved = f"confirmed_flush_lsn > '{before}'"
    wait_until("the slot to move", lambda: capture.slot_has(has_moved) == ["t"], job, timeout=20)
    assert metric("semel_source_failures_total") == 0

    capture.sql("INSERT INTO other VALUES (0)")
    capture.postgres.stop()
    try:
        wait_until("a reason", lambda: metric("semel_stuck", '"source"') > 0, job, interval=0.2)
    finally:
        capture.postgres.start()
    capture.await_slot(job)
    assert metric("semel_stuck", '"source"') == 0
    job.kill()
    assert "copying" not in capture.check()
    # The table's record, and a position for the copy, two changes, the log, the stop and the drain.
    assert len(capture.semel("consume", "capture-sources").splitlines()) <= 10
