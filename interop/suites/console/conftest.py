import shutil
from collections.abc import Iterator
from contextlib import ExitStack

import pytest
from playwright.sync_api import Browser, ConsoleMessage, Page, Request, expect, sync_playwright

from harness.brokers import HOST
from harness.processes import PATIENCE_SECONDS, Sandbox

from .scenes import Scenes

# The page asks five times as often, so that a test waits less and meets more updates.
HURRY = "{ const wait = setTimeout; window.setTimeout = (then, ms) => wait(then, ms / 5); }"

expect.set_options(timeout=PATIENCE_SECONDS * 1000 / 3)


@pytest.fixture(scope="package")
def scenes(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Scenes]:
    with ExitStack() as closing:
        yield Scenes(closing.enter_context(Sandbox(tmp_path_factory.mktemp("console"))), closing)


@pytest.fixture
def closing() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="package")
def browser(scenes: Scenes) -> Iterator[Browser]:
    program = shutil.which("chromium-headless-shell")
    assert program, "Chromium is not installed: start the tests with interop/run"
    no_names = f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", no_names])


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """It must raise no error, break no policy, and ask nobody but its own server."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    faults: list[object] = []

    def note_request(request: Request) -> None:
        if not request.url.startswith(f"http://{HOST}:") or request.method != "GET":
            faults.append(request.url)

    def note_message(message: ConsoleMessage) -> None:
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    page.add_init_script(HURRY)
    page.on("request", note_request)
    page.on("console", note_message)
    page.on("pageerror", lambda error: faults.append(error))
    yield page
    page.close()
    assert faults == []
