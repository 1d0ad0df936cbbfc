"""Late records, slots, replicas, services and the instances of a job on Kafka."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack

import pytest
from playwright.sync_api import Page, expect

from harness import programs
from harness.brokers import HOST, Broker, free_port
from harness.capture import SETTINGS
from harness.console import Console
from harness.postgres import PASSWORD, Postgres
from harness.processes import Sandbox, wait_until
from harness.wire.connection import Connection
from harness.wire.producer import Producer
from harness.wire.topic import Topic

from .scenes import Scene, transfer
from .steps import card, cell, expect_it_fits, fill_key, press, run_suggested, tab

# A frozen instance stays in its group, and a rebalance is quick.
PATIENT = ("-Xsession.timeout.ms=60000", "-Xheartbeat.interval.ms=200")
EXAMPLES_TOPICS = ("transfers", "ledger", "rejected", "usage", "prices", "bills", "accounts")


class OnKafka:
    """Jobs on Apache Kafka. They take some seconds to start, so they all do that at once."""

    def __init__(
        self, sandbox: Sandbox, closing: ExitStack, kafka: Broker, postgres: Postgres
    ) -> None:
        def instance(name: str, *flags: str) -> Scene:
            flags += ("--job-id=watched", "--shards=2", "--threads=1", f"--instance-name={name}")
            return Scene(sandbox, closing, name, "payments", *flags, *PATIENT, on=kafka)

        kafka.create_topic("transfers", 2)
        self.east, self.west = instance("east"), instance("west")
        self.spare = instance("spare", "--standby")
        self.metering = Scene(sandbox, closing, "metering", "metering", "--shards=1", on=kafka)
        self.capture = Scene(sandbox, closing, "capture", *capture(postgres, "on_kafka"), on=kafka)


def capture(postgres: Postgres, database: str) -> list[str]:
    postgres.query("postgres", f"CREATE DATABASE {database}")
    postgres.query(database, "CREATE TABLE accounts (id int PRIMARY KEY)")
    return ["capture", f"--postgres={postgres.url(database)}", "--table=accounts", "--shards=1"]


def delete_topics(kafka: Broker) -> None:
    """Other suites use the same broker, and the examples' topics have fixed names."""
    with kafka.connect() as connection:
        for name in EXAMPLES_TOPICS:
            Topic(connection, name).delete()


@pytest.fixture(scope="module")
def postgres(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Postgres]:
    directory = tmp_path_factory.mktemp("postgres")
    with Sandbox(directory) as sandbox, Postgres(sandbox, *SETTINGS) as server:
        yield server


@pytest.fixture(scope="module", autouse=True)
def on_kafka(
    tmp_path_factory: pytest.TempPathFactory, kafka: Broker, postgres: Postgres
) -> Iterator[OnKafka]:
    """The first tests do not need them, and run while they start."""
    delete_topics(kafka)
    with ExitStack() as closing:
        sandbox = closing.enter_context(Sandbox(tmp_path_factory.mktemp("on-kafka")))
        yield OnKafka(sandbox, closing, kafka, postgres)
    delete_topics(kafka)


def test_a_replica_and_its_standby_are_shown_through_a_takeover(
    page: Page, sandbox: Sandbox, closing: ExitStack
) -> None:
    url = f"file://{sandbox.directory / 'replica'}"
    owner = Scene(sandbox, closing, "owner", "payments", f"--replica={url}")
    owner.topic("transfers").append(transfer(0))
    standby = Scene(sandbox, closing, "standby", "payments", f"--replica={url}", "--standby")
    page.goto(owner.url)
    facts: list[str | re.Pattern[str]] = [
        "up to date",
        url,
        re.compile("ms"),
        "nothing",
        re.compile(r"in \d+ requests"),
        "0",
    ]
    expect(card(page, "Replica").locator("dd")).to_have_text(facts)
    expect_it_fits(page)

    page.goto(standby.url)
    expect(page.locator("#pulse")).to_have_text("standing by")
    expect(card(page, "Standby").locator("dd")).to_have_text(["ready to take over", url, "alive"])
    expect_it_fits(page)
    tab(page, "Topics")
    expect(card(page, "Topics")).to_contain_text("a standby has no broker until it takes over")
    owner.stop()
    expect(cell(page, "transfers", "Offsets")).to_have_text("1")
    tab(page, "Overview")
    expect(card(page, "Replica")).to_contain_text("up to date")
    expect(card(page, "Standby")).to_have_count(0)


def test_a_service_lists_its_jobs_and_one_token_opens_each(page: Page, sandbox: Sandbox) -> None:
    token, port = "0123456789abcdef", free_port()
    flags = [f"--data-dir={sandbox.directory / 'data'}", f"--listen={HOST}:{port}"]
    command = [programs.built("several-jobs"), *flags, f"--http={HOST}:0"]
    service = Console(sandbox.start("service", command, env={"SEMEL_HTTP_TOKEN": token}))
    page.goto(service.url)
    page.get_by_label("Token", exact=True).fill(token)
    press(page, "Open")
    expect(page.locator("td[data-label=State]")).to_have_text(["running"] * 3)

    wait_until("its listener", lambda: "listening on" in service.process.log.read_text())
    with Connection(HOST, port) as connection:
        Topic(connection, "transfers").append("not JSON")
        assert not Topic(connection, "lines").delete()
    expect(cell(page, "word-count", "State")).to_have_text("failed")
    expect(cell(page, "payments", "Status")).to_have_text("Running and caught up dead letters")
    expect(page).to_have_title("Semel service: failed")
    expect_it_fits(page)

    page.get_by_role("link", name="word-count").click()
    expect(page.locator("h1")).to_have_text("Stopped by an error")
    tab(page, "All jobs")
    page.get_by_role("link", name="payments").click()
    tab(page, "Dead letters")
    expect(page.locator("[data-entry=value]")).to_have_text("not JSON")
    assert run_suggested(page) == "payments: sent back 1 dead letter\n"

    tab(page, "All jobs")
    expect(page.locator("td[data-label=State]")).to_have_count(3)
    service.process.kill()
    expect(page.get_by_role("alert")).to_contain_text("No answer")


