"""Measures changes a second and peak memory of Semel, Debezium and pg_recvlogical on the same log.

Semel decodes into a struct, and commits JSON to a topic on disk. Debezium's embedded engine makes
JSON without schemas and drops it, and its start is not timed. The exit status is 1 below a target.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness import programs
from harness.brokers import HOST
from harness.postgres import PASSWORD, Postgres
from harness.processes import Sandbox

DATABASE = "postgres"
PUBLICATION = "semel_bench_postgres"
CHANGES_IN_A_TRANSACTION = 10
PATIENCE_SECONDS = 120

TABLE = """CREATE TABLE orders (id bigint PRIMARY KEY, customer_id bigint, cents bigint,
    status text, note text, placed_at timestamptz)"""
# Each transaction has 6 inserts, 3 updates and a delete.
WORK = """DO $$ BEGIN FOR n IN 0..{last} LOOP
    INSERT INTO orders SELECT i, i % 1000, i * 7 % 100000, 'placed', md5(i::text), now()
        FROM generate_series(n * 6, n * 6 + 5) i;
    UPDATE orders SET status = 'paid' WHERE id IN (n * 6, n * 6 + 1, n * 6 + 2);
    DELETE FROM orders WHERE id = n * 6 + 5;
    COMMIT;
END LOOP; END $$"""


class Result(NamedTuple):
    rate: float
    peak_mib: float


def run(command: Sequence[str]) -> tuple[str, float, float]:
    """Gives its output, its seconds and its peak memory in MiB."""
    began, peak_kib = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        # The figure that the kernel gives at the end would include this process.
        while child.poll() is None:
            status = Path(f"/proc/{child.pid}/status").read_text()
            peak_kib = max([peak_kib, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
            if time.perf_counter() - began > PATIENCE_SECONDS:
                child.kill()
            time.sleep(0.01)
        seconds, (output, _) = time.perf_counter() - began, child.communicate()
    if child.returncode != 0:
        raise RuntimeError(f"{command[0]} ended with status {child.returncode}")
    return output, seconds, peak_kib / 1024


def self_timed(command: Sequence[str], changes: int) -> Result:
    output, _, peak_mib = run(command)
    count, seconds = output.split()[-2:]
    # A slow reader may give up after a minute, with its rate so far.
    if int(count) != changes and float(seconds) < 60:
        raise RuntimeError(f"{command[0]} saw {count} changes of {changes}")
    return Result(int(count) / float(seconds), peak_mib)


def debezium(directory: Path, postgres: Postgres, changes: int) -> Result:
    settings = {
        "name": "bench",
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "offset.storage": "org.apache.kafka.connect.storage.FileOffsetBackingStore",
        "offset.storage.file.filename": directory / "offsets",
        "database.hostname": HOST,
        "database.port": postgres.port,
        "database.user": "semel",
        "database.password": PASSWORD,
        "database.dbname": DATABASE,
        "topic.prefix": "bench",
        "plugin.name": "pgoutput",
        "slot.name": "debezium",
        "publication.name": PUBLICATION,
        "publication.autocreate.mode": "disabled",
        # No snapshot at all: only the prepared log.
        "snapshot.mode": "configuration_based",
        "snapshot.mode.configuration.based.snapshot.data": "false",
        "snapshot.mode.configuration.based.snapshot.schema": "false",
        "snapshot.mode.configuration.based.start.stream": "true",
        "tombstones.on.delete": "false",
        # Semel marks the end of the log with a message, which is no change.
        "message.prefix.exclude.list": "semel",
        "converter.schemas.enable": "false",
        # With its default of 500 ms it would mostly sleep.
        "poll.interval.ms": 5,
    }
    file, jars = directory / "debezium.properties", programs.CACHE / "debezium"
    file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    command = ["java", "-Xmx512m", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    command += [f"--class-path={jars}/classes:{jars}/*", "Capture"]
    return self_timed([*command, str(file), str(changes)], changes)


def measure(sandbox: Sandbox, postgres: Postgres, changes: int) -> dict[str, Result]:
    url = postgres.url(DATABASE)
    semel = [programs.built("capture-orders"), url, str(sandbox.directory / "data")]
    postgres.query(DATABASE, TABLE)
    run(semel)
    for slot in ("debezium", "plain"):
        postgres.query(DATABASE, f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")
    postgres.query(DATABASE, WORK.format(last=changes // CHANGES_IN_A_TRANSACTION - 1))
    postgres.query(DATABASE, "CHECKPOINT")
    [end] = postgres.query(DATABASE, "SELECT pg_current_wal_flush_lsn()")

    plain = [postgres.program("pg_recvlogical"), f"--dbname={url}", "--slot=plain", "--start"]
    plain += ["--file=/dev/null", "--fsync-interval=0", f"--endpos={end}", "--no-loop"]
    plain += ["--option=proto_version=1", f"--option=publication_names={PUBLICATION}"]
    _, seconds, peak_mib = run(plain)
    return {
        "pg_recvlogical": Result(changes / seconds, peak_mib),
        "Semel": self_timed(semel, changes),
        "Debezium": debezium(sandbox.directory, postgres, changes),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transactions", type=int, default=150_000, help="of 10 changes each")
    changes = parser.parse_args().transactions * CHANGES_IN_A_TRANSACTION
    with (
        tempfile.TemporaryDirectory() as directory,
        Sandbox(Path(directory)) as sandbox,
        Postgres(sandbox, "wal_level=logical", "fsync=off", "autovacuum=off") as postgres,
    ):
        results = measure(sandbox, postgres, changes)
    print(f"| {changes:,} changes | a second | peak memory |\n| --- | --- | --- |")
    for name, (rate, peak_mib) in results.items():
        print(f"| {name} | {rate:,.0f} | {peak_mib:,.0f} MiB |")
    plain, ours, theirs = results.values()
    ratios = [
        ("Semel's rate to Debezium's", ours.rate / theirs.rate, 5),
        ("Debezium's memory to Semel's", theirs.peak_mib / ours.peak_mib, 10),
        ("Semel's rate to pg_recvlogical's", ours.rate / plain.rate, 0.6),
    ]
    for what, ratio, target in ratios:
        print(f"{what}: {ratio:.2f}, with a target of {target}")
    return int(any(ratio < target for _, ratio, target in ratios))


if __name__ == "__main__":
    sys.exit(main())
