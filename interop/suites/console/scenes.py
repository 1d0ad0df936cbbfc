"""Programs with their consoles on, in the states that an operator meets."""

import json
import socket
import time
from contextlib import ExitStack
from functools import partial

from harness import programs
from harness.brokers import HOST, Broker, free_port
from harness.console import Console
from harness.processes import Sandbox
from harness.wire.connection import Connection
from harness.wire.group import Member
from harness.wire.producer import Producer
from harness.wire.topic import Topic

MARKUP = (
    '</pre><img src="x" onerror="window.ran = 1"><script>window.ran = 1</script>'
    '<a href="javascript:window.ran = 1">&lt;`b`</a>'
)
AWKWARD_ID = '-it\'s a "café" $HOME'
LONG_NAME = "eu_west_settlement_instructions_awaiting_reconciliation_v2"


def transfer(number: int, to: str = "ann", book: str = "main", cents: int = 100) -> str:
    return json.dumps({"id": f"t{number}", "book": book, "from": "bank", "to": to, "cents": cents})


class Scene(Console):
    """A program that serves Kafka clients too, unless it runs on another broker."""

    def __init__(
        self,
        sandbox: Sandbox,
        closing: ExitStack,
        name: str,
        *command: str,
        on: Broker | None = None,
    ) -> None:
        self.data, self.port = sandbox.directory / name, on.port if on else free_port()
        self.brokers = f"{HOST}:{self.port}"
        flags = [f"--data-dir={self.data}", f"--http={HOST}:{free_port()}"]
        flags.append(f"--brokers={self.brokers}" if on else f"--listen={self.brokers}")
        program, *arguments = command
        self._launch = partial(sandbox.start, name, [programs.built(program), *arguments, *flags])
        self._closing = closing
        self._connection: Connection | None = None
        super().__init__(self._launch())

    @property
    def connection(self) -> Connection:
        if not self._connection:
            self.wait_until_ready()
            self._connection = self._closing.enter_context(Connection(HOST, self.port))
        return self._connection

    def topic(self, name: str) -> Topic:
        return Topic(self.connection, name)

    def stop(self) -> None:
        self.process.terminate()
        self.process.finish()

    def start_again(self) -> None:
        """At the same addresses."""
        self._connection = None
        super().__init__(self._launch())


def held(sandbox: Sandbox, closing: ExitStack) -> Scene:
    """`payments`, whose input holds a record of each fate, and markup wherever text can be."""
    scene = Scene(sandbox, closing, "held", "payments")
    transfers = scene.topic("transfers")
    producer = Producer(scene.connection, "teller-7").init()
    assert transfers.append(transfer(0), MARKUP + "\x1b[2J\u202e") == "at 0"
    assert producer.write(transfers, 0, transfer(1)) == "at 2"
    assert not producer.abort()
    assert producer.init().write(transfers, 0, transfer(2)) == "at 4"
    assert transfers.append(transfer(3)) == "at 5"
    return scene


def to_abort(sandbox: Sandbox, closing: ExitStack) -> Scene:
    """`payments`, held back by a transaction whose id a shell would misread."""
    scene = Scene(sandbox, closing, "to-abort", "payments")
    producer = Producer(scene.connection, AWKWARD_ID).init()
    assert producer.write(scene.topic("transfers"), 0, transfer(0)) == "at 0"
    return scene


def idle(sandbox: Sandbox, closing: ExitStack) -> Scene:
    """`sessions`, with clicks in only one of two partitions."""
    create = [programs.built("semel"), "topic", "create", "clicks", "--partitions=2"]
    sandbox.start("create", [*create, f"--data-dir={sandbox.directory / 'idle'}"]).finish()
    scene = Scene(sandbox, closing, "idle", "sessions")
    times = (1_700_000_000_000, 1_700_000_600_000)
    scene.topic("clicks").append(*(json.dumps({"user": "ann", "at": at}) for at in times))
    return scene


def cut_off(sandbox: Sandbox, closing: ExitStack) -> Scene:
    """`payments`, with a database at a port that is reserved and refuses connections."""
    reserved = closing.enter_context(socket.socket())
    reserved.bind((HOST, 0))
    url = f"postgres://semel:hunter2@{HOST}:{reserved.getsockname()[1]}/books"
    scene = Scene(sandbox, closing, "cut-off", "payments", f"--postgres={url}")
    scene.topic("transfers").append(transfer(0))
    return scene


def broker(sandbox: Sandbox, closing: ExitStack) -> Scene:
    """`semel serve`, with a transaction whose id is markup."""
    scene = Scene(sandbox, closing, "broker", "semel", "serve")
    orders = scene.topic("orders").create()
    orders.append("one", "two", "three")
    assert not Member(scene.connection, MARKUP).commit(orders, 1)
    assert Producer(scene.connection, MARKUP).init().write(orders, 0, "four") == "at 3"
    return scene


def unread(sandbox: Sandbox, closing: ExitStack) -> Scene:
    """`semel serve`, with a transaction on a topic that nobody reads. Tests add other topics."""
    scene = Scene(sandbox, closing, "unread", "semel", "serve")
    producer = Producer(scene.connection, "drafter").init()
    assert producer.write(scene.topic("drafts").create(), 0, "one") == "at 0"
    return scene


def full(sandbox: Sandbox, closing: ExitStack) -> Scene:
    """`semel serve`, written to until it has refused a record."""
    scene = Scene(sandbox, closing, "full", "semel", "serve", "--max-disk=16MiB")
    topic = scene.topic("bulk").create()
    assert any(topic.append("x" * 500_000) == "KAFKA_STORAGE_ERROR" for _ in range(100))
    return scene


class Scenes:
    """All at once, since it takes some seconds until a job counts as stuck."""

    def __init__(self, sandbox: Sandbox, closing: ExitStack) -> None:
        self.full, self.filled_at = full(sandbox, closing), time.monotonic()
        self.held, self.to_abort = held(sandbox, closing), to_abort(sandbox, closing)
        self.idle, self.cut_off = idle(sandbox, closing), cut_off(sandbox, closing)
        self.broker, self.unread = broker(sandbox, closing), unread(sandbox, closing)

    def all(self) -> list[Scene]:
        return [it for it in vars(self).values() if isinstance(it, Scene)]
