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
from compare.inputs import CACHE, LONGEST_RUN_SECONDS, Work, contender
from compare.peers import Setup
from compare.workloads import PARTITIONS


@dataclass(frozen=True)
class Run:
    """CPU and memory are those of the job and its broker together."""

    seconds: float
    cpu_seconds: float
    peak_mib: float


def _read(answer: str) -> Run:
    seconds, cpu_seconds, peak_kib = map(float, answer.split())
    return Run(seconds, cpu_seconds, peak_kib / 1024)


def _check(work: Work, digest: str) -> None:
    if digest != work.digest:
        raise AssertionError(f"{work.workload} gave {digest}, and should give {work.digest}")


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

    def load(self, work: Work, place: str, partitions: int = PARTITIONS) -> None:
        """A place is the flag that names a broker."""
        if place == self.built_in:
            shutil.rmtree(self._built_in, ignore_errors=True)
        contender("load", work.workload, work.file, place, f"--partitions={partitions}")

    def switch(self, work: Work, place: str) -> None:
        """Gets ready for a workload whose input is loaded."""
        contender("clear", work.workload, place)

    def new_id(self) -> str:
        return next(self._ids)

    def semel_arguments(self, work: Work, place: str, job_id: str, instance: int = 0) -> list[str]:
        directory = f"--data-dir={self._state / str(instance)}"
        state = [directory] if place == self.on_kafka else []
        return ["run", work.workload, place, *state, f"--job-id={job_id}"]

    def run_semel(self, work: Work, place: str, flags: Sequence[str] = ()) -> Run:
        before = self._prepare()
        run = _read(contender(*self.semel_arguments(work, place, self.new_id()), *flags))
        if place == self.on_kafka:
            run = self._with_kafka(run, before)
        _check(work, contender("check", work.workload, place))
        return run

    def run_differential(self, work: Work) -> Run:
        self._prepare()
        changes = self.sandbox.directory / "changes"
        command = [os.environ["SEMEL_DIFFERENTIAL"], work.workload, str(work.file), str(changes)]
        run = _read(subprocess.check_output(command, text=True, timeout=LONGEST_RUN_SECONDS))
        _check(work, contender("check-changes", work.workload, changes))
        changes.unlink()
        return run

    def start_peer(self, setup: Setup) -> Process:
        name, jars = {
            peers.STREAMS: ("streams", programs.KAFKA_JARS),
            peers.FLINK: ("flink", CACHE / "flink"),
        }[setup.peer]
        command = [
            "java",
            *setup.jvm,
            # Flink would restart the job, again and again.
            "-XX:+ExitOnOutOfMemoryError",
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

    def run_peer(self, jvm: Process, setup: Setup, work: Work) -> Run:
        before = self._prepare(jvm)
        answer = self.order(jvm, setup, work.workload, self.new_id(), drain=True)
        run = self._with_kafka(_read(answer), before)
        _check(work, contender("check", work.workload, self.on_kafka))
        return run

    def _prepare(self, *jvms: Process) -> float:
        """Leaves the disk idle and starts the JVMs' peaks anew. Gives Kafka's CPU time so far."""
        shutil.rmtree(self._state, ignore_errors=True)
        self._state.mkdir()
        os.sync()
        for jvm in (self.kafka.process, *jvms):
            Path(f"/proc/{jvm.pid}/clear_refs").write_text("5")
        return _cpu_seconds(self.kafka.process)

    def _with_kafka(self, run: Run, cpu_before: float) -> Run:
        cpu_seconds = run.cpu_seconds + _cpu_seconds(self.kafka.process) - cpu_before
        return Run(run.seconds, cpu_seconds, run.peak_mib + _peak_kib(self.kafka.process) / 1024)
