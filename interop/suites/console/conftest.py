import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.brokers import HOST
from harness.processes import PATIENCE_SECONDS, Sandbox

from . import scenes as all_scenes

expect.set_options(timeout=PATIENCE_SECONDS * 1000 / 3)


@pytest.fixture(scope="package")
def scenes(tmp_path_factory):
    """All at once, since it takes some seconds until a job counts as stuck."""
    with ExitStack() as closing:
        sandbox = closing.enter_context(Sandbox(tmp_path_factory.mktemp("console")))
        names = ("held", "idle", "cut_off", "broker")
        yield SimpleNamespace(**{it: getattr(all_scenes, it)(sandbox, closing) for it in names})


@pytest.fixture(scope="package")
def browser(scenes):
    program = shutil.which("chromium-headless-shell")
    assert program, "Chromium is not installed: start the tests with interop/run"
    no_names = f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", no_names])


@pytest.fixture
def page(browser):
    """It must raise no error, break no policy, and ask nobody but its own server."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []

    def note_request(request):
        if not request.url.startswith(f"http://{HOST}:") or request.method != "GET":
            faults.append(request.url)

    def note_message(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    page.on("request", note_request)
    page.on("console", note_message)
    page.on("pageerror", lambda error: faults.append(error))
    yield page
    page.close()
    assert faults == []
