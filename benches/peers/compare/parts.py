"""The parts of the comparison. Each adds samples to the results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.brokers import HOST, free_port
from harness.processes import wait_until

from compare import peers
from compare.inputs import Work, contender, contender_command, prepare
from compare.latency import Probe
from compare.peers import DIFFERENTIAL, Setup
from compare.plan import Plan
from compare.results import (
    AT_LEAST_ONCE,
    BUILT_IN,
    DISK,
    LATENCY,
    LATENCY_OF_TWO,
    ON_KAFKA,
    ONE_THREAD,
    WITH_TABLES,
    Results,
)
from compare.rig import Rig, Run
from compare.workloads import JOBS, ON_TABLES, PARTITIONS, Suite

# Without a JVM, runs are short, so more of them are cheap, and needed for small differences.
SHORT_RUNS_PER_ROUND = 3
LATENCY_SECONDS, LATENCY_WARM_UP_SECONDS = 10, 20
# All state stays in memory, as the peers' does.
LARGE_STATE = "--state-memory=8GiB"


def _variants(suite: Suite, workload: str) -> dict[str, Sequence[str]]:
    """Semel's flags on the built-in broker."""
    if suite.is_large:
        return {BUILT_IN: ["--threads=2", LARGE_STATE]}
    variants: dict[str, Sequence[str]] = {BUILT_IN: ["--threads=2"]}
    if workload in JOBS:
        variants[AT_LEAST_ONCE] = ["--threads=2", "--guarantee=at-least-once"]
    if workload == "word-count":
        variants[ONE_THREAD] = ["--threads=1"]
    if workload in ON_TABLES:
        variants[WITH_TABLES] = ["--threads=2", "--on-tables", LARGE_STATE]
    return variants


def _stopping_after(records: int, setup: Setup) -> Setup:
    """Flink's SQL then reads only the start of its input."""
    ends = (f"partition:{number},offset:{records // PARTITIONS}" for number in range(PARTITIONS))
    bound = {
        "source.scan.bounded.mode": "specific-offsets",
        "source.scan.bounded.specific-offsets": ";".join(ends),
    }
    return replace(setup, options=setup.options | bound)


