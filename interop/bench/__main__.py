"""Prints the table in docs/kafka-compatibility.md. The exit status is 1 if a target is missed."""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median

from bench.measure import JavaClient, first_produce_ms, idle_memory_mib
from harness import programs
from harness.brokers import ApacheKafka, Broker, Semel
from harness.processes import Sandbox
from harness.wire import schema

# The heap and the collector that Kafka's start script chooses.
KAFKA_JVM = ("-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20")
KAFKA_SETTINGS = {
    "log.flush.interval.messages": "1",
    # The broker's own back-off, which by default costs each transaction 20 ms.
    "add.partitions.to.txn.retry.backoff.ms": "1",
}
WARM_UP_ROUNDS = 3

TRANSACTIONS, PRODUCE, FETCH = "transactions/s", "records produced/s", "records fetched/s"
LAUNCH, MEMORY = "launch to first produce, ms", "idle memory, MiB"
TARGETS: dict[str, tuple[str, Callable[[float, float], bool]]] = {
    TRANSACTIONS: ("5 times Kafka", lambda semel, kafka: semel >= 5 * kafka),
    PRODUCE: ("at least Kafka", lambda semel, kafka: semel >= kafka),
    FETCH: ("at least Kafka", lambda semel, kafka: semel >= kafka),
    LAUNCH: ("within 100", lambda semel, _: semel <= 100),
    MEMORY: ("under 20", lambda semel, _: semel < 20),
}

Samples = defaultdict[tuple[str, str], list[float]]


def measure(sandbox: Sandbox, rounds: int, seconds: float, records: int) -> Samples:
    samples: Samples = defaultdict(list)
    schema.descriptions()
    brokers: list[Broker] = [Semel(sandbox), ApacheKafka(sandbox, KAFKA_SETTINGS, KAFKA_JVM)]
    for broker in brokers:
        samples[LAUNCH, broker.name].append(first_produce_ms(broker))
        samples[MEMORY, broker.name].append(idle_memory_mib(broker))

    client = JavaClient(sandbox)
    for number in range(-WARM_UP_ROUNDS, rounds):
        # Taking turns to go first spreads any drift of the machine over both.
        brokers.reverse()
        for broker in brokers:
            rates: dict[str, float] = {}
            if seconds:
                rates[TRANSACTIONS] = client.transactions_per_second(broker, seconds)
            if records:
                rates[PRODUCE], rates[FETCH] = client.records_per_second(broker, records)
            shown = ", ".join(f"{rate:,.0f} {name}" for name, rate in rates.items())
            print("warm-up" if number < 0 else "round", broker.name, shown, file=sys.stderr)
            if number >= 0:
                for name, rate in rates.items():
                    samples[name, broker.name].append(rate)
    return samples


def summary(values: list[float]) -> str:
    spread = f" ({min(values):,.0f} to {max(values):,.0f})" if len(values) > 1 else ""
    return f"{median(values):,.0f}{spread}"


def report(samples: Samples) -> bool:
    print("| measure | Semel | Apache Kafka | ratio | target |\n| --- | --- | --- | --- | --- |")
    all_met = True
    for name, (target, is_met) in TARGETS.items():
        semel, kafka = samples[name, Semel.name], samples[name, ApacheKafka.name]
        if not semel:
            continue
        met = is_met(median(semel), median(kafka))
        all_met &= met
        ratio, verdict = median(semel) / median(kafka), "met" if met else "missed"
        print(
            f"| {name} | {summary(semel)} | {summary(kafka)} | {ratio:.3g} | {target}: {verdict} |"
        )
    return all_met


def main() -> int:
    parser = argparse.ArgumentParser(prog="interop/run bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="measured rounds, after the warm-up")
    parser.add_argument("--seconds", type=float, default=7, help="of transactions a round, or 0")
    parser.add_argument("--records", type=int, default=1_000_000, help="in a round, or 0")
    options = parser.parse_args()
    if options.rounds < 1 or options.seconds < 0 or options.records < 0:
        parser.error("it takes at least one round, and no negative number")
    # Not the system's temporary directory, which may be in memory, where a sync costs nothing.
    with (
        tempfile.TemporaryDirectory(dir=programs.CACHE) as directory,
        Sandbox(Path(directory)) as sandbox,
    ):
        samples = measure(sandbox, options.rounds, options.seconds, options.records)
    return 0 if report(samples) else 1


sys.exit(main())
