"""`payments` with a replica in MinIO writes just what its model says, whatever its machine does."""

import random
import subprocess
import time
from contextlib import closing

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from harness import programs, stores
from harness.brokers import HOST, free_port
from harness.fleet import QUIET
from harness.processes import Sandbox, wait_until
from harness.replicated import Machine
from harness.switch import Switch
from harness.workloads import Payments


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("minio")) as sandbox:
        yield stores.Minio(sandbox)


class Bank:
    """One producer and one reader, which outlive every machine and never start again."""

    def __init__(self, sandbox, store_port, switch, url):
        self.sandbox, self.store_port, self.switch, self.url = sandbox, store_port, switch, url
        self.model, self.seen, self.undelivered = Payments(1), 0, []
        self.first = self.machine()
        self.first.await_service()
        settings = {"bootstrap.servers": f"{HOST}:{switch.port}", **QUIET}
        self.producer = Producer(settings | {"enable.idempotence": True})
        reading = {"isolation.level": "read_committed", "auto.offset.reset": "error"}
        self.reader = Consumer(
            settings | reading | {"group.id": "judge", "enable.auto.commit": False}
        )
        topics = self.reader.list_topics(timeout=60).topics
        self.reader.assign(
            [
                TopicPartition(topic, partition, OFFSET_BEGINNING)
                for topic in self.model.outputs
                for partition in topics[topic].partitions
            ]
        )

    def machine(self, *flags):
        flags = [f"--replica={self.url}", "--shards=4", "--threads=1", *flags]
        return Machine(self.sandbox, "payments", self.store_port, self.switch, flags)

    def work_until(self, what, condition, *machines):
        def feed_and_ask():
            for partition, value in self.model.more():
                self.producer.produce(
                    "transfers", value, partition=partition, on_delivery=self.note
                )
            self.read()
            return condition()

        processes = [machine.process for machine in machines]
        wait_until(what, feed_and_ask, *processes, interval=0.03, timeout=200)

    def work_for(self, seconds, *machines):
        end = time.monotonic() + seconds
        self.work_until("time to pass", lambda: time.monotonic() > end, *machines)

    def get_busy(self, machine):
        self.work_until("the job to serve", machine.serves, machine)
        before = self.seen
        self.work_until("output", lambda: self.seen > before, machine)

    def check_exact(self, machine):
        def is_complete():
            self.read()
            return not self.model.missing() and not len(self.producer)

        wait_until("all output", is_complete, machine.process)
        for log in self.sandbox.directory.glob("*.log"):
            assert stores.SECRET not in log.read_text() and "panicked" not in log.read_text()

    def note(self, error, _):
        self.undelivered += [error] if error else []

    def read(self):
        self.producer.poll(0)
        assert not self.undelivered
        for record in self.reader.consume(100_000, timeout=0):
            assert not record.error(), record.error()
            self.model.see(record.topic(), "", record.value().decode())
            self.seen += 1

    def close(self):
        self.producer.purge()
        self.reader.close()


@pytest.fixture
def bank(sandbox, minio, name):
    url = f"s3://{stores.BUCKET}/{name}"
    with (
        Switch(minio.port, delay_seconds=0.01) as store,
        Switch(free_port()) as switch,
        closing(Bank(sandbox, store.port, switch, url)) as bank,
    ):
        yield bank


def semel(*words, env):
    command = [programs.built("semel"), *words]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


def test_the_machine_is_lost_again_and_again(bank, minio, request):
    machine, choices = bank.first, random.Random(1)
    for _ in range(5 * request.config.getoption("--rounds")):
        bank.get_busy(machine)
        bank.work_for(choices.uniform(0, 0.3), machine)
        machine.destroy()
        machine = bank.machine()
    bank.get_busy(machine)
    bank.check_exact(machine)
    checked = semel("check", f"--replica={bank.url}", env=stores.environment(minio.port))
    assert "found no damage" in checked.stdout, checked.stderr


def test_a_standby_takes_over_from_a_frozen_owner_which_then_wakes(bank):
    owner, standby = bank.first, bank.machine("--standby")
    bank.work_until("the standby", lambda: standby.has_logged("standing by"), owner, standby)
    bank.get_busy(owner)
    assert not standby.has_logged("taking over")
    owner.process.freeze()
    bank.get_busy(standby)
    owner.process.wake()
    assert "another process has taken over" in owner.process.failure()
    bank.get_busy(standby)
    bank.check_exact(standby)


def test_the_store_stops_and_neither_the_owner_nor_its_standby_gives_up(bank, minio, request):
    owner, standby = bank.first, bank.machine("--standby")
    bank.work_until("the standby", lambda: standby.has_logged("standing by"), owner, standby)
    bank.get_busy(owner)
    minio.process.freeze()
    try:
        bank.work_for(2, owner)
        seen = bank.seen
        bank.work_for(request.config.getoption("--outage") - 2, owner, standby)
        assert owner.metric("semel_stuck", 'reason="replica"') == 1
        assert bank.seen == seen
    finally:
        minio.process.wake()
    bank.get_busy(owner)
    bank.check_exact(owner)
    assert not standby.has_logged("taking over")


def test_a_wrong_key_or_bucket_is_named_without_the_keys(sandbox, minio):
    data = f"--data-dir={sandbox.directory / 'data'}"
    for bucket, secret, words in [
        (stores.BUCKET, "wr0ng-s3cret", "SignatureDoesNotMatch"),
        ("absent", stores.SECRET, "NoSuchBucket"),
    ]:
        flags = [data, "--listen=127.0.0.1:0", f"--replica=s3://{bucket}/prefix"]
        env = stores.environment(minio.port, secret) | {"SEMEL_LOG": "trace"}
        ended = semel("serve", *flags, env=env)
        assert ended.returncode == 1 and words in ended.stderr
        assert secret not in ended.stderr and stores.KEY_ID not in ended.stderr


def test_a_store_that_ignores_conditional_writes_is_refused(sandbox):
    garage, data = stores.Garage(sandbox), sandbox.directory / "data"
    flags = [f"--data-dir={data}", "--listen=127.0.0.1:0", f"--replica=s3://{stores.BUCKET}/prefix"]
    ended = semel("serve", *flags, env=stores.environment(garage.port))
    assert ended.returncode == 1 and "ignores conditional writes" in ended.stderr, ended.stderr
