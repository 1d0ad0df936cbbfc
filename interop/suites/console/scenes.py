"""Programs with their consoles on, in the states that an operator meets."""

import json
import socket
from contextlib import ExitStack

from harness import programs
from harness.brokers import HOST, free_port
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


def transfer(number, to="ann"):
    return json.dumps({"id": f"t{number}", "from": "bank", "to": to, "cents": 100})


class Scene(Console):
    """A program that serves Kafka clients too."""

    def __init__(self, sandbox: Sandbox, closing: ExitStack, name: str, *command: str):
        self.data, self.port = sandbox.directory / name, free_port()
        flags = [f"--data-dir={self.data}", f"--listen={HOST}:{self.port}", f"--http={HOST}:0"]
        program, *arguments = command
        super().__init__(sandbox.start(name, [programs.built(program), *arguments, *flags]))
        self.wait_until_ready()
        self.connection = closing.enter_context(Connection(HOST, self.port))

    def topic(self, name):
        return Topic(self.connection, name)


def held(sandbox, closing):
    """`payments`, whose input holds a record of each fate, and markup wherever text can be."""
    scene = Scene(sandbox, closing, "held", "payments")
    transfers = scene.topic("transfers")
    producer = Producer(scene.connection, "teller-7").init()
    assert transfers.append(transfer(0), MARKUP + "\x1b[2J\u202e") == "at 0"
    assert producer.write(transfers, 0, transfer(1)) == "at 2"
    assert not producer.abort()
    assert producer.init().write(transfers, 0, transfer(2)) == "at 4"
    assert transfers.append(transfer(3)) == "at 5"
    scene.producer = producer
    return scene


def idle(sandbox, closing):
    """`sessions`, with clicks in only one of two partitions."""
    create = [programs.built("semel"), "topic", "create", "clicks", "--partitions=2"]
    sandbox.start("create", [*create, f"--data-dir={sandbox.directory / 'idle'}"]).finish()
    scene = Scene(sandbox, closing, "idle", "sessions")
    times = (1_700_000_000_000, 1_700_000_600_000)
    scene.topic("clicks").append(*(json.dumps({"user": "ann", "at": at}) for at in times))
    return scene


def cut_off(sandbox, closing):
    """`payments`, with a database at a port that is reserved and refuses connections."""
    reserved = closing.enter_context(socket.socket())
    reserved.bind((HOST, 0))
    url = f"postgres://semel:hunter2@{HOST}:{reserved.getsockname()[1]}/books"
    scene = Scene(sandbox, closing, "cut-off", "payments", f"--postgres={url}")
    scene.topic("transfers").append(transfer(0))
    return scene


def broker(sandbox, closing):
    """`semel serve`, with a transaction whose id is markup."""
    scene = Scene(sandbox, closing, "broker", "semel", "serve")
    orders = scene.topic("orders").create()
    orders.append("one", "two", "three")
    assert not Member(scene.connection, MARKUP).commit(orders, 1)
    assert Producer(scene.connection, MARKUP).init().write(orders, 0, "four") == "at 3"
    return scene
