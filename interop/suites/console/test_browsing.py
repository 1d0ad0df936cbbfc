"""Finding records, groups and state."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack

import pytest
from confluent_kafka import Consumer, TopicPartition
from playwright.sync_api import Page, expect

from harness import programs
from harness.processes import Sandbox, wait_until
from harness.wire.group import Member
from harness.wire.producer import Producer

from .scenes import LONG_NAME, Scene, Scenes, transfer
from .steps import cell, expect_it_fits, fill_key, press, tab


@pytest.fixture(scope="module")
def payments(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Scene]:
    with ExitStack() as closing:
        sandbox = closing.enter_context(Sandbox(tmp_path_factory.mktemp("browsing")))
        yield Scene(sandbox, closing, "payments", "payments").wait_until_ready()


def test_a_groups_lag_has_the_partitions_that_it_has_not_committed(
    page: Page, scenes: Scenes, sandbox: Sandbox, closing: ExitStack
) -> None:
    scene = scenes.unread
    topic, producer = scene.topic("events").create(4), Producer(scene.connection, "loader").init()
    for partition in range(4):
        assert producer.write(topic, 0, *["e"] * 1000, partition=partition) == "at 0"
    assert not producer.commit()
    settings = {"bootstrap.servers": scene.brokers, "enable.auto.commit": False}
    member = Consumer({**settings, "group.id": "auditors"})
    closing.callback(member.close)
    member.subscribe(["events"])
    wait_until("its partitions", lambda: (member.poll(0.05), member.assignment())[1])

    page.goto(f"{scene.url}#/groups")
    page.get_by_label("Filter by name").fill("auditors")
    describe = ["group", "describe", "auditors", "--json", f"--brokers={scene.brokers}"]
    for lag in (4000, 3990):
        expect(cell(page, "auditors", "Lag")).to_have_text(f"{lag:,}")
        metric = f'semel_group_lag_records{{group="auditors",topic="events"}} {lag}\n'
        assert metric in scene.get("/metrics")[1]
        [described] = sandbox.start("describe", [programs.built("semel"), *describe]).finish()
        assert json.loads(described)["lag"] == lag
        member.commit(offsets=[TopicPartition("events", 0, 10)], asynchronous=False)
    page.locator("summary").click()
    expect(page.locator("details")).to_contain_text("events / 3 with no offset yet, lag 1,000")


def test_every_group_can_be_found(page: Page, scenes: Scenes) -> None:
    scene = scenes.unread
    topic = scene.topic("tickets").create()
    topic.append("one")
    for number in range(215):
        assert not Member(scene.connection, f"desk {number:03}").commit(topic, 0)
    assert scene.get("/metrics")[1].count('semel_group_lag_records{group="desk') == 215

    page.goto(f"{scene.url}#/groups")
    page.get_by_label("Filter by name").fill("Desk ")
    for shown in ("1 to 100", "101 to 200"):
        expect(page.locator(".head .dim")).to_have_text(f"{shown} of 215 groups")
        press(page, "Next")
    expect(page.locator("td:first-child")).to_have_text([f"desk {it}" for it in range(200, 215)])
    expect(page.get_by_role("button", name="Next")).to_be_disabled()
    page.get_by_label("Filter by name").fill("desk 214")
    expect(page.locator("td[data-label=Lag]")).to_have_text(["1"])


def test_records_are_paged_both_ways(page: Page, scenes: Scenes) -> None:
    topic = scenes.unread.topic("numbers").create()
    topic.append(*map(str, range(180)))

    def expect_offsets(first: int, last: int) -> None:
        offsets = [str(it) for it in range(last, first - 1, -1)]
        expect(page.locator(".record b")).to_have_text(offsets)

    page.goto(f"{scenes.unread.url}#/topics/numbers")
    page.get_by_label("Offset").fill("70")
    press(page, "Go")
    expect(page.locator(".record[aria-current] b")).to_have_text("70")
    turns = [("Newer", 71, 120), ("Newer", 121, 170), ("Newer", 171, 179), ("Older", 121, 170)]
    for button, first, last in [*turns, ("Oldest", 0, 49), ("Newest", 130, 179)]:
        press(page, button)
        expect_offsets(first, last)
    expect(page.get_by_role("button", name="Newer")).to_be_disabled()

    topic.append("180")
    expect_offsets(131, 180)
    press(page, "Pause")
    topic.append("181")
    expect(page.locator(".head .dim")).to_contain_text("offsets 0 to 181")
    expect_offsets(131, 180)


def test_nothing_is_cut_off_on_a_phone(page: Page, scenes: Scenes) -> None:
    scene = scenes.unread
    topic = scene.topic(LONG_NAME).create()
    topic.append(*[LONG_NAME * 2] * 7400)
    assert not Member(scene.connection, f"a_{LONG_NAME}").commit(topic, 0)
    for path, column in [("groups", "Lag"), ("topics", "Offsets")]:
        page.goto(f"{scene.url}#/{path}")
        number = cell(page, LONG_NAME, column)
        expect(number).to_have_text("7,400")
        # Just above the width at which rows are stacked, too.
        for width in (801, 390):
            expect_it_fits(page, width)
        number.scroll_into_view_if_needed()
        expect(number).to_be_in_viewport(ratio=0.99)
    page.get_by_role("link", name=LONG_NAME).click()
    expect(page.locator(".record")).to_have_count(50)
    expect_it_fits(page)


def test_a_key_has_a_field_for_each_part_and_its_value_is_live(page: Page, payments: Scene) -> None:
    keys = [("acme/ops", "a/b"), ("..", "../healthz"), ("../../healthz", "."), ("@", "x+y &z=%")]
    # The last is beyond what a JavaScript number holds.
    cents = [1, 2, 3, 2**53 + 1]
    transfers = payments.topic("transfers")
    for (book, to), amount in zip(keys, cents, strict=True):
        transfers.append(transfer(0, to, book, amount))
    page.goto(f"{payments.url}#/state")
    for key, amount in zip(keys, cents, strict=True):
        fill_key(page, *key)
        press(page, "Look up")
        expect(page.locator(".answer")).to_have_text(str(amount))

    fill_key(page, "acme/ops", "new")
    press(page, "Look up")
    expect(page.locator(".answer")).to_have_text("There is no such key.")
    transfers.append(transfer(1, "new", "acme/ops", 7))
    expect(page.locator(".answer")).to_have_text("7")


def test_an_optional_part_of_a_key_can_be_none(page: Page, payments: Scene) -> None:
    """No example has such a key, so the job's answer is given one."""
    number, text = ({"shape": it, "inner": None} for it in ("i8", "text"))
    overview = payments.json("/api/overview")
    overview["job"]["stores"][0]["keyParts"] = [{"shape": "i8?", "inner": [number]}, text]
    page.route("**/api/overview", lambda route: route.fulfill(json=overview))
    page.goto(f"{payments.url}#/state")
    fill_key(page, "7", "@")
    for is_none, key in [(False, "key=7&key=%40"), (True, "key=@&key=%40")]:
        page.get_by_label("Part 1 is None").set_checked(is_none)
        with page.expect_request(f"{payments.url}api/value?store=balances&{key}"):
            press(page, "Look up")
    expect(page.get_by_label("Key part 1")).to_have_count(0)


