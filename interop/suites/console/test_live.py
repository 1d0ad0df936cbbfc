"""The page follows the job, whatever the operator is doing on it."""

import itertools
import time
from contextlib import ExitStack

from playwright.sync_api import Page, expect

from harness import programs
from harness.brokers import HOST
from harness.console import Console
from harness.credentials import Credentials
from harness.processes import Sandbox, wait_until
from harness.wire.group import Member

from .scenes import AWKWARD_ID, Scene, Scenes, transfer
from .steps import card, cell, run_suggested, select, tab


def test_a_selection_is_kept_and_does_not_hide_a_recovery(page: Page, scenes: Scenes) -> None:
    scene = scenes.to_abort
    page.goto(scene.url)
    expect(page.locator("h1")).to_have_text("Stuck: an open transaction holds back transfers")
    cause = page.locator(".finding dd").first
    select(cause.locator("code").first)
    expect(cause).not_to_have_text(cause.inner_text())
    assert page.evaluate("String(getSelection())") == AWKWARD_ID

    assert "aborted" in run_suggested(page)
    expect(page.locator("h1")).to_have_text("Running and caught up")


def test_no_click_focus_or_scroll_is_lost_while_the_figures_change(
    page: Page, sandbox: Sandbox, closing: ExitStack
) -> None:
    scene, numbers = Scene(sandbox, closing, "busy", "payments"), itertools.count(1)

    def change_every_figure() -> None:
        count = next(numbers)
        scene.topic("transfers").append(transfer(count, to=f"account {count}"))
        expect(cell(page, "transfers / 0", "Offset")).to_have_text(str(count))

    page.set_viewport_size({"width": 1280, "height": 400})
    links = {".drawing a": "topics/transfers", "td a:text('transfers')": "topics/transfers/0"}
    for selector, target in links.items():
        page.goto(scene.url)
        change_every_figure()
        page.locator(selector).first.hover()
        page.mouse.down()
        scrolled = page.evaluate("scrollY")
        change_every_figure()
        expect(page.locator(selector).first).to_be_focused()
        assert page.evaluate("scrollY") == scrolled > 0
        page.mouse.up()
        expect(page).to_have_url(f"{scene.url}#/{target}")


def test_open_pages_follow_the_job_through_a_stop_and_a_start(
    page: Page, sandbox: Sandbox, closing: ExitStack
) -> None:
    scene = Scene(sandbox, closing, "job", "payments").wait_until_ready()
    page.goto(f"{scene.url}#/dead-letters")
    expect(page.locator("main")).to_contain_text("No record has been set aside")
    scene.topic("transfers").append(*["not JSON"] * 8)
    expect(page.locator(".record .badge")).to_have_text(["waiting"] * 8)
    expect(page.locator("nav .badge")).to_have_text("8")
    assert run_suggested(page) == "payments: sent back 8 dead letters\n"
    expect(page.locator(".record .badge")).to_have_text(["waiting"] * 8 + ["dealt with"] * 8)

    assert not Member(scene.connection, "audit").commit(scene.topic("transfers"), 0)
    for count, name, row, column in [
        (8, "Groups", "audit", "Lag"),
        (9, "Topics", "transfers", "Offsets"),
    ]:
        tab(page, name)
        expect(cell(page, row, column)).to_have_text(str(count))
        scene.topic("transfers").append(transfer(count))
        expect(cell(page, row, column)).to_have_text(str(count + 1))

    scene.stop()
    tab(page, "Groups")
    expect(page.locator("#pulse")).to_have_text("no answer")
    expect(card(page, "Groups")).to_contain_text("No answer")
    expect(page.locator("nav .badge")).to_have_count(0)
    scene.start_again()
    expect(cell(page, "audit", "Lag")).to_have_text("10")
    expect(page.locator("#pulse")).to_have_text("running")
    expect(page.locator("main")).not_to_contain_text("No answer")


def test_a_broker_is_stuck_only_once_a_group_reads_what_a_transaction_holds(
    page: Page, scenes: Scenes
) -> None:
    scene = scenes.unread
    page.goto(scene.url)
    expect(page.locator(".finding.warn")).to_contain_text("No group reads them yet")
    expect(page.locator("h1")).to_have_text("Running")
    assert scene.metric("semel_stuck") == 0
    # A selection must not hide a stall either.
    select(page.locator("h1"))
    assert not Member(scene.connection, "editors").commit(scene.topic("drafts"), 0)
    expect(page.locator("h1")).to_have_text("Stuck: an open transaction holds back drafts")
    assert scene.metric("semel_stuck") == 1


def test_a_command_for_a_job_without_a_listener_or_with_a_login_runs_too(
    page: Page, sandbox: Sandbox
) -> None:
    job = [programs.built("payments"), f"--data-dir={sandbox.directory / 'my data'}"]
    produce = sandbox.start("produce", [programs.built("semel"), "produce", "transfers", job[1]])
    produce.send("not JSON\n")
    produce.finish()
    sent = "payments: sent back 1 dead letter\n"

    alone = Console(sandbox.start("job", [*job, f"--http={HOST}:0"]))
    page.goto(alone.url)
    expect(page.locator(".finding")).to_contain_text("Stop the job first")
    alone.process.terminate()
    alone.process.finish()
    assert run_suggested(page) == sent

    credentials = Credentials(sandbox.directory)
    flags = [f"--http={HOST}:0", f"--listen={HOST}:0", *credentials.server_flags()]
    guarded = Console(sandbox.start("job", [*job, *flags])).wait_until_ready()
    page.goto(guarded.url)
    expect(page.locator(".finding")).to_contain_text("export your login")
    login = {"SEMEL_SASL_USERNAME": credentials.user, "SEMEL_SASL_PASSWORD": credentials.password}
    assert run_suggested(page, **login, SSL_CERT_FILE=str(credentials.authority)) == sent


def test_a_full_disk_is_shown_for_as_long_as_writes_would_be_refused(
    page: Page, scenes: Scenes
) -> None:
    # The broker remembers a refusal for 10 s. The tests before this one use up that time.
    wait_until("12 s without a write", lambda: time.monotonic() > scenes.filled_at + 12)
    page.goto(scenes.full.url)
    expect(page.locator("h1")).to_have_text("Stuck: the disk is full")
    expect(page.locator(".finding.bad")).to_contain_text("raise --max-disk")
    assert not scenes.full.topic("bulk").delete()
    expect(page.locator("h1")).to_have_text("Running")
