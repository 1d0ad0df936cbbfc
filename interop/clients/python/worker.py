"""Does the jobs in interop/README.md with confluent-kafka."""

import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

POLL_SECONDS = 0.1
RECORDS_PER_TRANSACTION = 20
ABORT_EVERY = 3
ASSIGNORS = {"classic": "range", "eager": "range", "cooperative": "cooperative-sticky"}

Settings = dict[str, Any]


def connect_to(brokers: str) -> Settings:
    settings: Settings = {"bootstrap.servers": brokers, "reconnect.backoff.max.ms": 500}
    if authority := os.environ.get("INTEROP_CA_FILE"):
        settings |= {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": authority,
            "sasl.mechanism": os.environ["INTEROP_MECHANISM"],
            "sasl.username": os.environ["INTEROP_USER"],
            "sasl.password": os.environ["INTEROP_PASSWORD"],
        }
    return settings


def consumer_of(settings: Settings, topic: str, extra: Settings) -> Consumer:
    reading = {
        "group.id": topic,
        "isolation.level": "read_committed",
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "fetch.wait.max.ms": 20,
    }
    return Consumer(settings | reading | extra)


def in_group(protocol: str) -> Settings:
    settings: Settings = {"group.protocol": protocol}
    if assignor := ASSIGNORS.get(protocol):
        settings = {"partition.assignment.strategy": assignor, "heartbeat.interval.ms": 200}
    if instance := os.environ.get("INTEROP_INSTANCE"):
        settings["group.instance.id"] = instance
    return settings


def say(*words: object) -> None:
    """Prints a line in one write, because workers share a file."""
    os.write(sys.stdout.fileno(), (" ".join(map(str, words)) + "\n").encode())


def say_record(message: Message) -> None:
    if error := message.error():
        raise KafkaException(error)
    say("record", (message.key() or b"").decode(), (message.value() or b"").decode())


def watch_input() -> threading.Thread:
    """Gives a thread that lives until standard input is closed."""
    reader = threading.Thread(target=os.read, args=(sys.stdin.fileno(), 1), daemon=True)
    reader.start()
    return reader


def produce(settings: Settings, topic: str, codec: str) -> None:
    def check(error: KafkaError | None, _: Message) -> None:
        if error:
            raise KafkaException(error)

    producer = Producer(settings | {"enable.idempotence": True, "compression.type": codec})
    for line in sys.stdin:
        key, value = line.rstrip("\n").split(" ", 1)
        producer.produce(topic, key=key, value=value, on_delivery=check)
        producer.poll(0)
    producer.flush()


def read(settings: Settings, topic: str) -> None:
    consumer = consumer_of(settings, topic, {"enable.partition.eof": True})
    unread = set(consumer.list_topics(topic).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, partition, 0) for partition in unread])
    while unread:
        if (message := consumer.poll(POLL_SECONDS)) is None:
            continue
        if (error := message.error()) and error.code() == KafkaError._PARTITION_EOF:
            unread -= {message.partition()}
        else:
            say_record(message)
    consumer.close()


def member(settings: Settings, topic: str, name: str, protocol: str) -> None:
    def assigned(_: Consumer, partitions: list[TopicPartition]) -> None:
        say("assigned", name, *(at.partition for at in partitions))

    def revoked(consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if positions := [at for at in consumer.position(partitions) if at.offset >= 0]:
            consumer.commit(offsets=positions, asynchronous=False)
        say("revoked", name, *(at.partition for at in partitions))

    consumer = consumer_of(settings, topic, in_group(protocol))
    wanted = os.environ.get("INTEROP_PATTERN", topic)
    consumer.subscribe([wanted], on_assign=assigned, on_revoke=revoked)
    running = watch_input()
    while running.is_alive():
        if (message := consumer.poll(POLL_SECONDS)) is not None:
            say_record(message)
    consumer.close()


class Transform:
    """The consume-transform-produce loop."""

    def __init__(
        self, settings: Settings, topic: str, name: str, output: str, protocol: str
    ) -> None:
        self.topic, self.name, self.output = topic, name, output
        # Once it has bootstrapped again, librdkafka 2.16 waits for ever to send offsets to a
        # coordinator that it has dropped. It does the same on Apache Kafka.
        steady = {"metadata.recovery.strategy": "none"}
        self.producer = Producer(settings | steady | {"transactional.id": f"{topic}-{name}"})
        self.consumer = consumer_of(settings, topic, in_group(protocol))
        self.taken: list[Message] = []
        self.membership = self.consumer.consumer_group_metadata()

    def run(self) -> None:
        retry(self.producer.init_transactions)
        self.consumer.subscribe([self.topic], on_assign=self.rebalanced, on_revoke=self.rebalanced)
        running, count = watch_input(), 0
        while running.is_alive():
            self.take()
            if self.taken:
                count += 1
                committed = self.transact(commit=count % ABORT_EVERY != 0)
                say("committed" if committed else "aborted", self.name, len(self.taken))
                self.taken.clear()
        self.consumer.close()

    def rebalanced(self, consumer: Consumer, moved: list[TopicPartition]) -> None:
        """Records go with the generation that read them, so that the broker can fence them."""
        numbers = {at.partition for at in moved}
        self.taken = [it for it in self.taken if it.partition() not in numbers]
        self.membership = consumer.consumer_group_metadata()

    def take(self) -> None:
        while len(self.taken) < RECORDS_PER_TRANSACTION:
            message = self.consumer.poll(0 if self.taken else POLL_SECONDS)
            if message is None:
                return
            if error := message.error():
                print(error, file=sys.stderr)
            else:
                self.taken.append(message)

    def transact(self, *, commit: bool) -> bool:
        first: dict[int, int] = {}
        following: dict[int, int] = {}
        self.producer.begin_transaction()
        for message in self.taken:
            partition, offset = message.partition(), message.offset()
            assert partition is not None and offset is not None
            first.setdefault(partition, offset)
            following[partition] = offset + 1
            value = (message.value() or b"") + (b" commit" if commit else b" abort")
            self.producer.produce(self.output, key=message.key(), value=value)
        self.producer.flush()
        offsets = [TopicPartition(self.topic, *position) for position in following.items()]
        try:
            retry(lambda: self.producer.send_offsets_to_transaction(offsets, self.membership))
            if commit:
                retry(self.producer.commit_transaction)
                return True
        except KafkaException as failure:
            if not failure.args[0].txn_requires_abort():
                raise
        retry(self.producer.abort_transaction)
        for position in first.items():
            self.consumer.seek(TopicPartition(self.topic, *position))
        return False


def retry(call: Callable[[], None]) -> None:
    while True:
        try:
            return call()
        except KafkaException as failure:
            if not failure.args[0].retriable():
                raise


def transform(settings: Settings, topic: str, name: str, output: str, protocol: str) -> None:
    Transform(settings, topic, name, output, protocol).run()


if __name__ == "__main__":
    jobs: list[Callable[..., None]] = [produce, read, member, transform]
    {job.__name__: job for job in jobs}[sys.argv[1]](connect_to(sys.argv[2]), *sys.argv[3:])
