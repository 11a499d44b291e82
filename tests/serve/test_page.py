"""The page in headless Chromium, with a recording as the microphone."""

import base64
import re

import msgspec
import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

import sonant
from sonant.records import JoinedWord, Transcript, Word, join_words

pytestmark = pytest.mark.xdist_group("serve")

HOSTILE = "<img/src=x/onerror=alert(1)>"
WATCH_PLAYER = """() => {
    window.playedRange = new Promise((resolve) => {
        player.onpause = () => resolve([player.played.start(0), player.played.end(0)]);
    });
}"""
READ_RECORDING = "async () => new Uint8Array(await blobs[0].arrayBuffer()).toBase64()"
DROP_FILE = """(name) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File(["no sound"], name));
    drop.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
KEEP_BLOBS = """{
    window.blobs = [];
    const create = URL.createObjectURL;
    URL.createObjectURL = (blob) => (window.blobs.push(blob), create(blob));
}"""


@pytest.fixture(scope="module")
def browser(wav, chromium):
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={wav}",
    ]
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser):
    """It fails on a script's error, and on anything that the content policy had to block."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    yield page
    page.close()
    assert not faults


def downloaded(page, format):
    with page.expect_download() as download:
        page.get_by_role("button", name=f"Download {format.upper()}").click()
    return download.value.suggested_filename, download.value.path().read_text("utf-8")


def played(page, action):
    """The stretch of the recording that was played, once it has stopped."""
    page.evaluate(WATCH_PLAYER)
    action()
    return page.evaluate("window.playedRange")


def test_the_microphone_behind_a_key(start, page, served_model, tmp_path):
    page.add_init_script(KEEP_BLOBS)
    page.goto(start(api_key="k/+?>~").url)
    for key, status in [("wrong", "needs an API key"), ("k/+?>~", "Ready")]:
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text(status)
    page.get_by_role("button", name="Start the microphone").click()
    expect(page.locator("#partial")).to_contain_text(re.compile(r"\w+ \w+ \w"))
    page.get_by_role("button", name="Stop the microphone").click()
    expect(page.get_by_role("status")).to_contain_text("Click a word")

    # What the page plays is what it streamed, so the offline run of it has the same words.
    recording = tmp_path / "recording.wav"
    recording.write_bytes(base64.b64decode(page.evaluate(READ_RECORDING)))
    assert np.abs(sonant.read_audio(recording, 16_000)).max() > 0.05
    expected, words = served_model.transcribe(recording), page.locator(".word")
    assert words.all_text_contents() == [word.word for word in expected.words]
    # The page knows the length at the device's rate, which may round to another millisecond.
    expected = msgspec.structs.replace(expected, duration=soundfile.info(recording).duration)
    assert downloaded(page, "srt") == ("Microphone.srt", sonant.format_words(expected, "srt"))
    first, last = played(page, words.nth(2).click)
    assert first == pytest.approx(max(0, expected.words[2].start - 0.08), abs=0.01)
    assert last >= expected.words[2].end - 0.01
    expect(page.get_by_role("alert")).to_be_empty()


def test_a_file_whose_name_and_words_stay_text(client, page, served_model, write_wav, monkeypatch):
    words = (Word(HOSTILE, 0.1, 0.3, 1), Word("two", 1.5, 1.7, 1), Word("three", 1.8, 2, 1))
    expected = Transcript(None, 30, " ".join(word.word for word in words), words)
    monkeypatch.setattr(served_model, "transcribe_all", lambda *_, **__: [expected])
    assert "default-src 'none'" in page.goto(client.url).headers["content-security-policy"]
    expect(page.get_by_role("status")).to_have_text("Ready.")

    page.evaluate(DROP_FILE, f"{HOSTILE}.txt")
    expect(page.get_by_role("alert")).to_contain_text(f"{HOSTILE}.txt cannot be decoded")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a file").click()
    chooser.value.set_files(write_wav(30))
    expect(page.locator("#finals p")).to_have_text([f"0:00 {HOSTILE}", "0:01 two three"])
    assert page.locator("main img").count() == 0
    assert downloaded(page, "vtt") == ("speech.vtt", sonant.format_words(expected, "vtt"))
    page.locator(".word").first.press("ArrowRight")
    first, last = played(page, lambda: page.keyboard.press("Enter"))
    assert first == pytest.approx(1.42, abs=0.01) and 1.7 <= last < 29


def test_words_without_spaces_are_all_shown_as_written(
    client, page, served_model, write_wav, monkeypatch
):
    kinds = {"วันนี้": Word, "อากาศ": JoinedWord, "ผม": Word, "ชอบ": JoinedWord, "กิน": JoinedWord}
    starts = 0.1, 0.4, 0.7, 1.0, 3.0
    words = tuple(kinds[t](t, at, at + 0.3, 1) for t, at in zip(kinds, starts, strict=True))
    expected = Transcript(None, 4, join_words(words), words)
    monkeypatch.setattr(served_model, "transcribe_all", lambda *_, **__: [expected])
    page.goto(client.url)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a file").click()
    chooser.value.set_files(write_wav(4))
    expect(page.locator("#finals p")).to_have_text(["0:00 วันนี้อากาศ ผมชอบ", "0:03 กิน"])
    assert "วันนี้อากาศ ผมชอบ" in downloaded(page, "srt")[1]


def test_the_text_box_speaks_where_there_is_a_voice(client, start, page, served_voice):
    page.goto(client.url)
    expect(page.get_by_role("status")).to_have_text("Ready.")
    expect(box := page.get_by_role("textbox", name="Text to speak")).to_be_hidden()

    page.goto(start(served_voice).url)
    box.fill("你好")
    page.get_by_role("button", name="Speak").click()
    expect(page.locator("#speech-error")).to_contain_text("你")
    page.get_by_label("Speed").fill("2")
    box.fill("Yes ☃.")
    box.press("Control+Enter")
    expect(page.locator("#unknown")).to_contain_text("☃")
    expect(page.locator("#speech-error")).to_be_empty()
    expect(page.locator("#speech")).to_have_js_property("ended", True)
    expected = served_voice.speak("Yes.", speed=2)
    assert page.evaluate("speech.duration") == pytest.approx(expected.duration, abs=0.001)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download WAV").click()
    samples = sonant.read_audio(download.value.path(), expected.sample_rate)
    np.testing.assert_allclose(samples, expected.samples.clip(-1, 1), atol=2**-14)