@dataclass
class Comparison:
    rig: Rig
    results: Results
    plan: Plan

    def throughput(self, suite: Suite) -> None:
        rig, plan, works = self.rig, self.plan, self.plan.works(suite)
        rig.load(works[0], rig.built_in)
        for work in works:
            self._without_kafka(suite, work)

        setups = peers.FOR_LARGE_INPUTS if suite.is_large else peers.FOR_THROUGHPUT
        chosen = [it for it in setups if plan.includes_setup(it, works[0].workload)]
        if chosen or plan.includes(ON_KAFKA):
            rig.load(works[0], rig.on_kafka)
        for setup in chosen:
            self._peer(suite, setup)
        if plan.includes(ON_KAFKA):
            for work in works:
                self._on_kafka(suite, work)

    def _without_kafka(self, suite: Suite, work: Work) -> None:
        rig, plan, part = self.rig, self.plan, suite.part(work.workload)
        rig.switch(work, rig.built_in)
        for _ in range(plan.rounds * (1 if suite.is_large else SHORT_RUNS_PER_ROUND)):
            for system, flags in _variants(suite, work.workload).items():
                if plan.includes(system):
                    self._add(part, system, work, rig.run_semel(work, rig.built_in, flags))
            if work.workload in peers.DIFFERENTIAL_WORKLOADS and plan.includes(DIFFERENTIAL):
                self._add(part, DIFFERENTIAL, work, rig.run_differential(work))
            if work.workload == "pass-through" and plan.includes(DISK):
                seconds = float(contender("disk", work.records, rig.sandbox.directory))
                self.results.add(part, DISK, rate=work.records / seconds)

    def _peer(self, suite: Suite, setup: Setup) -> None:
        """One JVM runs all queries, as one cluster does in Flink's own suite."""
        rig, plan, jvm = self.rig, self.plan, self.rig.start_peer(setup)
        for work, first in zip(plan.works(suite), plan.warm_ups(suite), strict=True):
            rig.switch(work, rig.on_kafka)
            warming = _stopping_after(first.records, setup) if suite.is_large else setup
            for number in range(plan.rounds):
                # A job's state stays on Flink's heap until the next job, so large runs never meet.
                if plan.warm_up and (number == 0 or suite.is_large):
                    rig.run_peer(jvm, warming, first)
                run = rig.run_peer(jvm, setup, work)
                self._add(suite.part(work.workload), setup.system, work, run)
        jvm.kill()

    def _on_kafka(self, suite: Suite, work: Work) -> None:
        rig, flags = self.rig, [LARGE_STATE] if suite.is_large else []
        rig.switch(work, rig.on_kafka)
        if self.plan.warm_up and not suite.is_large:
            rig.run_semel(work, rig.on_kafka)
        for _ in range(self.plan.rounds):
            run = rig.run_semel(work, rig.on_kafka, flags)
            self._add(suite.part(work.workload), ON_KAFKA, work, run)

    def _add(self, part: str, system: str, work: Work, run: Run) -> None:
        rate = work.records / run.seconds
        self.results.add(part, system, rate=rate, cpu=run.cpu_seconds, mib=run.peak_mib)

    def growth(self) -> None:
        rig = self.rig
        for name, (work, partitions) in self.plan.growth().items():
            rig.load(work, rig.built_in, partitions)
            for _ in range(max(self.plan.rounds, SHORT_RUNS_PER_ROUND)):
                self._add("growth", name, work, rig.run_semel(work, rig.built_in, ["--threads=2"]))

    def transactions(self) -> None:
        for _ in range(self.plan.rounds):
            seconds = contender("transactions", self.rig.sandbox.directory).split()
            for name, each in zip((DISK, "1 partition", "64 partitions"), seconds, strict=True):
                self.results.add("transactions", name, rate=1 / float(each))

    def latency(self, part: str = LATENCY) -> None:
        """Two instances have one thread each, so that every system has two in all."""
        rig, instances = self.rig, 2 if part == LATENCY_OF_TWO else 1
        [empty] = prepare(["word-count"], 0)
        if instances == 1 and self.plan.includes(BUILT_IN):
            self._built_in_latency(empty)
        if self.plan.includes(ON_KAFKA):
            rig.load(empty, rig.on_kafka)
            job_id, flags = rig.new_id(), ["--serve", f"--threads={2 // instances}"]
            each = [rig.semel_arguments(empty, rig.on_kafka, job_id, it) for it in range(instances)]
            jobs = [rig.sandbox.start("semel", contender_command(*it, *flags)) for it in each]
            self._probe((part, ON_KAFKA), rig.kafka.address, LATENCY_WARM_UP_SECONDS)
            for job in jobs:
                job.terminate()
                job.finish()
        for setup in peers.FOR_LATENCY:
            if self.plan.includes_setup(setup, empty.workload):
                rig.load(empty, rig.on_kafka)
                threads = {"num.stream.threads": str(2 // instances)}
                shared, job_id = setup.varied(setup.name, setup.workloads, threads), rig.new_id()
                jvms = [rig.start_peer(shared) for _ in range(instances)]
                for jvm in jvms:
                    rig.order(jvm, shared, "word-count", job_id, drain=False)
                self._probe((part, setup.system), rig.kafka.address, LATENCY_WARM_UP_SECONDS)
                for jvm in jvms:
                    jvm.kill()

    def _built_in_latency(self, empty: Work) -> None:
        rig, address = self.rig, f"{HOST}:{free_port()}"
        rig.load(empty, rig.built_in)
        arguments = rig.semel_arguments(empty, rig.built_in, rig.new_id())
        command = contender_command(*arguments, "--serve", f"--listen={address}")
        job = rig.sandbox.start("semel", command)
        wait_until("the listener", lambda: "listening" in job.log.read_text(), job)
        self._probe((LATENCY, BUILT_IN), address, 1)
        job.terminate()
        job.finish()

    def _probe(self, sample: tuple[str, str], brokers: str, warm_up_seconds: int) -> None:
        probe = Probe(brokers)
        probe.milliseconds(warm_up_seconds)
        for _ in range(self.plan.latency_runs):
            times = probe.milliseconds(LATENCY_SECONDS)
            p50, p99 = times[len(times) // 2], times[len(times) * 99 // 100]
            self.results.add(*sample, p50=p50, p99=p99)
