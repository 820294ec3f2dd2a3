import base64
import re
import signal
from pathlib import Path

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from stapes.text.subtitles import to_srt, to_vtt
from support.browser import CHROMIUM, chromium
from support.server import PATIENCE, SECRET, Server

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")

KEY = "a key+/="

# Audio that is sent again after a resume lies in the same buffers, so it counts once.
NOTE_WHAT_IS_SENT = """
const send = WebSocket.prototype.send;
window.sent = new Set();
WebSocket.prototype.send = function (data) {
  if (data.buffer) window.sent.add(data.buffer);
  send.call(this, data);
};
"""
DROP = """([name, text]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(atob(text), (c) => c.charCodeAt())], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture(scope="module")
def browser(sample_path):
    with chromium(sample_path) as browser:
        yield browser


@pytest.fixture(scope="module")
def server():
    with Server("--api-key", KEY) as running:
        yield running


@pytest.fixture
def page(browser):
    """Fails the test on a script error or on anything that the security policy blocks."""
    problems = []
    with browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(1000 * PATIENCE)
        page.add_init_script(NOTE_WHAT_IS_SENT)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and problems.append(line))
        yield page
    assert not problems


@pytest.fixture
def unlocked(page, server, recognizer):
    page.goto(server.http)
    expect(page.get_by_role("alert")).to_contain_text("API key")
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type(KEY + "\n")
    expect(page.locator("#server")).to_contain_text(recognizer.name)
    expect(page.get_by_role("alert")).to_be_empty()
    return page


def drop(page, name, content):
    page.evaluate(DROP, [name, base64.b64encode(content).decode()])


def shown_words(page):
    return page.locator(".word").all_text_contents()


def hear(page, seconds):
    while page.evaluate("window.sent.size") * 0.04 < seconds:
        expect(page.locator("#listen")).to_have_text("Stop")
        page.wait_for_timeout(200)


def stop_and_transcribe(page, recognizer):
    """The library's transcript of exactly what the browser recorded."""
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("status")).to_contain_text(re.compile(r"words? in 0:|words? in 1:"))
    blocks = page.evaluate("[...window.sent].map((block) => new Int16Array(block).join())")
    samples = np.array(",".join(blocks).split(","), np.float32) / 32768
    return recognizer.transcribe(samples, format=True)


def test_live_captions_by_keyboard(unlocked, recognizer):
    page = unlocked
    page.get_by_role("button", name="Start listening").press("Enter")
    expect(page.locator("#partial")).not_to_be_empty()
    expect(page.locator("#latency")).to_have_text(re.compile(r"\d+ ms"))
    expect(page.get_by_role("button", name="Stop")).to_be_focused()
    hear(page, 8.5)
    expected = stop_and_transcribe(page, recognizer)
    assert shown_words(page) == [word.word for word in expected.words]
    assert "rather" in shown_words(page)
    expect(page.locator("#partial")).to_be_empty()


@pytest.mark.parametrize(
    ("ending", "next_secret"),
    [(signal.SIGTERM, SECRET), (signal.SIGKILL, SECRET), (signal.SIGKILL, "another")],
    ids=["SIGTERM", "SIGKILL", "another secret"],
)
def test_captions_outlast_their_server(page, recognizer, ending, next_secret):
    with Server("--secret", SECRET, "--snapshot-seconds", 1) as first:
        page.goto(first.http)
        with page.expect_websocket() as opened:
            page.get_by_role("button", name="Start listening").click()
        opened.value.wait_for_event("framereceived", lambda text: '"snapshot"' in text)
        hear(page, 4.5)
        first.process.send_signal(ending)
        first.wait()
    expect(page.get_by_role("status")).to_contain_text("Reconnecting")
    with Server("--secret", next_secret, "--port", first.port) as second:
        expect(page.get_by_role("status")).to_have_text("Listening")
        hear(page, 8.5)
        expected = stop_and_transcribe(page, recognizer)
        resumed = second.metrics()["stapes_resumed_streams_total"]
    assert resumed == (next_secret == SECRET)
    if resumed:
        assert shown_words(page) == [word.word for word in expected.words]
    else:
        assert "rather" in shown_words(page)


def test_a_dropped_file(unlocked, recognizer, sample_path):
    page, expected = unlocked, recognizer.transcribe(sample_path, format=True)
    drop(page, "<b>talk.wav", sample_path.read_bytes())
    expect(page.get_by_role("status")).to_contain_text("<b>talk.wav · ")
    assert shown_words(page) == [word.word for word in expected.words]
    doubtful = page.locator(".word.doubtful").all_text_contents()
    assert doubtful == [word.word for word in expected.words if word.confidence < 0.5]

    expect(page.locator("audio")).to_be_visible()
    page.evaluate("(time) => { player.currentTime = time }", expected.words[3].start)
    expect(page.locator(".word").nth(3)).to_have_class(re.compile("current"))
    page.locator(".word").nth(-3).click()
    expect(page.locator(".word").last).to_have_class(re.compile("current"))  # by playing on

    lines = "".join(final.text + "\n" for final in expected.utterances)
    saves = {"txt": lines, "srt": to_srt(expected.utterances), "vtt": to_vtt(expected.utterances)}
    for suffix, content in saves.items():
        with page.expect_download() as saved:
            page.locator(f"[data-save={suffix}]").click()
        assert saved.value.suggested_filename.endswith(f"talk.{suffix}")
        assert Path(saved.value.path()).read_text() == content


def test_a_bad_file_says_why_and_keeps_the_transcript_on_a_phone(unlocked, recognizer, sample_path):
    page = unlocked
    page.set_viewport_size({"width": 320, "height": 640})
    page.get_by_label("Capitals").uncheck()
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Open a file").press("Space")
    chooser.value.set_files(sample_path)
    expect(page.get_by_role("status")).to_contain_text("words in")
    drop(page, "notes.txt", b"not audio")
    expect(page.get_by_role("alert")).to_contain_text("not audio in a known format")
    assert shown_words(page) == recognizer.transcribe(sample_path).text.split()
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_words_stay_text(unlocked):
    word = {"word": "<img src=x>", "start": 0, "end": 1, "confidence": 1}
    reply = {"utterances": [{"words": [word]}], "duration": 1, "warnings": ["<i>cut</i>"]}
    unlocked.route("**/v1/transcribe*", lambda route: route.fulfill(json=reply))
    drop(unlocked, "a.wav", b"any")
    expect(unlocked.locator(".word")).to_have_text("<img src=x>")
    expect(unlocked.get_by_role("alert")).to_have_text("<i>cut</i>")


def test_only_the_files_of_the_page_are_open(server):
    with httpx.Client(base_url=server.http, timeout=PATIENCE) as http:
        policy = http.get("/").headers["content-security-policy"]
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy
        assert http.get("/assets/subtitles.py").status_code == 404
        assert http.post("/page/subtitles?format=srt", json=[]).status_code == 401
        http.headers["Authorization"] = f"Bearer {KEY}"
        assert http.post("/page/subtitles?format=srt", json=[[]]).json()["code"] == "bad_message"
