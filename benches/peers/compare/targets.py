"""The ratios that Semel aims at."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import geometric_mean

from compare.peers import DIFFERENTIAL, FLINK, STREAMS
from compare.results import (
    AT_LEAST_ONCE,
    BUILT_IN,
    DISK,
    LATENCY,
    LATENCY_OF_TWO,
    ON_KAFKA,
    ONE_THREAD,
    Results,
)
from compare.workloads import FOREIGN_KEY, JOBS, NEXMARK_LARGE, NEXMARK_SMALL, Suite


@dataclass(frozen=True)
class Target:
    measure: str
    ratio: Callable[[], float]
    least: float = 0
    most: float = float("inf")


def targets(results: Results) -> list[Target]:
    def lead(part: str, peer: str, system: str = BUILT_IN) -> Callable[[], float]:
        return lambda: results.lead(part, peer, system)

    def share(part: str, system: str, baseline: str) -> Callable[[], float]:
        return lambda: results.median(part, system) / results.median(part, baseline)

    def saving(part: str, quantity: str, system: str = BUILT_IN) -> Callable[[], float]:
        return lambda: results.saving(part, STREAMS, quantity, system)

    def overall(
        summary: Callable[[Iterable[float]], float], suite: Suite, peer: str, system: str = BUILT_IN
    ) -> Callable[[], float]:
        return lambda: summary([results.lead(part, peer, system) for part in suite.parts])

    def nexmark(suite: Suite, peer: str, mean: float, worst: float) -> list[Target]:
        measure = f"Nexmark, {suite.records // 10**6} million events: speed over {peer}"
        return [
            Target(f"{measure}, geometric mean", overall(geometric_mean, suite, peer), mean),
            Target(f"{measure}, worst query", overall(min, suite, peer), worst),
        ]

    words, payments, copy = JOBS
    return [
        Target("word count: speed over Kafka Streams", lead(words, STREAMS), 60),
        Target("word count: speed over Flink", lead(words, FLINK), 15),
        Target(f"word count: speed over {DIFFERENTIAL}", lead(words, DIFFERENTIAL), 1),
        Target("payments: speed over Kafka Streams", lead(payments, STREAMS), 12),
        Target("payments: speed over Flink", lead(payments, FLINK), 5),
        Target("foreign-key join: speed over Kafka Streams", lead(FOREIGN_KEY, STREAMS), 10),
        Target("pass-through: speed over Kafka Streams", lead(copy, STREAMS), 5),
        Target("pass-through: share of the raw disk's speed", share(copy, BUILT_IN, DISK), 0.7),
        Target("word count on Kafka: speed over Kafka Streams", lead(words, STREAMS, ON_KAFKA), 3),
        Target("payments on Kafka: speed over Kafka Streams", lead(payments, STREAMS, ON_KAFKA), 4),
        Target("word count on Kafka: speed over Flink", lead(words, FLINK, ON_KAFKA), 5),
        Target("payments on Kafka: speed over Flink", lead(payments, FLINK, ON_KAFKA), 1.5),
        Target("pass-through on Kafka: speed over Flink", lead(copy, FLINK, ON_KAFKA), 1.3),
        Target(
            "Nexmark on Kafka: speed over Flink, worst query",
            overall(min, NEXMARK_SMALL, FLINK, ON_KAFKA),
            1.5,
        ),
        Target(
            "latency on Kafka: Kafka Streams' p99 over Semel's", saving(LATENCY, "p99", ON_KAFKA), 2
        ),
        Target("the same with two instances of each", saving(LATENCY_OF_TWO, "p99", ON_KAFKA), 1),
        *nexmark(NEXMARK_SMALL, FLINK, 6, 4),
        *nexmark(NEXMARK_LARGE, FLINK, 6, 4),
        *nexmark(NEXMARK_SMALL, DIFFERENTIAL, 1, 1),
        *nexmark(NEXMARK_LARGE, DIFFERENTIAL, 1, 1),
        Target(
            "latency: Kafka Streams' p99 over Semel's, worst run",
            lambda: min(theirs / ours for ours, theirs in results.p99_of_each_run(STREAMS)),
            40,
        ),
        Target(
            "exactly once: share of at-least-once speed, worst job",
            lambda: min(share(job, BUILT_IN, AT_LEAST_ONCE)() for job in JOBS),
            0.95,
        ),
        Target(
            "small transactions: share of the sync rate",
            share("transactions", "1 partition", DISK),
            0.4,
        ),
        Target(
            "small transactions: time of 64 partitions over 1",
            share("transactions", "1 partition", "64 partitions"),
            most=2,
        ),
        Target("word count: Kafka Streams' memory over Semel's", saving(words, "mib"), 10),
        Target("word count: speed of 2 threads over 1", share(words, BUILT_IN, ONE_THREAD), 1.8),
        *(
            Target(f"ten times the {it}: time per record", share("growth", "usual", it), most=most)
            for it, most in (("records", 1.5), ("keys", 1.3), ("partitions", 1.5))
        ),
    ]
