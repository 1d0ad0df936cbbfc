"""What an operator does on a page."""

import os
import subprocess
from pathlib import Path

from playwright.sync_api import Locator, Page, expect

from harness import programs
from harness.processes import PATIENCE_SECONDS

# The visible elements that reach beyond the screen, or hide a part of their text at the side.
CUT_OFF = """() => [...document.querySelectorAll("body *:not(svg *, option)")]
    .filter((it) => it.getBoundingClientRect().right > innerWidth + 0.5
        || (it.clientWidth > 0 && it.scrollWidth > it.clientWidth + 1))
    .map((it) => it.outerHTML.slice(0, 120))"""


def tab(page: Page, name: str) -> None:
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def press(page: Page, name: str) -> None:
    page.get_by_role("button", name=name, exact=True).click()


def card(page: Page, title: str) -> Locator:
    return page.get_by_role("region", name=title, exact=True)


def cell(within: Page | Locator, row: str, column: str) -> Locator:
    """In the row whose first cell has that text in it."""
    page = within if isinstance(within, Page) else within.page
    named = page.locator("td:first-child", has_text=row)
    return within.locator("tr", has=named).locator(f"td[data-label='{column}']")


def select(text: Locator) -> None:
    text.evaluate("(it) => getSelection().selectAllChildren(it)")


def fill_key(page: Page, *parts: str) -> None:
    for number, part in enumerate(parts, 1):
        page.get_by_label(f"Key part {number}").fill(part)


def run_suggested(within: Page | Locator, **env: str) -> str:
    """Pastes the suggested command into a shell, and gives its output."""
    line = within.locator(".command code").inner_text()
    path = f"{Path(programs.built('semel')).parent}:{os.environ['PATH']}"
    ended = subprocess.run(
        ["bash", "-c", line],
        env={**os.environ, "PATH": path, **env},
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert ended.returncode == 0, f"{line}\n{ended.stderr}"
    return ended.stdout


def expect_no_markup(page: Page) -> None:
    expect(page.locator("main img, main script, main a[href^=javascript]")).to_have_count(0)
    assert page.evaluate("window.ran") is None


def expect_it_fits(page: Page, width: int = 390) -> None:
    page.set_viewport_size({"width": width, "height": 800})
    try:
        # The drawings follow the new width a frame later.
        page.wait_for_function(f"() => ({CUT_OFF})().length === 0", timeout=5000)
    finally:
        assert page.evaluate(CUT_OFF) == [], page.url
