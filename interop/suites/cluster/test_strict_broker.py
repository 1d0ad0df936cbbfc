"""A job runs on a broker that caps its topics, and that soon forgets an idle producer."""

import pytest

from harness import programs
from harness.brokers import ApacheKafka
from harness.processes import Sandbox, wait_until
from harness.tools import KafkaTools
from harness.wire.topic import Topic

SETTINGS = {
    "auto.create.topics.enable": "false",
    "create.topic.policy.class.name": "semel.interop.SizeCap",
    "transactional.id.expiration.ms": "3000",
    "transaction.remove.expired.transaction.cleanup.interval.ms": "200",
}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("strict")) as sandbox:
        broker = ApacheKafka(sandbox, SETTINGS)
        broker.start()
        yield broker


def word_count(sandbox, name, *flags):
    places = [f"--job-id={name}", f"--data-dir={sandbox.directory / name}", "--shards=1"]
    return sandbox.start("job", [programs.built("word-count"), *places, *flags])


def test_the_setup_makes_do_with_the_size_that_it_is_allowed(sandbox, strict, name):
    script = word_count(sandbox, name, "--print-setup").finish()
    creations = [line for line in script if line.startswith("kafka-topics.sh")]
    KafkaTools(sandbox, strict.address).run_script(creations, "nobody")
    with strict.connect() as connection:
        assert Topic(connection, f"{name}-positions").settings()["cleanup.policy"] == "compact"


def test_loads_go_on_after_their_transactional_ids_have_expired(sandbox, strict, name):
    text = sandbox.directory / "text"
    text.write_text("file\n")
    brokers = f"--brokers={strict.address}"
    # Both add to one topic, and both count all of it.
    following = word_count(sandbox, f"{name}-file", brokers, "--follow", str(text))
    piped = word_count(sandbox, f"{name}-pipe", brokers, "-")
    piped.send("pipe\n")

    with strict.connect() as connection:

        def known_ids():
            return {
                it.transactional_id for it in connection.call("ListTransactions").transaction_states
            }

        def has_lines(count):
            lines = Topic(connection, "lines")
            batches = (batch for partition in range(4) for batch in lines.stored(partition))
            return (
                sum(it in ("file", "pipe") for batch in batches for it in batch.values()) == count
            )

        loaders = {"lines-loaded-files", f"{name}-pipe-sources"}
        wait_until("a load", lambda: loaders & known_ids(), following, piped)
        wait_until("two lines", lambda: has_lines(2), following, piped, interval=0.1)
        wait_until("the ids to expire", lambda: not loaders & known_ids(), following, piped)
        with text.open("a") as file:
            file.write("file\n")
        piped.send("pipe\n")
        wait_until("four lines", lambda: has_lines(4), following, piped, interval=0.1)

    assert piped.finish() == ["file\t2", "pipe\t2"]
    following.terminate()
    following.finish()
