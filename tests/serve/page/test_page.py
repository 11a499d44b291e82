"""The page as a whole: the server's state, a phone's screen, and the text box."""

import numpy as np
import pytest
from playwright.sync_api import expect

import sonant
from sonant.records import Word
from sonant.serve import Settings
from sonant.serve.server import Server

pytestmark = pytest.mark.xdist_group("serve")


def test_the_page_follows_the_server(page, user, served_model, recognise, write_wav):
    recognise([Word("one", 0.1, 0.3, 1)])
    with Server(Settings(port=0)) as server:
        server.open(served_model)
        user.open(server)
        user.choose(write_wav(4))
        user.wait_until_playable()
    expect(user.server_status).to_have_text("The server cannot be reached.")
    expect(user.button("Start the microphone")).to_be_disabled()
    assert user.download("text")[1] == "one\n"
    user.button("Download SRT").click()
    expect(user.card.get_by_role("alert")).to_contain_text("cannot be reached")
    user.choose(write_wav(4))
    expect(user.status).to_have_text("Waiting for the server…")

    with Server(Settings(port=int(server.url.rpartition(":")[2]), model_name="other")) as server:
        expect(user.server_status).to_have_text("The model is loading…")
        server.open(served_model)
        expect(user.server_status).to_have_text("Ready.")
        expect(page.locator("#model")).to_have_text("other")
        expect(page.get_by_text("cannot be reached")).to_have_count(0)
        user.wait_until_playable()


def test_a_phone_shows_the_newest_words_and_stop(client, page, user, stream, dictate):
    page.set_viewport_size({"width": 360, "height": 640})
    user.open(client)
    dictate("x" * 80)
    for number in range(30):
        stream.send(f"this is phrase number {number} of a long dictation")
    stream.send("the newest words", "partial")
    expect(page.get_by_text("the newest words")).to_be_in_viewport(ratio=0.9)
    expect(user.button("Stop")).to_be_in_viewport(ratio=0.9)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator(".scroll").evaluate("box => box.scrollWidth <= box.clientWidth")


def test_a_phone_shows_the_newest_words_of_a_file(client, page, user, recognise, write_wav):
    recognise(*([Word(f"word{n}.", n / 10, n / 10 + 0.1, 1)] for n in range(30)))
    page.set_viewport_size({"width": 360, "height": 640})
    user.open(client)
    user.choose(write_wav(4))
    user.wait_until_playable()
    expect(user.words.last).to_be_in_viewport(ratio=0.9, timeout=5_000)


def test_a_phone_has_room_for_the_status_of_speak(start, page, user, served_voice):
    page.set_viewport_size({"width": 360, "height": 640})
    page.route("**/v1/audio/speech", lambda _: None)
    user.open(start(served_voice))
    page.get_by_role("textbox", name="Text to speak").fill("Yes.")
    user.button("Speak").click()
    expect(status := page.locator("#speech-status")).to_have_text("Making speech…")
    assert status.bounding_box()["width"] > 250
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_text_box_speaks_where_there_is_a_voice(client, start, page, served_voice):
    page.goto(client.url)
    expect(page.locator("#status")).to_have_text("Ready.")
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
