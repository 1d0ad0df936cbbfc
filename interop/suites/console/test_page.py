"""What the console shows in Chromium."""

import re
from contextlib import ExitStack

from playwright.sync_api import Page, expect

from harness import programs
from harness.brokers import HOST
from harness.console import Console
from harness.processes import Sandbox

from .scenes import MARKUP, Scene, Scenes, transfer
from .steps import expect_it_fits, expect_no_markup, fill_key, press, tab

IMPATIENCE = "{ const old = AbortSignal.timeout; AbortSignal.timeout = (ms) => old(ms / 3); }"


def test_records_are_text_and_are_told_apart(page: Page, scenes: Scenes) -> None:
    page.goto(scenes.held.url)
    tab(page, "Topics")
    page.get_by_role("link", name="transfers", exact=True).click()
    fates = ["committed, held", "still open", "aborted", "committed", "committed"]
    expect(page.locator(".record .badge")).to_have_text(fates)
    expect(page.locator(".record pre").nth(3)).to_have_text(MARKUP + r"\u{1b}[2J\u{202e}")
    expect_no_markup(page)

    tab(page, "Dead letters")
    expect(page.locator(".record .badge")).to_have_text(["waiting"])
    expect(page.locator("[data-entry=value]")).to_contain_text(MARKUP)
    expect_no_markup(page)
    page.get_by_role("link", name="transfers / 0, offset 1").click()
    expect(page.locator(".record b")).to_have_text(["1", "0"])

    tab(page, "State")
    for account, answer in [("ann", "100"), ("bob", "There is no such key.")]:
        fill_key(page, "main", account)
        press(page, "Look up")
        expect(page.locator(".answer")).to_have_text(answer)


def test_a_working_job_is_drawn_with_its_rates_and_one_that_has_gone_is_not(
    page: Page, sandbox: Sandbox
) -> None:
    with ExitStack() as closing:
        scene = Scene(sandbox, closing, "busy", "payments")
        page.add_init_script(IMPATIENCE)
        page.goto(scene.url)
        expect(page.locator("h1")).to_have_text("Running and caught up")
        labels = ["transfers", "key_by", "shuffle", "books", "split"]
        expect(page.locator(".node .label")).to_contain_text([*labels, "ledger", "rejected"])
        scene.topic("transfers").append(*map(transfer, range(500)))
        expect(page.locator(".node", has_text="ledger").locator(".rate.flowing")).to_be_visible()
        expect(page.locator(".node", has_text="rejected").locator(".rate")).to_have_text("0/s")
        readings = [re.compile(it) for it in (r"^[1-9].*records/s", r"^0records", r"s.*per commit")]
        expect(page.locator(".plot .reading")).to_have_text(readings)
        expect(page.locator(".plot:has(.area)")).to_have_count(3)

    # The hardest way to be gone: it still accepts connections.
    scene.process.freeze()
    expect(page.get_by_role("alert")).to_contain_text("No answer")
    expect(page).to_have_title("payments: no answer")


def test_an_open_transaction_is_named_with_the_partition_that_it_holds_back(
    page: Page, scenes: Scenes
) -> None:
    page.goto(scenes.held.url)
    expect(page.locator("h1")).to_have_text("Stuck: an open transaction holds back transfers")
    finding = page.locator(".finding.bad")
    expect(finding).to_contain_text("Transaction teller-7 has been open for")
    expect(finding).to_contain_text("holds back partition 0 of transfers at offset 4")
    expect(page.locator(".node.bad .label")).to_have_text("transfers")


def test_waiting_windows_are_named_with_their_empty_partition(page: Page, scenes: Scenes) -> None:
    page.goto(scenes.idle.url)
    expect(page.locator("h1")).to_contain_text("Stuck: windows wait")
    words = r"of open-sessions have waited .* for partition 1 of clicks, which is empty"
    expect(page.locator(".finding.bad")).to_contain_text(re.compile(words))


def test_a_sink_that_cannot_reach_its_database_is_named_without_its_password(
    page: Page, scenes: Scenes
) -> None:
    page.goto(scenes.cut_off.url)
    expect(page.locator("h1")).to_have_text("Stuck: sink postgres cannot store its records")
    expect(page.locator(".finding.bad")).to_contain_text("cannot reach its database")
    expect(page.locator(".node.bad .label")).to_have_text("postgres")
    assert "hunter2" not in scenes.cut_off.get("/api/overview")[1]


def test_a_broker_alone_shows_its_groups_and_transactions_as_text(
    page: Page, scenes: Scenes
) -> None:
    page.goto(scenes.broker.url)
    expect(page.locator("h1")).to_have_text("Stuck: an open transaction holds back orders")
    expect(page.get_by_role("cell").first).to_have_text(MARKUP)
    expect_no_markup(page)
    tab(page, "Groups")
    cells: list[str | re.Pattern[str]] = [
        MARKUP,
        "no members",
        "0",
        re.compile("orders / 0 at 1"),
        "2",
    ]
    expect(page.get_by_role("cell")).to_have_text(cells)
    expect_no_markup(page)


def test_every_page_fits_a_phone_and_follows_its_colours(page: Page, scenes: Scenes) -> None:
    page.set_viewport_size({"width": 360, "height": 720})
    pages = {"": ".node", "topics": "td", "topics/transfers": ".record", "groups": "details"}
    for path, loaded in (pages | {"dead-letters": ".record", "state": "select"}).items():
        page.goto(f"{scenes.held.url}#/{path}")
        expect(page.locator(loaded).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        expect_it_fits(page, 360)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 23)")
    page.emulate_media(color_scheme="light")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")


def test_a_token_is_asked_for_and_stays_out_of_the_address(page: Page, sandbox: Sandbox) -> None:
    token = "0123456789abcdef"
    command = [programs.built("word-count"), f"--data-dir={sandbox.directory / 'data'}"]
    job = sandbox.start("job", [*command, f"--http={HOST}:0"], env={"SEMEL_HTTP_TOKEN": token})
    page.goto(Console(job).url)
    for given, answer in [("wrong", "That is not the token"), (token, "Running and caught up")]:
        page.get_by_label("Token", exact=True).fill(given)
        page.get_by_role("button", name="Open").click()
        expect(page.locator("main")).to_contain_text(answer)
    assert token not in page.url + job.log.read_text()
