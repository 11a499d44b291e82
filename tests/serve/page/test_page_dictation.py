"""The microphone: nothing that was dictated is lost until the user removes it."""

import io
import re

import msgspec
import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

import sonant

pytestmark = pytest.mark.xdist_group("serve")

FORCE_RATE = """(sampleRate) => {
    window.Original ??= AudioContext;
    window.AudioContext = class extends Original { constructor() { super({ sampleRate }); } };
}"""


def test_the_microphone_behind_a_key(start, page, user, served_model, tmp_path):
    page.goto(start(api_key="k/+?>~").url)
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.locator("#error")).to_have_text("That key is wrong.")
    page.get_by_label("API key").fill("k/+?>~")
    page.keyboard.press("Enter")
    user.button("Start the microphone").click()
    expect(page.locator(".partial")).to_contain_text(re.compile(r"\w+ \w+ \w"))
    user.button("Stop the microphone").click()
    user.wait_until_playable()

    # What the page plays is what it streamed, so the offline run of it has the same words.
    (recording := tmp_path / "recording.wav").write_bytes(user.audio())
    assert np.abs(sonant.read_audio(recording, 16_000)).max() > 0.05
    expected = served_model.transcribe(recording)
    assert user.words.all_text_contents() == [word.word for word in expected.words]
    # The page knows the length at the device's rate, which may round to another millisecond.
    expected = msgspec.structs.replace(expected, duration=soundfile.info(recording).duration)
    name, text = user.download("SRT")
    assert re.fullmatch(r"Dictation [\d-]+ \d\d\.\d\d\.srt", name)
    assert text == sonant.format_words(expected, "srt")
    expect(page.locator(".error:not(:empty)")).to_have_count(0)


def test_only_remove_erases_a_dictation(client, page, user, stream, dictate):
    user.open(client)
    dictate("keep these words")
    user.button("Stop the microphone").dblclick()
    user.wait_until_playable()
    page.keyboard.press("Enter")  # One more press, on what has become Start.
    audio = user.audio()
    expect(user.button("Start the microphone")).to_be_enabled()
    assert (user.cards.count(), len(stream.sockets)) == (1, 1)

    user.drop_text_file("notes.txt")
    expect(user.card.get_by_role("alert")).to_contain_text("notes.txt cannot be decoded")
    dictate("another one")
    user.button("Stop").click()
    user.wait_until_playable()
    page.reload()
    expect(page.get_by_role("log")).to_have_text(["0:00 another one", "0:00 keep these words"])

    page.once("dialog", lambda dialog: dialog.dismiss())
    user.button("Remove").click()
    assert user.cards.count() == 2
    page.once("dialog", lambda dialog: dialog.accept())
    user.button("Remove").click()
    expect(user.cards).to_have_count(1)
    page.reload()
    user.wait_until_playable()
    expect(page.get_by_role("log")).to_have_text(["0:00 keep these words"])
    assert user.audio() == audio


def test_a_reload_while_dictating_warns_and_loses_nothing(client, page, user, stream, dictate):
    user.open(client)
    dictate("one two")
    stream.send("three four", "partial", stable=1)
    expect(page.locator(".partial")).to_have_text("three four")
    expect(page.locator(".unstable")).to_have_text("four")
    num_bytes, warnings = stream.num_bytes, []
    stream.wait_for_audio(150_000)
    page.on("dialog", lambda dialog: (warnings.append(dialog.type), dialog.accept()))
    page.reload()
    user.wait_until_playable()
    assert warnings == ["beforeunload"]
    expect(user.status).to_contain_text("Interrupted after 4 words")
    assert len(user.audio()) > num_bytes


def test_a_dictation_continues_at_another_sample_rate(client, page, user, stream, dictate):
    user.open(client)
    page.evaluate(FORCE_RATE, 48_000)
    dictate("first part")
    user.button("Stop").click()
    user.wait_until_playable()
    before, num_bytes = soundfile.read(io.BytesIO(user.audio()))[0], stream.num_bytes

    page.reload()
    page.evaluate(FORCE_RATE, 16_000)
    dictate("second part", button="Continue")
    user.button("Stop").click()
    user.wait_until_playable()
    assert "sample_rate=16000" in stream.sockets[1].url
    assert user.download("text")[1] == "first part\nsecond part\n"
    start = float(user.words.nth(2).get_attribute("title").split()[0])
    assert start == pytest.approx(len(before) / 48_000, abs=0.006)
    samples, rate = soundfile.read(io.BytesIO(user.audio()))
    np.testing.assert_array_equal(samples[: len(before)], before)
    added = (stream.num_bytes - num_bytes) / 2 / 16_000
    assert (len(samples) - len(before)) / rate == pytest.approx(added, abs=0.002)
    assert np.abs(samples[len(before) :]).max() > 0


@pytest.mark.parametrize("fault", ["closed", "stalled"])
def test_the_words_so_far_outlive_the_connection(client, page, user, stream, fault):
    page.clock.install()
    user.open(client)
    user.button("Start the microphone").click()
    stream.wait_for_audio()
    stream.send("not yet final", "partial")
    expect(page.locator(".partial")).to_have_text("not yet final")
    page.route(re.compile("/health|/v1/"), lambda route: route.abort())
    if fault == "closed":
        stream.sockets[0].close(code=1011)
    else:
        stream.is_stalled = True
        user.button("Stop").click()
        expect(user.status).to_have_text("Finishing…")
        page.clock.fast_forward(16_000)
    expect(user.card.get_by_role("alert")).to_contain_text(re.compile("was lost|stopped answering"))
    expect(user.status).to_contain_text("Interrupted after 3 words")
    assert user.download("text")[1] == "not yet final\n"
    user.button("Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == "not yet final"
    assert len(user.audio()) > 20_000


def test_a_failure_to_store_is_told(client, page, user, dictate):
    user.open(client)
    page.evaluate("""() => {
        IDBObjectStore.prototype.put = () => { throw new DOMException("", "QuotaExceededError"); };
    }""")
    dictate("still here")
    user.button("Stop").click()
    user.wait_until_playable()
    expect(page.locator("#storage-error")).to_contain_text("QuotaExceededError")
    assert user.download("text")[1] == "still here\n"
    with page.expect_event("dialog") as warning:
        page.close(run_before_unload=True)
    warning.value.dismiss()


def test_two_tabs_never_hold_the_same_recording(client, page, user, dictate):
    user.open(client)
    dictate("in the first tab")
    user.button("Stop").click()
    user.wait_until_playable()
    (other := page.context.new_page()).goto(client.url)
    expect(other.get_by_text("open in another tab")).to_be_visible()
    expect(other.get_by_role("article")).to_have_count(0)
    page.close()
    expect(other.get_by_role("log")).to_contain_text("in the first tab")
    expect(other.get_by_text("open in another tab")).to_be_hidden()
