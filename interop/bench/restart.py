"""Times a job on Kafka from the end of its worker to its next output.

The exit status is 1 above the target.
"""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from confluent_kafka import OFFSET_END, Consumer, Producer, TopicPartition

from harness import programs
from harness.cluster import Cluster
from harness.processes import Process, Sandbox, wait_until

TARGET_SECONDS = 3.0
SESSION_SECONDS = 10.0
PATIENCE_SECONDS = 900
WORDS_IN_A_LINE = 1000
PARTITIONS = 4


def measure(sandbox: Sandbox, cluster: Cluster, options: argparse.Namespace) -> list[float]:
    def start(number: int) -> Process:
        places = [f"--brokers={cluster.brokers}", f"--data-dir={sandbox.directory / str(number)}"]
        command = [programs.built("word-count"), *places, *["--standby"] * options.standby]
        return sandbox.start("job", command, env={"SEMEL_LOG": "info"})

    def start_standby(number: int) -> Process:
        standby = start(number)
        wait_until(
            "a warm copy",
            lambda: "caught up" in standby.log.read_text(),
            standby,
            timeout=PATIENCE_SECONDS,
        )
        return standby

    job, keys = start(0), options.keys
    wait_until("the job to start", lambda: cluster.owners("word-count"), job)
    connection = {"bootstrap.servers": cluster.brokers}
    producer = Producer(connection | {"enable.idempotence": True, "linger.ms": 0})
    reading = {"group.id": "timer", "isolation.level": "read_committed", "fetch.wait.max.ms": 10}

    def send(line: str) -> None:
        producer.produce("lines", line.encode(), partition=0)

    with closing(Consumer(connection | reading)) as reader:

        def wait_for_second(word: str) -> None:
            """A count of 2 shows that the job has its state."""

            def has_come() -> bool:
                records = reader.consume(100_000, timeout=0.005)
                return any((it.key(), it.value()) == (word.encode(), b"2") for it in records)

            wait_until(f"the count of {word}", has_come, job, interval=0, timeout=PATIENCE_SECONDS)

        reader.assign([TopicPartition("word-counts", it, OFFSET_END) for it in range(PARTITIONS)])
        for first in range(0, keys, WORDS_IN_A_LINE):
            send(" ".join(f"k{key}" for key in range(first, min(first + WORDS_IN_A_LINE, keys))))
        send("k0")
        wait_for_second("k0")

        times = []
        for restart in range(1, options.restarts + 1):
            standby = start_standby(restart % 2) if options.standby else None
            # The kill then meets a job at work.
            for _ in range(200):
                send("busy")
                time.sleep(0.01)
            killed = time.monotonic()
            if options.clean:
                job.terminate()
                job.finish()
            else:
                job.kill()
            job = standby or start(0)
            send(f"k{restart}")
            wait_for_second(f"k{restart}")
            times.append(time.monotonic() - killed)
            print(f"{job.log.read_text()}restart {restart}: {times[-1]:.2f} s", file=sys.stderr)
        return times


def main() -> int:
    parser = argparse.ArgumentParser(prog="interop/run restart", description=__doc__)
    parser.add_argument("--keys", type=int, default=1_000_000)
    parser.add_argument("--restarts", type=int, default=5)
    parser.add_argument("--standby", action="store_true", help="let a standby take over")
    parser.add_argument("--clean", action="store_true", help="send SIGTERM in place of SIGKILL")
    options = parser.parse_args()
    if not 0 < options.restarts < options.keys:
        parser.error("there must be a restart, and more keys than restarts")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sandbox = stack.enter_context(Sandbox(directory))
        times = measure(sandbox, Cluster(sandbox, stack), options)
    print(f"median {median(times):.2f} s, from {min(times):.2f} to {max(times):.2f} s")
    waits_for_session = options.standby and not options.clean
    return int(median(times) > TARGET_SECONDS + SESSION_SECONDS * waits_for_session)


if __name__ == "__main__":
    sys.exit(main())
