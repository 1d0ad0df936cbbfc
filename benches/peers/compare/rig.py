"""Runs one system on one workload, and checks its output."""

import itertools
import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import programs
from harness.brokers import ApacheKafka
from harness.processes import Process, Sandbox

from compare import peers
from compare.peers import Setup

CACHE = Path(__file__).resolve().parent.parent / ".cache"
LONGEST_RUN_SECONDS = 900


@dataclass(frozen=True)
class Run:
    """CPU and memory are those of the job and its broker together."""

    seconds: float
    cpu_seconds: float
    peak_mib: float


@dataclass(frozen=True)
class Input:
    """A workload's records on one broker."""

    workload: str
    place: str
    """The flag that names the broker."""
    digest: str


def contender_command(*arguments: object) -> list[str]:
    return [os.environ["SEMEL_CONTENDER"], *map(str, arguments)]


def contender(*arguments: object) -> str:
    command = contender_command(*arguments)
    return subprocess.check_output(command, text=True, timeout=LONGEST_RUN_SECONDS).strip()


def _cpu_seconds(process: Process) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _peak_kib(process: Process) -> float:
    [peak] = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return float(peak)


class Rig:
    """One Apache Kafka, and a directory for everything else."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.kafka = ApacheKafka(sandbox, peers.KAFKA_SETTINGS, peers.KAFKA_JVM)
        self.kafka.start()
        self.on_kafka = f"--brokers={self.kafka.address}"
        self._built_in = sandbox.directory / "built-in"
        self.built_in = f"--data-dir={self._built_in}"
        self._state = sandbox.directory / "state"
        self._ids = (f"run{number}" for number in itertools.count())

    def load(self, workload: str, place: str, records: int, *flags: str) -> Input:
        if place == self.built_in:
            shutil.rmtree(self._built_in, ignore_errors=True)
        digest = contender("load", workload, place, f"--records={records}", *flags)
        return Input(workload, place, digest)

    def new_id(self) -> str:
        return next(self._ids)

    def semel_arguments(self, work: Input, job_id: str, instance: int = 0) -> list[str]:
        directory = f"--data-dir={self._state / str(instance)}"
        state = [directory] if work.place == self.on_kafka else []
        return ["run", work.workload, work.place, *state, f"--job-id={job_id}"]

    def run_semel(self, work: Input, flags: Sequence[str] = ()) -> Run:
        before = self._prepare()
        run = self._read(
            work, contender(*self.semel_arguments(work, self.new_id()), *flags), before
        )
        self._check(work)
        return run

    def start_peer(self, setup: Setup) -> Process:
        name, jars = {
            peers.STREAMS: ("streams", programs.KAFKA_JARS),
            peers.FLINK: ("flink", CACHE / "flink"),
        }[setup.peer]
        command = [
            "java",
            *setup.jvm,
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            f"--class-path={CACHE / 'classes' / name}:{jars}/*",
            f"semel.peers.{name}.Main",
        ]
        return self.sandbox.start(name, command)

    def order(self, jvm: Process, setup: Setup, workload: str, job_id: str, *, drain: bool) -> str:
        directory = self._state / str(jvm.pid)
        directory.mkdir(parents=True, exist_ok=True)
        order = {
            "workload": workload,
            "id": job_id,
            "brokers": self.kafka.address,
            "directory": str(directory),
            "drain": drain,
            "options": setup.options,
            "settings": setup.settings,
        }
        earlier, deadline = len(jvm.lines()), time.monotonic() + LONGEST_RUN_SECONDS
        jvm.send(json.dumps(order) + "\n")
        while not (answers := jvm.lines()[earlier:]):
            jvm.check_alive()
            if time.monotonic() > deadline:
                raise TimeoutError(f"{setup.peer} has not finished {workload}\n{jvm.log_tail()}")
            time.sleep(0.1)
        return answers[0]

    def run_peer(self, jvm: Process, setup: Setup, work: Input) -> Run:
        before = self._prepare()
        answer = self.order(jvm, setup, work.workload, self.new_id(), drain=True)
        run = self._read(work, answer, before)
        self._check(work)
        return run

    def _prepare(self) -> float:
        """Leaves the disk idle and starts Kafka's peak anew. Gives Kafka's CPU time so far."""
        shutil.rmtree(self._state, ignore_errors=True)
        self._state.mkdir()
        os.sync()
        Path(f"/proc/{self.kafka.process.pid}/clear_refs").write_text("5")
        return _cpu_seconds(self.kafka.process)

    def _read(self, work: Input, answer: str, kafka_cpu_before: float) -> Run:
        seconds, cpu_seconds, peak_kib = map(float, answer.split())
        if work.place == self.on_kafka:
            cpu_seconds += _cpu_seconds(self.kafka.process) - kafka_cpu_before
            peak_kib += _peak_kib(self.kafka.process)
        return Run(seconds, cpu_seconds, peak_kib / 1024)

    def _check(self, work: Input) -> None:
        if (found := contender("check", work.workload, work.place)) != work.digest:
            raise AssertionError(f"{work.workload} gave {found}, and should give {work.digest}")