@pytest.mark.parametrize("where", ["built-in", "kafka"])
def test_late_records_are_counted_and_say_how_late_they_were(
    page: Page, sandbox: Sandbox, closing: ExitStack, on_kafka: OnKafka, where: str
) -> None:
    scene = (
        on_kafka.metering
        if where == "kafka"
        else Scene(sandbox, closing, "job", "metering", "--shards=1")
    )
    page.goto(f"{scene.wait_until_ready().url}#/late-records")
    expect(page.locator("main")).to_contain_text("No late record has been kept")
    scene.topic("prices").append(json.dumps({"from": "2020-01-01T00:00:00Z", "cents": 5}))
    scene.topic("usage").append(
        *(
            json.dumps({"id": at, "customer": "c7", "zone": "UTC", "at": at, "units": 1})
            for at in ("2026-06-01T00:00:00Z", "2026-01-01T00:00:00Z")
        )
    )
    expect(page.locator("[data-entry=cause]")).to_have_text("it came 151 days behind the watermark")
    expect(page.locator("[data-entry=from]")).to_have_text("usage / 0, offset 1 in step months")
    expect(page.locator("[data-entry=headers]")).to_have_count(0)
    expect(page.locator("nav .badge")).to_have_text("1")
    expect_it_fits(page)
    tab(page, "Overview")
    expect(page.locator(".finding.warn")).to_contain_text("1 record came too late for a step")
    page.get_by_role("link", name="Show them").click()
    expect(page.locator("[data-entry=value]")).to_contain_text("2026-01-01")


def test_a_slot_is_shown_until_its_database_goes(
    page: Page, sandbox: Sandbox, closing: ExitStack, postgres: Postgres, on_kafka: OnKafka
) -> None:
    built_in = Scene(sandbox, closing, "job", *capture(postgres, "built_in"))

    def expect_slots(state: str, kept: str | re.Pattern[str]) -> None:
        for database, scene in [("on_kafka", on_kafka.capture), ("built_in", built_in)]:
            page.goto(scene.url)
            slot, sources = f"semel_capture_{database}", card(page, "PostgreSQL sources")
            expect(cell(sources, slot, "State")).to_have_text(state)
            expect(cell(sources, slot, "WAL kept")).to_have_text(kept)
            assert PASSWORD not in scene.get("/api/overview")[1]

    expect_slots("following", re.compile(r"^[\d.]+ (B|KiB|MiB)$"))
    expect_it_fits(page)
    postgres.crash()
    expect_slots("failing", "\N{EN DASH}")


def test_on_kafka_one_page_has_all_instances_and_all_state(page: Page, on_kafka: OnKafka) -> None:
    east, west, spare = on_kafka.east, on_kafka.west, on_kafka.spare
    page.goto(east.url)
    instances = card(page, "Instances")

    def column(name: str, *texts: str | re.Pattern[str]) -> None:
        expect(instances.locator(f"td[data-label='{name}']")).to_have_text(list(texts))

    column("State", "working", "working", "standby")
    column("Instance", "east (this one)", "west", re.compile("^[0-9a-f]{16}$"))
    column("Shards", "1", "1", "0")
    expect(page.locator("h1")).to_have_text("This instance: Running and caught up")
    expect_it_fits(page)

    transfers, books = east.topic("transfers"), [f"book{it}" for it in range(8)]
    transfers.append(*(transfer(0, book=book) for book in books), "not JSON")
    tab(page, "Dead letters")
    expect(page.locator(".record .badge")).to_have_text(["waiting"])
    assert run_suggested(page) == "watched: sent back 1 dead letter\n"
    tab(page, "State")
    fill_key(page, "book", "")
    wait_until("all", lambda: len(east.json("/state/balances")["entries"]) == 16, interval=0.2)
    press(page, "List by prefix")
    keys = [f'["{book}","{account}"]' for book in books for account in ("ann", "bank")]
    expect(page.locator("td:first-child")).to_have_text(keys)
    elsewhere = next(it for it in books if east.get(f"/state/balances/{it}/ann")[0] == 421)
    fill_key(page, elsewhere, "ann")
    press(page, "Look up")
    expect(page.locator(".problem")).to_contain_text("west")
    tab(page, "Groups")
    page.get_by_label("Filter by name").fill("watched")
    expect(page.locator("td[data-label=Members]")).to_have_text(["3"])
    expect(page.locator("td[data-label=Lag]")).to_have_text(["0"])

    tab(page, "Overview")
    west.process.freeze()
    for partition in range(2):
        transfers.append(*(transfer(it) for it in range(30)), partition=partition)
    assert Producer(east.connection, "watched-teller").init().write(transfers, 0, "x")[:2] == "at"
    expect(cell(instances, "west", "State")).to_contain_text("no commit for")
    assert int(cell(instances, "west", "Lag").inner_text()) >= 30
    west.process.wake()
    west.stop()
    column("Shards", "2", "0")
    expect(page.locator("h1")).to_have_text("Stuck: an open transaction holds back transfers")
    assert "watched-teller" in run_suggested(page.locator(".finding.bad").first)
    Producer(east.connection, "watched-teller").init()

    page.goto(spare.url)
    expect(page.locator("#pulse")).to_have_text("standing by")
    column("Instance", "east", "spare (this one)")
