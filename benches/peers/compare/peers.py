"""How each peer is set up. A peer is judged by its best setup."""

from dataclasses import dataclass, field, replace

from compare.workloads import FOREIGN_KEY, JOBS, NEXMARK

STREAMS, FLINK, DIFFERENTIAL = "Kafka Streams", "Flink", "differential dataflow"
DIFFERENTIAL_WORKLOADS = ("word-count", *NEXMARK)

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
    best_at: tuple[str, ...] = ()
    """The workloads on which it has been its peer's best."""

    @property
    def system(self) -> str:
        return f"{self.peer}, {self.name}"

    def varied(self, name: str, workloads: tuple[str, ...], more: dict[str, str]) -> "Setup":
        settings = self.settings | more
        return replace(self, name=name, workloads=workloads, settings=settings, best_at=())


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
    best_at=(*JOBS, FOREIGN_KEY),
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
    best_at=("payments", "pass-through"),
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
            "table.exec.rank.topn-cache-size": "200000",
            # Each key's updates come from one task, so the sink need not put them in order.
            "table.exec.sink.upsert-materialize": "NONE",
        },
    ),
    options=LARGE_BATCHES
    | {
        "api": "sql",
        # Of the updates to a key that meet in this buffer, only the last is written.
        "upserts.sink.buffer-flush.max-rows": "50000",
        "upserts.sink.buffer-flush.interval": "1s",
    },
    best_at=("word-count", *NEXMARK),
)
# Flink's joins keep every bid. Checkpoints of that are as rare as in Flink's own Nexmark suite.
FLINK_SQL_LARGE = replace(
    FLINK_SQL_TUNED.varied(
        FLINK_SQL_TUNED.name,
        NEXMARK,
        {
            "execution.checkpointing.interval": "3min",
            # Or the first would come at a random time.
            "execution.checkpointing.min-pause": "3min",
            # A full collection of this heap must not look like a dead task manager.
            "heartbeat.timeout": "10min",
            "pekko.ask.timeout": "10min",
        },
    ),
    options=FLINK_SQL_TUNED.options | {"heap": "emptied"},
    jvm=("-XX:+UseParallelGC", "-Xms12g", "-Xmx12g", "-Xmn2g"),
    best_at=NEXMARK,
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
# The default heap is too small for these.
FOR_LARGE_INPUTS = (FLINK_SQL_LARGE,)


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


FOR_LATENCY = (STREAMS_SHIPPED, _prompt(10), replace(_prompt(2), best_at=("word-count",)))
