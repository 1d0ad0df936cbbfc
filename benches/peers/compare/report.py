"""The tables of docs/performance.md."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import StatisticsError, geometric_mean

from compare.parts import (
    AT_LEAST_ONCE,
    BUILT_IN,
    DISK,
    LATENCY,
    LATENCY_OF_TWO,
    ON_KAFKA,
    ONE_THREAD,
    Results,
)
from compare.peers import FLINK, FOREIGN_KEY, JOBS, NEXMARK, STREAMS


@dataclass(frozen=True)
class Target:
    measure: str
    ratio: Callable[[], float]
    least: float = 0
    most: float = float("inf")


def setups_of(results: Results, part: str, peer: str, quantity: str = "rate") -> list[float]:
    """The median of each of a peer's setups."""
    systems = [system for system in results.samples[part] if system.startswith(peer)]
    if not systems:
        raise StatisticsError(f"{peer} has not run {part}")
    return [results.median(part, system, quantity) for system in systems]


def targets(results: Results) -> list[Target]:
    median = results.median

    def lead(part: str, peer: str, system: str = BUILT_IN) -> Callable[[], float]:
        return lambda: median(part, system) / max(setups_of(results, part, peer))

    def share(part: str, system: str, baseline: str) -> Callable[[], float]:
        return lambda: median(part, system) / median(part, baseline)

    def saving(part: str, quantity: str, system: str = BUILT_IN) -> Callable[[], float]:
        peer = setups_of
        return lambda: min(peer(results, part, STREAMS, quantity)) / median(part, system, quantity)

    def nexmark(system: str = BUILT_IN) -> list[float]:
        return [lead(query, FLINK, system)() for query in NEXMARK]

    words, payments, copy = JOBS
    return [
        Target("word count: speed over Kafka Streams", lead(words, STREAMS), 30),
        Target("word count: speed over Flink", lead(words, FLINK), 5),
        Target("payments: speed over Kafka Streams", lead(payments, STREAMS), 10),
        Target("payments: speed over Flink", lead(payments, FLINK), 3),
        Target("foreign-key join: speed over Kafka Streams", lead(FOREIGN_KEY, STREAMS), 10),
        Target("pass-through: speed over Kafka Streams", lead(copy, STREAMS), 5),
        Target("pass-through: share of the raw disk's speed", share(copy, BUILT_IN, DISK), 0.7),
        Target("word count on Kafka: speed over Kafka Streams", lead(words, STREAMS, ON_KAFKA), 3),
        Target("payments on Kafka: speed over Kafka Streams", lead(payments, STREAMS, ON_KAFKA), 4),
        Target("word count on Kafka: speed over Flink", lead(words, FLINK, ON_KAFKA), 5),
        Target("payments on Kafka: speed over Flink", lead(payments, FLINK, ON_KAFKA), 1.5),
        Target("pass-through on Kafka: speed over Flink", lead(copy, FLINK, ON_KAFKA), 1.3),
        Target(
            "Nexmark on Kafka: speed over Flink, worst query", lambda: min(nexmark(ON_KAFKA)), 1.5
        ),
        Target(
            "latency on Kafka: Kafka Streams' p99 over Semel's", saving(LATENCY, "p99", ON_KAFKA), 2
        ),
        Target("the same with two instances of each", saving(LATENCY_OF_TWO, "p99", ON_KAFKA), 1),
        Target("Nexmark: speed over Flink, geometric mean", lambda: geometric_mean(nexmark()), 3),
        Target("Nexmark: speed over Flink, worst query", lambda: min(nexmark()), 1),
        Target("latency: Kafka Streams' p99 over Semel's", saving(LATENCY, "p99"), 20),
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
        Target("word count: speed of 2 threads over 1", share(words, BUILT_IN, ONE_THREAD), 1.7),
        *(
            Target(f"ten times the {it}: time per record", share("growth", "usual", it), most=1.5)
            for it in ("records", "keys", "partitions")
        ),
    ]


def target_table(results: Results) -> Iterator[str]:
    """Leaves out the targets whose parts were not run."""
    yield "| measure | ratio | target | |\n| --- | ---: | --- | --- |"
    for target in targets(results):
        try:
            ratio = target.ratio()
        except StatisticsError:
            continue
        bound = f"at least {target.least}" if target.least else f"at most {target.most}"
        verdict = "met" if target.least <= ratio <= target.most else "**missed**"
        yield f"| {target.measure} | {rounded(ratio)} | {bound} | {verdict} |"


def figure_table(results: Results, parts: list[str], columns: dict[str, str]) -> Iterator[str]:
    yield f"| work | system | {' | '.join(columns.values())} |"
    yield "| --- | --- |" + " ---: |" * len(columns)
    for part in parts:
        for system, samples in results.samples[part].items():
            cells = [
                rounded(results.median(part, system, name)) if samples.get(name) else ""
                for name in columns
            ]
            if any(cells):
                yield f"| {part} | {system} | {' | '.join(cells)} |"


def tables(results: Results) -> str:
    speed = {"rate": "records/s", "cpu": "CPU s", "mib": "peak MiB"}
    all_tables = [
        target_table(results),
        figure_table(results, [*JOBS, FOREIGN_KEY, *NEXMARK, "growth"], speed),
        figure_table(results, [LATENCY, LATENCY_OF_TWO], {"p50": "median ms", "p99": "p99 ms"}),
        figure_table(results, ["transactions"], {"rate": "a second"}),
    ]
    return "\n\n".join("\n".join(table) for table in all_tables)


def rounded(figure: float) -> str:
    """To three digits."""
    short = float(f"{figure:.3g}")
    return f"{short:,.0f}" if short >= 100 else f"{short:g}"
