"""The parts of the comparison. Each adds samples to the results."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median

from harness.brokers import HOST, free_port
from harness.processes import wait_until

from compare import peers
from compare.latency import Probe
from compare.rig import Rig, Run, contender, contender_command

BUILT_IN, ON_KAFKA = "Semel", "Semel on Kafka"
AT_LEAST_ONCE, ONE_THREAD, DISK = "Semel, at least once", "Semel, 1 thread", "raw disk"
LATENCY, LATENCY_OF_TWO = "latency", "latency-of-two"

RECORDS = {"word-count": 1_000_000, "payments": 1_000_000, "pass-through": 5_000_000}
RECORDS |= dict.fromkeys((*peers.NEXMARK, peers.FOREIGN_KEY), 1_000_000)
# Semel's runs are short, so more of them are cheap, and needed for small differences.
SEMEL_RUNS_PER_ROUND = 3
LATENCY_SECONDS, LATENCY_WARM_UP_SECONDS = 10, 20


@dataclass
class Results:
    """Samples by part, system and quantity."""

    samples: dict[str, dict[str, dict[str, list[float]]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    )

    def add(self, part: str, system: str, **figures: float) -> None:
        shown = ", ".join(f"{name} {figure:,.2f}" for name, figure in figures.items())
        print(f"{part}, {system}: {shown}", file=sys.stderr)
        for name, figure in figures.items():
            self.samples[part][system][name].append(figure)

    def add_run(self, part: str, system: str, records: int, run: Run) -> None:
        self.add(part, system, rate=records / run.seconds, cpu=run.cpu_seconds, mib=run.peak_mib)

    def median(self, part: str, system: str, quantity: str = "rate") -> float:
        return median(self.samples[part][system][quantity])


@dataclass
class Comparison:
    rig: Rig
    results: Results
    rounds: int
    includes: Callable[[str], bool]
    """Whether a system is to be measured."""

    def throughput(self, workload: str) -> None:
        if self.includes(BUILT_IN):
            self._built_in(workload)
        setups = [setup for setup in peers.FOR_THROUGHPUT if workload in setup.workloads]
        setups = [setup for setup in setups if self.includes(f"{setup.peer}, {setup.name}")]
        if not setups and not self.includes(ON_KAFKA):
            return
        rig, records = self.rig, RECORDS[workload]
        work = rig.load(workload, rig.on_kafka, records)
        for setup in setups:
            jvm = rig.start_peer(setup)
            runs = [rig.run_peer(jvm, setup, work) for _ in range(1 + self.rounds)]
            jvm.kill()
            for run in runs[1:]:
                self.results.add_run(workload, f"{setup.peer}, {setup.name}", records, run)
        if self.includes(ON_KAFKA):
            for run in [rig.run_semel(work) for _ in range(1 + self.rounds)][1:]:
                self.results.add_run(workload, ON_KAFKA, records, run)

    def _built_in(self, workload: str) -> None:
        rig, records = self.rig, RECORDS[workload]
        variants: dict[str, Sequence[str]] = {BUILT_IN: ["--threads=2"]}
        if workload in peers.JOBS:
            variants[AT_LEAST_ONCE] = ["--threads=2", "--guarantee=at-least-once"]
        if workload == "word-count":
            variants[ONE_THREAD] = ["--threads=1"]
        work = rig.load(workload, rig.built_in, records)
        for _ in range(self.rounds * SEMEL_RUNS_PER_ROUND):
            for system, flags in variants.items():
                self.results.add_run(workload, system, records, rig.run_semel(work, flags))
            if workload == "pass-through":
                seconds = float(contender("disk", records, rig.sandbox.directory))
                self.results.add(workload, DISK, rate=records / seconds)

    def growth(self) -> None:
        """Word count with ten times the records, keys or partitions."""
        rig, usual = self.rig, RECORDS["word-count"]
        shapes = {
            "usual": (usual, []),
            "records": (10 * usual, []),
            "keys": (usual, ["--vocabulary=500000"]),
            "partitions": (usual, ["--partitions=40"]),
        }
        for name, (records, flags) in shapes.items():
            work = rig.load("word-count", rig.built_in, records, *flags)
            for _ in range(self.rounds):
                self.results.add_run("growth", name, records, rig.run_semel(work, ["--threads=2"]))

    def transactions(self) -> None:
        for _ in range(self.rounds):
            seconds = contender("transactions", self.rig.sandbox.directory).split()
            for name, each in zip((DISK, "1 partition", "64 partitions"), seconds, strict=True):
                self.results.add("transactions", name, rate=1 / float(each))

    def latency(self, part: str = LATENCY) -> None:
        """Two instances have one thread each, so that every system has two in all."""
        rig, instances = self.rig, 2 if part == LATENCY_OF_TWO else 1
        if instances == 1 and self.includes(BUILT_IN):
            self._built_in_latency()
        if self.includes(ON_KAFKA):
            work, job_id = rig.load("word-count", rig.on_kafka, 0), rig.new_id()
            flags = ["--serve", f"--threads={2 // instances}"]
            commands = [[*rig.semel_arguments(work, job_id, it), *flags] for it in range(instances)]
            jobs = [rig.sandbox.start("semel", contender_command(*it)) for it in commands]
            self._probe((part, ON_KAFKA), rig.kafka.address, LATENCY_WARM_UP_SECONDS)
            for job in jobs:
                job.terminate()
                job.finish()
        for setup in peers.FOR_LATENCY:
            if self.includes(system := f"{setup.peer}, {setup.name}"):
                rig.load("word-count", rig.on_kafka, 0)
                threads = {"num.stream.threads": str(2 // instances)}
                shared, job_id = setup.varied(setup.name, setup.workloads, threads), rig.new_id()
                jvms = [rig.start_peer(shared) for _ in range(instances)]
                for jvm in jvms:
                    rig.order(jvm, shared, "word-count", job_id, drain=False)
                self._probe((part, system), rig.kafka.address, LATENCY_WARM_UP_SECONDS)
                for jvm in jvms:
                    jvm.kill()

    def _built_in_latency(self) -> None:
        rig, address = self.rig, f"{HOST}:{free_port()}"
        arguments = rig.semel_arguments(rig.load("word-count", rig.built_in, 0), rig.new_id())
        command = contender_command(*arguments, "--serve", f"--listen={address}")
        job = rig.sandbox.start("semel", command)
        wait_until("the listener", lambda: "listening" in job.log.read_text(), job)
        self._probe((LATENCY, BUILT_IN), address, 1)
        job.terminate()
        job.finish()

    def _probe(self, sample: tuple[str, str], brokers: str, warm_up_seconds: int) -> None:
        probe = Probe(brokers)
        probe.milliseconds(warm_up_seconds)
        for _ in range(self.rounds):
            times = probe.milliseconds(LATENCY_SECONDS)
            p50, p99 = times[len(times) // 2], times[len(times) * 99 // 100]
            self.results.add(*sample, p50=p50, p99=p99)
