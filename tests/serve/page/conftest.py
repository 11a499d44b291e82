"""The page in headless Chromium, with a recording as the microphone."""

import base64
import json

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from sonant.records import Segment, Transcript, join_words

KEEP_BLOBS = """{
    window.blobs = new Map();
    const create = URL.createObjectURL;
    URL.createObjectURL = (blob) => {
        const url = create(blob);
        blobs.set(url, blob);
        return url;
    };
}"""
READ_AUDIO = "async ({ src }) => (await blobs.get(src).bytes()).toBase64()"
DROP_FILE = """(name) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File(["no sound"], name));
    drop.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
# The page's own worklet serves to record what a player puts out.
TAP_PLAYER = """async (audio) => {
    if (!window.tap) {
        const context = new AudioContext({ sampleRate: 16000 });
        await context.audioWorklet.addModule("page/capture.js");
        const mono = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
        window.tap = new AudioWorkletNode(context, "capture", mono);
        context.createMediaElementSource(audio).connect(tap);
        await context.resume();
    }
    const samples = [];
    let blocksLeft = Infinity;
    audio.onpause = () => (blocksLeft = 4);
    window.sound = new Promise((resolve) => {
        tap.port.onmessage = ({ data }) => (blocksLeft-- > 0 ? samples.push(...data) : resolve());
    }).then(() => new Uint8Array(Int16Array.from(samples).buffer).toBase64());
}"""


class User:
    """What a user does on the page. `card` is the one on top."""

    def __init__(self, page):
        self.page, self.cards = page, page.get_by_role("article")
        self.card, self.server_status = self.cards.first, page.locator("#status")
        self.status, self.words = self.card.get_by_role("status"), self.card.locator(".word")

    def open(self, client):
        self.page.goto(client.url)
        expect(self.server_status).to_have_text("Ready.")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).first

    def choose(self, *paths):
        with self.page.expect_file_chooser() as chooser:
            self.button("Choose files").click()
        chooser.value.set_files(paths)

    def drop_text_file(self, name):
        self.page.evaluate(DROP_FILE, name)

    def wait_until_playable(self):
        expect(self.status).to_contain_text("Click a word")

    def download(self, label):
        with self.page.expect_download() as download:
            self.button(f"Download {label}").click()
        return download.value.suggested_filename, download.value.path().read_text("utf-8")

    def audio(self):
        """The file that the player has."""
        return base64.b64decode(self.card.locator("audio").evaluate(READ_AUDIO))

    def sound_of(self, action):
        """What the player puts out until it stops, at 16 kHz."""
        self.card.locator("audio").evaluate(TAP_PLAYER)
        action()
        return np.frombuffer(base64.b64decode(self.page.evaluate("sound")), "<i2") / 2**15


class FakeStream:
    """Stands in for `/v1/stream`, so that a test chooses the words and the faults."""

    def __init__(self, page):
        self._page, self.sockets, self.num_bytes, self.is_stalled = page, [], 0, False
        page.route_web_socket("**/v1/stream*", self._accept)

    def _accept(self, socket):
        def receive(message):
            if isinstance(message, bytes):
                self.num_bytes += len(message)
            elif not self.is_stalled:
                socket.close(code=1000)

        self.sockets.append(socket)
        socket.on_message(receive)
        socket.send('{"type": "ready"}')

    def wait_for_audio(self, num_bytes=20_000):
        wanted = self.num_bytes + num_bytes
        for _ in range(1_000):
            if self.num_bytes >= wanted:
                return
            self._page.wait_for_timeout(20)
        pytest.fail("The page sends no audio.")

    def send(self, text, type="final", stable=0):
        words = [
            {"word": word, "start": n / 20, "end": (n + 1) / 20, "confidence": 1}
            for n, word in enumerate(text.split())
        ]
        event = {"type": type, "text": text, "words": words, "stable": stable}
        self.sockets[-1].send(json.dumps(event))


@pytest.fixture(scope="module")
def browser(wav, chromium):
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={wav}",
    ]
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser):
    """It fails on a script's error, and on anything that the content policy had to block."""
    permissions = ["clipboard-read", "clipboard-write", "microphone"]
    context, faults = browser.new_context(permissions=permissions, has_touch=True), []
    context.add_init_script(KEEP_BLOBS)
    context.on("weberror", lambda fault: faults.append(fault.error))
    context.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    yield context.new_page()
    context.close()
    assert not faults


@pytest.fixture
def user(page):
    return User(page)


@pytest.fixture
def stream(page):
    return FakeStream(page)


@pytest.fixture
def dictate(user, stream):
    """Start the microphone, and leave it on once the text has come as a final."""

    def dictate(text, button="Start the microphone"):
        user.button(button).click()
        stream.wait_for_audio()
        stream.send(text)
        expect(user.card.get_by_role("log")).to_contain_text(text)

    return dictate


@pytest.fixture
def recognise(served_model, monkeypatch):
    """Make the model give these phrases for every file. It calls `pause` after each."""

    def recognise(*phrases, duration=4, pause=lambda: None, channels=None):
        channels = channels or [None] * len(phrases)
        segments = tuple(map(Segment.from_words, phrases, channels))
        words = tuple(word for phrase in phrases for word in phrase)
        result = Transcript(None, duration, join_words(words), words, segments=segments)

        def transcribe_all(recordings, on_segment=None, **_):
            for _ in recordings:
                for segment in segments if on_segment else ():
                    on_segment(segment)
                    pause()
                yield result

        monkeypatch.setattr(served_model, "transcribe_all", transcribe_all)
        return result

    return recognise
