"""Measures what a replica costs, on MinIO behind a relay that adds 50 ms to each request."""

import argparse
import os
import random
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

from confluent_kafka import OFFSET_END, Consumer, Producer, TopicPartition

from harness import programs, stores
from harness.brokers import HOST, free_port
from harness.fleet import QUIET
from harness.processes import Sandbox, wait_until
from harness.replicated import Machine
from harness.switch import Switch

DELAY_SECONDS = 0.05
PATIENCE_SECONDS = 1800
DOLLARS_FOR_A_WRITE = 0.005 / 1000
SECONDS_IN_A_MONTH = 30 * 24 * 3600
WORDS_IN_A_LINE = 1000


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float
    store_cpu_seconds: float


class Bench:
    def __init__(self, stack: ExitStack, options: argparse.Namespace) -> None:
        self.options, self._replicas = options, 0
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.sandbox = stack.enter_context(Sandbox(self.directory))
        self.minio = stores.Minio(self.sandbox)
        self.store = stack.enter_context(Switch(self.minio.port, DELAY_SECONDS))
        self.switch = stack.enter_context(Switch(free_port()))
        self.connection = {"bootstrap.servers": f"{HOST}:{self.switch.port}", **QUIET}

    def new_url(self) -> str:
        self._replicas += 1
        return f"s3://{stores.BUCKET}/{self._replicas}"

    def store_cpu_seconds(self) -> float:
        """That of MinIO, and of the relay in this process."""
        ticks = Path(f"/proc/{self.minio.process.pid}/stat").read_text().split()[13:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + time.process_time()

    def timed(self, program: str, *flags: str) -> Cost:
        env = stores.environment(self.store.port) | {"SEMEL_LOG": "warn"}
        command = [programs.built(program), *flags]
        began, store_before = time.monotonic(), self.store_cpu_seconds()
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as child:
            _, status, used = os.wait4(child.pid, 0)
        if status:
            raise SystemExit(f"{program} failed")
        seconds, store = time.monotonic() - began, self.store_cpu_seconds() - store_before
        return Cost(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, store)

    def word_count(self, *flags: str) -> Machine:
        return Machine(self.sandbox, "word-count", self.store.port, self.switch, flags)

    def reader(self) -> Consumer:
        reading = {"group.id": "timer", "enable.auto.commit": False, "fetch.wait.max.ms": 10}
        reader = Consumer(self.connection | reading | {"isolation.level": "read_committed"})
        found = reader.list_topics("word-counts", timeout=60).topics["word-counts"].partitions
        reader.assign([TopicPartition("word-counts", it, OFFSET_END) for it in found])
        reader.poll(1)
        return reader

    def producer(self) -> Producer:
        return Producer(self.connection | {"enable.idempotence": True, "linger.ms": 0})


def lines(count: int) -> Iterator[str]:
    choices, words = random.Random(1), [f"w{number}" for number in range(10_000)]
    some = [" ".join(choices.choices(words, k=10)) + "\n" for _ in range(100_000)]
    return (some[number % len(some)] for number in range(count))


def transfers(count: int) -> Iterator[str]:
    for number in range(count):
        parties = f'"book":"b{number * 7919 % 1000}","from":"bank","to":"a{number % 97}"'
        yield f'{{"id":"t{number}",{parties},"cents":5}}\n'


def speed(bench: Bench) -> Iterator[str]:
    """Each run includes its start and its stop, so it must be long."""
    file, data = bench.directory / "input", bench.directory / "data"
    count = bench.options.records
    # More transfers than that would not fit in the memory for state.
    for job, records in [("word-count", lines(count)), ("payments", transfers(count // 4))]:
        with file.open("w") as out:
            out.writelines(records)
        costs: dict[str, list[Cost]] = {"": [], "0s": [], "1s": []}
        for lag in [*costs] * bench.options.runs:
            replica = [f"--replica={bench.new_url()}", f"--replica-lag={lag}"] if lag else []
            costs[lag].append(bench.timed(job, str(file), f"--data-dir={data}", *replica))
            shutil.rmtree(data)
        medians = {lag: Cost(*map(median, zip(*runs, strict=True))) for lag, runs in costs.items()}
        for lag, cost in medians.items():
            name = f"a lag of {lag}" if lag else "no replica"
            used = f"{cost.seconds:.1f} s, {cost.cpu_seconds:.1f} s of CPU, {cost.peak_mib:.0f} MiB"
            used += f"; the store {cost.store_cpu_seconds:.1f} s of CPU"
            yield f"{job}, {name}: {used}; speed {medians[''].seconds / cost.seconds:.2f}"


def load(bench: Bench) -> Iterator[str]:
    """The latency and the requests under a light load and a constant one, and then when idle."""
    machine = bench.word_count(f"--replica={bench.new_url()}")
    machine.await_service()
    producer = bench.producer()

    def requests_a_second(work: Callable[[], object]) -> str:
        def counts() -> list[float]:
            kinds = ["write", "read", "list"]
            return [machine.metric("semel_replica_requests_total", f'"{it}"') for it in kinds]

        before, began = counts(), time.monotonic()
        work()
        seconds = time.monotonic() - began
        writes, reads, lists = ((b - a) / seconds for a, b in zip(before, counts(), strict=True))
        dollars = writes * SECONDS_IN_A_MONTH * DOLLARS_FOR_A_WRITE
        return f"{writes:.1f} writes (${dollars:.0f} a month), {reads:.1f} reads, {lists:.1f} lists"

    def upload() -> float:
        """A record for a topic that the job does not read is one upload."""
        time.sleep(0.2)
        began = time.monotonic()
        producer.produce("word-counts", "0", "", partition=0)
        producer.flush()
        return time.monotonic() - began

    upload_seconds = median(upload() for _ in range(21))
    yield f"one upload: {1000 * upload_seconds:.0f} ms"
    with closing(bench.reader()) as reader:
        latencies: list[float] = []

        def send(rate: int) -> None:
            sent: dict[bytes | None, float] = {}
            began, count = time.monotonic(), rate * bench.options.seconds
            while len(latencies) < count:
                while len(sent) < min(count, (time.monotonic() - began) * rate):
                    word = f"r{rate}n{len(sent)}".encode()
                    sent[word] = time.monotonic()
                    producer.produce("lines", word)
                producer.poll(0)
                records = reader.consume(1000, timeout=0.001)
                latencies.extend(time.monotonic() - sent[record.key()] for record in records)

        for rate in [1, 200, 5000]:
            latencies.clear()
            requests = requests_a_second(lambda: send(rate))  # noqa: B023
            cuts = quantiles(latencies, n=100, method="inclusive")
            latency = f"median {1000 * cuts[49]:.0f} ms, p99 {1000 * cuts[98]:.0f} ms"
            latency += f" or {cuts[98] / upload_seconds:.1f} uploads"
            yield f"{rate} records/s: {latency}; each second {requests}"
    yield f"idle: each second {requests_a_second(lambda: time.sleep(bench.options.seconds))}"
    machine.destroy()


def takeover(bench: Bench) -> Iterator[str]:
    for keys in [bench.options.keys // 10, bench.options.keys]:
        yield f"takeover with {keys:,} keys: first output after {take_over(bench, keys):.1f} s"


def take_over(bench: Bench, keys: int) -> float:
    replica = f"--replica={bench.new_url()}"
    job = bench.word_count(replica)
    job.await_service()
    producer = bench.producer()
    with closing(bench.reader()) as reader:

        def count_again(word: str) -> None:
            """A count of 2 shows that the job has its state."""

            def has_come() -> bool:
                records = reader.consume(100_000, timeout=0.005)
                return any((it.key(), it.value()) == (word.encode(), b"2") for it in records)

            producer.produce("lines", word, partition=0)
            wait_until(f"the count of {word}", has_come, interval=0, timeout=PATIENCE_SECONDS)

        for first in range(0, keys, WORDS_IN_A_LINE):
            words = (f"k{key}" for key in range(first, min(first + WORDS_IN_A_LINE, keys)))
            producer.produce("lines", " ".join(words), partition=0)
        count_again("k0")
        standby = bench.word_count(replica, "--standby")
        wait_until(
            "a warm copy",
            lambda: standby.has_logged("has caught up"),
            standby.process,
            timeout=PATIENCE_SECONDS,
        )
        count_again("k1")
        job.process.kill()
        killed = time.monotonic()
        standby.await_service(PATIENCE_SECONDS)
        count_again("k2")
        seconds = time.monotonic() - killed
    standby.destroy()
    return seconds


def restore(bench: Bench) -> Iterator[str]:
    """`semel check` downloads the same objects, and writes nothing."""
    url, file, data = bench.new_url(), bench.directory / "input", bench.directory / "data"
    choices = random.Random(1)
    with file.open("w") as out:
        out.writelines(choices.randbytes(512).hex() + "\n" for _ in range(bench.options.mib << 10))
    bench.timed("semel", "produce", "t", str(file), f"--data-dir={data}")
    bench.timed("semel", "topic", "create", "u", f"--data-dir={data}", f"--replica={url}")
    shutil.rmtree(data)
    reading = bench.timed("semel", "check", f"--replica={url}")
    restoring = bench.timed("semel", "restore", url, f"--data-dir={data}")
    shutil.rmtree(data)
    ratio = f"{reading.seconds / restoring.seconds:.2f} of the speed of only downloading"
    used = f"{restoring.seconds:.1f} s in {restoring.peak_mib:.0f} MiB of memory"
    yield f"restore of {bench.options.mib:,} MiB: {used}, {ratio}"


def main() -> None:
    parts = {part.__name__: part for part in [speed, load, takeover, restore]}
    parser = argparse.ArgumentParser(prog="interop/run replica", description=__doc__)
    parser.add_argument("--only", choices=parts, action="append", help="measure only this")
    parser.add_argument("--records", type=int, default=20_000_000, help="the lines of word count")
    parser.add_argument("--runs", type=int, default=1, help="how often each job is timed")
    parser.add_argument("--seconds", type=int, default=20, help="the length of each load")
    parser.add_argument("--keys", type=int, default=10_000_000, help="the standby's state")
    parser.add_argument("--mib", type=int, default=5120, help="the size of the restore")
    options = parser.parse_args()
    for name in options.only or parts:
        with ExitStack() as stack:
            for result in parts[name](Bench(stack, options)):
                print(result, flush=True)


if __name__ == "__main__":
    main()
