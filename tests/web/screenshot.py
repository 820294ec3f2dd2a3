"""Retakes docs/page.png, the page as it captions the sample: `python tests/web/screenshot.py`."""

import sys
from pathlib import Path

from playwright.sync_api import expect

from stapes import sample

TESTS = Path(__file__).resolve().parents[1]


def main():
    from support.browser import chromium
    from support.server import Server

    with Server() as server, chromium(sample.PATH) as browser:
        page = browser.new_page(viewport={"width": 860, "height": 530}, device_scale_factor=1.5)
        page.goto(server.http)
        page.get_by_role("button", name="Start listening").click()
        expect(page.locator("#partial")).to_contain_text("selfish")
        page.screenshot(path=TESTS.parent / "docs" / "page.png")


if __name__ == "__main__":
    sys.path.insert(0, str(TESTS))
    main()
