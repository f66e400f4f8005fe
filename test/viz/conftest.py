"""A headless Chromium, and pages that fail their test if they log or ask for anything."""

import pytest
from checkers import missing, tool

try:
    from playwright import sync_api
except ImportError:
    sync_api = None


@pytest.fixture(scope="module")
def browser():
    """Not for the session: Playwright keeps an event loop running for as long as it is open."""
    if sync_api is None:
        missing('Playwright was not found. Run pip install ".[test]"')
    path = tool("chromium", "chromium")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def expect(browser):
    sync_api.expect.set_options(timeout=30_000)
    return sync_api.expect


@pytest.fixture
def visit(browser):
    context, faults = browser.new_context(viewport={"width": 1400, "height": 900}), []

    def visit(path, address=""):
        page = context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda to: to.url.startswith(("file:", "blob:")) or faults.append(to))
        page.goto(f"{path.as_uri()}#{address}")
        page.wait_for_selector("main > :not(noscript)")
        return page

    yield visit
    context.close()
    assert faults == []
