"""Kafka Streams with exactly_once_v2."""

import random
import shutil
from collections import Counter

from harness import programs
from harness.clients import Kcat
from harness.processes import wait_until

WORDS = [f"word{number}" for number in range(300)]


def test_counts_are_right_through_crashes_of_the_broker_and_the_application(broker, sandbox):
    for topic in ("lines", "word-counts"):
        broker.create_topic(topic, 2)
    kcat, state = Kcat("kcat", sandbox, broker.address), sandbox.directory / "state"
    chance, expected = random.Random(1), Counter()

    def start():
        command = [*programs.java("semel.interop.WordCount"), broker.address, str(state)]
        return sandbox.start("word-count", command)

    def feed():
        lines = [chance.choices(WORDS, k=10) for _ in range(2000)]
        expected.update(word for line in lines for word in line)
        kcat.produce("lines", "".join(f"{at} {' '.join(it)}\n" for at, it in enumerate(lines)))

    def counts():
        records = (line.split() for line in kcat.reader("word-counts").finish())
        return Counter({word: int(count) for _, word, count in records})

    def wait_for(total):
        wait_until(f"{total} words", lambda: counts().total() >= total, application, interval=0.3)

    application = start()
    feed()
    wait_for(expected.total())
    assert counts() == expected

    feed()
    broker.crash_and_restart()
    wait_for(expected.total())
    assert counts() == expected

    # Without its local state it must restore the counts from their changelog.
    feed()
    application.kill()
    shutil.rmtree(state)
    application = start()
    feed()
    wait_for(expected.total())
    application.finish()
    assert counts() == expected
