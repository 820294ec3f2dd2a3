"""Real Chromium, and what a user does on the page."""

import base64
import contextlib
import re
import shutil
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from support.server import PATIENCE
from support.tools import require

_DROP = """(files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, text] of files) {
    dataTransfer.items.add(new File([Uint8Array.from(atob(text), (c) => c.charCodeAt())], name));
  }
  const drop = new Event("drop", { bubbles: true });
  document.body.dispatchEvent(Object.assign(drop, { dataTransfer }));
}"""


def program(*names):
    return require(next(filter(None, map(shutil.which, names)), None), names[0])


@contextlib.contextmanager
def chromium(microphone):
    """Each time a page opens the microphone, it hears that WAV file once and then silence."""
    path = program("chromium", "chromium-browser", "chrome")
    flags = [
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone}%noloop",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-gpu",
        "--disable-quic",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=flags)
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def new_page(browser, **options):
    """Fails on a script error, and on anything that the security policy blocks."""
    problems = []
    expect.set_options(timeout=1000 * PATIENCE)
    with browser.new_context(**options) as context:
        context.set_default_timeout(1000 * PATIENCE)
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "console",
            lambda line: re.search("Security.Policy", line.text) and problems.append(line),
        )
        yield page
    assert not problems


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def drop(page, files):
    """`files` are contents by name."""
    page.evaluate(_DROP, [[name, base64.b64encode(data).decode()] for name, data in files.items()])


def choose(page, path):
    page.locator("#file").set_input_files(path)


def shown_words(page):
    return page.locator(".word").all_text_contents()


def saved(page, format):
    """The content of a download."""
    with page.expect_download() as download:
        page.locator(f"[data-save={format}]").click()
    return Path(download.value.path()).read_text()


def expect_state(page, name):
    expect(page.locator("body")).to_have_attribute("data-state", name)