def test_state_is_listed_by_prefix(page: Page, payments: Scene) -> None:
    accounts = [f"acct-{number:02}" for number in range(70)]
    made = [transfer(number, to, "EUR") for number, to in enumerate(accounts)]
    payments.topic("transfers").append(*made, transfer(0, "acct-00", "USD"))
    wait_until("the last", lambda: payments.get("/state/balances/USD/acct-00")[0] == 200)
    wait_until("the others", lambda: payments.get("/state/balances/EUR/acct-69")[0] == 200)
    page.goto(payments.url)
    page.get_by_role("link", name="balances").click()

    def expect_keys(book: str, names: list[str]) -> None:
        expect(page.locator("td:first-child")).to_have_text([f'["{book}","{it}"]' for it in names])

    fill_key(page, "EUR", "acct-")
    press(page, "List by prefix")
    for button, names in [("Next", accounts[:50]), ("Previous", accounts[50:])]:
        expect_keys("EUR", names)
        press(page, button)
    expect_keys("EUR", accounts[:50])
    expect(page.locator(".listing")).to_contain_text(re.compile(r"as of \d\d:\d\d:\d\d UTC"))
    fill_key(page, "US", "")
    press(page, "List by prefix")
    expect_keys("USD", ["acct-00", "bank"])
    expect(page.locator("td[data-label=Value]")).to_have_text(["100", "-100"])
    expect_it_fits(page)


def test_the_cause_of_a_dead_letter_is_visible(page: Page, payments: Scene) -> None:
    far = f'{{"note": "{"n" * 6000}", "cents": 1o0}}'
    letters = [far, transfer(0).replace(" ", "\u00a0", 1), "\u200b" + transfer(0)]
    payments.topic("transfers").append(*letters, "\ufeff" + transfer(0))
    page.goto(payments.url)
    tab(page, "Dead letters")
    marks = page.locator("[data-entry=value] mark")
    expect(marks).to_have_text([r"\u{feff}", r"\u{200b}", r"\u{a0}"])

    long = page.locator(".record").last
    expect(long.locator("[data-entry=near]")).to_contain_text('nnn", "cents": 1o0}')
    expect(long.locator("mark.culprit")).to_have_text("o")
    long.get_by_role("link", name="Show more").click()
    expect(page.locator("[data-entry=value]")).to_have_text([far])
