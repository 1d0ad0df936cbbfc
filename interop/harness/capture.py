"""Runs the example `capture` on a database of its own, and compares its topics with the tables."""

import json
import subprocess
from typing import Any

from harness import programs
from harness.postgres import PASSWORD, Postgres
from harness.processes import Process, Sandbox, wait_until

SETTINGS = ("wal_level=logical", "max_replication_slots=64", "fsync=off", "autovacuum=off")

Rows = dict[str, Any]


class Capture:
    def __init__(self, sandbox: Sandbox, postgres: Postgres, database: str) -> None:
        self.sandbox, self.postgres, self.database = sandbox, postgres, database
        self.url, self.slot = postgres.url(database), f"semel_capture_{database}"
        self.data = sandbox.directory / "data"
        self.options = ["--table=t"]
        # Set for a job on another broker than its own.
        self.brokers: str | None = None
        postgres.query("postgres", f"CREATE DATABASE {database}")

    def sql(self, *transactions: str) -> list[str]:
        return [row for each in transactions for row in self.postgres.query(self.database, each)]

    def slot_has(self, expression: str) -> list[str]:
        return self.sql(
            f"SELECT {expression} FROM pg_replication_slots WHERE slot_name = '{self.slot}'"
        )

    def command(self, *options: str) -> list[str]:
        places = [f"--postgres={self.url}", f"--data-dir={self.data}", "--threads=1"]
        places += [f"--brokers={self.brokers}"] if self.brokers else []
        return [programs.built("capture"), *places, *self.options, *options]

    def start(self, *options: str, until: str = "following PostgreSQL") -> Process:
        process = self.sandbox.start("capture", self.command(*options))
        wait_until(repr(until), lambda: until in process.log.read_text(), process)
        return process

    def run(self, *options: str, status: int = 0) -> str:
        """Gives its log."""
        ended = subprocess.run(self.command(*options), capture_output=True, text=True, timeout=90)
        assert ended.returncode == status and PASSWORD not in ended.stderr, ended.stderr
        return ended.stderr

    def drain(self) -> str:
        return self.run("--drain")

    def refusal(self) -> str:
        return self.run("--drain", status=1).splitlines()[-1]

    def await_slot(self, process: Process) -> None:
        """Changes a table that has a row, and waits until the slot has passed that."""
        [before] = self.sql("SELECT pg_current_wal_insert_lsn()")
        self.sql("UPDATE t SET id = id WHERE id = (SELECT min(id) FROM t)")
        has_passed = f"confirmed_flush_lsn > '{before}'"
        wait_until("the slot to move", lambda: self.slot_has(has_passed) == ["t"], process)

    def semel(self, *words: str) -> str:
        place = f"--brokers={self.brokers}" if self.brokers else f"--data-dir={self.data}"
        return subprocess.check_output([programs.built("semel"), *words, place], text=True)

    def records(self, topic: str) -> list[dict[str, Any]]:
        lines = self.semel("consume", topic, "--json").splitlines()
        return [it | {"value": json.loads(it["value"] or "null")} for it in map(json.loads, lines)]

    def rows(self, topic: str) -> Rows:
        latest = {record["key"]: record["value"] for record in self.records(topic)}
        return {key: row for key, row in latest.items() if row is not None}

    def replayed(self, topic: str) -> Rows:
        """The rows after a topic's changes, each of which must start where its key's last ended."""
        rows: Rows = {}
        for record in self.records(topic):
            key, change = record["key"], record["value"]
            assert change["before"] == rows.get(key), key
            assert change["before"] or change["after"], key
            rows[key] = change["after"]
        return {key: row for key, row in rows.items() if row is not None}

    def table(self, name: str = "t") -> Rows:
        rows = map(json.loads, self.sql(f"SELECT to_json(r) FROM {name} r"))
        return {str(row["id"]): row for row in rows}

    def check(self) -> str:
        """Drains, compares the topics `t` and `c` with the table `t`, and gives the log."""
        log, table = self.drain(), self.table()
        assert self.rows("t") == table
        if "--changes=c=t" in self.options:
            assert self.replayed("c") == table
        return log
