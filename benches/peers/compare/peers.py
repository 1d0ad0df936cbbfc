"""How each peer is set up. A peer is judged by its best setup."""

from dataclasses import dataclass, field, replace

STREAMS, FLINK = "Kafka Streams", "Flink"
JOBS = ("word-count", "payments", "pass-through")
FOREIGN_KEY = "foreign-key"
NEXMARK = ("q3", "q5", "q7", "q8", "q11")

# The heap and the collector that Kafka's start script chooses. Kafka does not sync.
KAFKA_JVM = ("-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20")
KAFKA_SETTINGS = {
    # The broker's own back-off, which by default costs a transaction 20 ms.
    "add.partitions.to.txn.retry.backoff.ms": "1",
    # The files of a finished run go before they can be written out during the next.
    "log.segment.delete.delay.ms": "0",
    "log.initial.task.delay.ms": "0",
    # Nexmark's events have old timestamps.
    "log.retention.ms": "-1",
}


@dataclass(frozen=True)
class Setup:
    peer: str
    name: str
    workloads: tuple[str, ...]
    settings: dict[str, str]
    """The peer's own configuration."""
    options: dict[str, str] = field(default_factory=dict)
    """How the job is written, and for Flink the settings of its Kafka clients."""
    jvm: tuple[str, ...] = ()

    def varied(self, name: str, workloads: tuple[str, ...], more: dict[str, str]) -> "Setup":
        return replace(self, name=name, workloads=workloads, settings=self.settings | more)


THROUGHPUT_JVM = ("-XX:+UseParallelGC", "-Xms1g", "-Xmx4g")
LARGE_BATCHES = {
    "producer.batch.size": str(256 << 10),
    "producer.linger.ms": "50",
    "producer.retry.backoff.ms": "1",
    "consumer.max.poll.records": "10000",
}

STREAMS_SHIPPED = Setup(
    STREAMS,
    "as shipped",
    (*JOBS, FOREIGN_KEY),
    {"processing.guarantee": "exactly_once_v2", "num.stream.threads": "2"},
)
STREAMS_TUNED = Setup(
    STREAMS,
    "tuned",
    (*JOBS, FOREIGN_KEY),
    STREAMS_SHIPPED.settings
    | LARGE_BATCHES
    | {"statestore.cache.max.bytes": str(256 << 20), "commit.interval.ms": "500"},
    {"stores": "memory"},
    THROUGHPUT_JVM,
)
STREAMS_TRANSACTIONAL = replace(
    STREAMS_TUNED.varied(
        "tuned, transactional RocksDB",
        ("word-count", "payments"),
        {"enable.transactional.statestores": "true"},
    ),
    options={},
)

# Flink makes no checkpoints as shipped, and without them nothing commits.
FLINK_SHIPPED = Setup(
    FLINK,
    "as shipped",
    JOBS,
    {"parallelism.default": "2", "execution.checkpointing.interval": "1s"},
)
FLINK_TUNED = Setup(
    FLINK,
    "tuned",
    JOBS,
    FLINK_SHIPPED.settings
    | {"pipeline.object-reuse": "true", "execution.checkpointing.interval": "5s"},
    LARGE_BATCHES,
    THROUGHPUT_JVM,
)
FLINK_SQL = replace(FLINK_SHIPPED, name="SQL as shipped", workloads=NEXMARK, options={"api": "sql"})
FLINK_SQL_TUNED = replace(
    FLINK_TUNED.varied(
        "SQL tuned",
        ("word-count", *NEXMARK),
        {
            "table.exec.mini-batch.enabled": "true",
            "table.exec.mini-batch.allow-latency": "1s",
            "table.exec.mini-batch.size": "500000",
            "table.optimizer.agg-phase-strategy": "TWO_PHASE",
        },
    ),
    options=LARGE_BATCHES | {"api": "sql"},
)

FOR_THROUGHPUT = (
    STREAMS_SHIPPED,
    STREAMS_TUNED,
    STREAMS_TRANSACTIONAL,
    FLINK_SHIPPED,
    FLINK_TUNED,
    FLINK_SQL,
    FLINK_SQL_TUNED,
)


def _prompt(commit_ms: int) -> Setup:
    settings = {
        "commit.interval.ms": str(commit_ms),
        "poll.ms": "1",
        "producer.linger.ms": "0",
        "producer.retry.backoff.ms": "1",
        "consumer.fetch.max.wait.ms": "10",
    }
    shipped = STREAMS_SHIPPED.varied(f"{commit_ms} ms commits", ("word-count",), settings)
    return replace(shipped, options={"stores": "memory"})


FOR_LATENCY = (STREAMS_SHIPPED, _prompt(10), _prompt(2))
