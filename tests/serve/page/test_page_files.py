"""Files: their text as it comes, the queue, corrections and downloads."""

import msgspec
import pytest
import soundfile
from playwright.sync_api import expect

import sonant
from sonant.records import JoinedWord, Segment, Word

pytestmark = pytest.mark.xdist_group("serve")

HOSTILE = "<img/src=x/onerror=alert(1)>"
FIRST = (Word("One", 0.1, 0.5, 1), Word("too.", 0.5, 1, 1))
SECOND = (Word("Um", 2, 2.5, 1), Word("threefour.", 2.5, 3.5, 1))
BLOCK_MICROPHONE = """() => {
    navigator.mediaDevices.getUserMedia = async () => {
        throw new DOMException("", "NotAllowedError");
    };
}"""


def test_names_and_words_stay_text(client, page, user, recognise, write_wav):
    assert "default-src 'none'" in page.goto(client.url).headers["content-security-policy"]
    user.drop_text_file(f"{HOSTILE}.txt")
    expect(user.card.get_by_role("alert")).to_contain_text(f"{HOSTILE}.txt cannot be decoded")
    expected = recognise([Word(HOSTILE, 0.1, 0.3, 1)], SECOND)
    user.choose(write_wav(4))
    user.wait_until_playable()
    expect(page.locator(".finals p")).to_have_text([f"0:00 {HOSTILE}", "0:02 Um threefour."])
    assert page.locator("main img").count() == 0
    assert user.download("VTT") == ("speech.vtt", sonant.format_words(expected, "vtt"))


def test_words_without_spaces_are_shown_as_written(client, page, user, recognise, write_wav):
    kinds = {"วันนี้": Word, "อากาศ": JoinedWord, "ผม": Word, "ชอบ": JoinedWord, "กิน": JoinedWord}
    starts = 0.1, 0.4, 0.7, 1.0, 3.0
    words = [kinds[t](t, at, at + 0.3, 1) for t, at in zip(kinds, starts, strict=True)]
    expected = recognise(words[:4], words[4:])
    user.open(client)
    user.choose(write_wav(4))
    user.wait_until_playable()
    expect(page.locator(".finals p")).to_have_text(["0:00 วันนี้อากาศ ผมชอบ", "0:03 กิน"])
    assert user.download("SRT")[1] == sonant.format_words(expected, "srt")


def test_files_queue_with_progress_and_cancel(client, user, recognise, gate, tmp_path):
    recognise(FIRST, SECOND, pause=gate)
    user.open(client)
    for path in (paths := [tmp_path / f"{name}.flac" for name in "abc"]):
        soundfile.write(path, [0.0] * 64_000, 16_000)
    user.choose(*paths)
    expect(user.cards.get_by_role("heading")).to_have_text(["a.flac", "b.flac", "c.flac"])
    statuses, waiting = user.cards.get_by_role("status"), "Waiting for its turn…"
    expect(statuses).to_have_text(["Transcribing… 0:01 of 0:04", waiting, waiting])
    expect(user.words).to_have_text(["One", "too."])
    expect(user.card.get_by_role("progressbar")).to_have_js_property("value", 0.25)

    for number in (1, 0):
        user.cards.nth(number).get_by_role("button", name="Cancel").click()
    expect(user.status).not_to_contain_text("Transcribing")
    gate.open()
    expect(statuses).to_contain_text(["Interrupted after 2 words", "Cancelled.", "4 words in 0:04"])
    user.wait_until_playable()
    assert user.download("text") == ("a.txt", "One too.\n")
    user.button("Try again").click()
    expect(statuses.nth(1)).to_contain_text("4 words in 0:04")
    client.wait_for(uploads=0)


@pytest.mark.parametrize("is_blocked", [True, False])
def test_the_microphone_cancels_no_file(
    client, page, user, dictate, recognise, gate, write_wav, is_blocked
):
    recognise(FIRST, SECOND, pause=gate)
    user.open(client)
    user.choose(write_wav(4))
    expect(user.words).to_have_count(2)
    if is_blocked:
        page.evaluate(BLOCK_MICROPHONE)
        user.button("Start the microphone").click()
        expect(page.locator("#error")).to_contain_text("The microphone is blocked")
    else:
        dictate("meanwhile")
    gate.open()
    expect(user.cards.last.get_by_role("status")).to_contain_text("4 words in 0:04")


@pytest.mark.parametrize("channels", [(None, None), (0, 1)])
def test_corrections_reach_every_download(client, page, user, recognise, write_wav, channels):
    expected = recognise(FIRST, SECOND, channels=channels)
    user.open(client)
    user.choose(write_wav(4))
    user.wait_until_playable()
    correction = page.get_by_role("textbox", name="Correction")
    user.words.nth(1).dblclick()
    correction.fill("two.")
    correction.press("Enter")
    for key in ("ArrowRight", "F2", "Backspace", "Enter", "Home", "F2", "x", "Escape"):
        page.keyboard.press(key)
    user.words.nth(3).tap()
    user.button("Correct word").tap()
    correction.fill(" Three  four. ")
    user.button("Copy").tap()
    expect(user.button("Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "One two.\nThree four."

    page.reload()
    assert user.download("text") == ("speech.txt", "One two.\nThree four.\n")
    first = (FIRST[0], Word("two.", 0.5, 1, 1))
    second = (Word("Three", 2.5, 3, 1), Word("four.", 3, 3.5, 1))
    segments = tuple(map(Segment.from_words, (first, second), channels))
    expected = msgspec.structs.replace(expected, words=first + second, segments=segments)
    for format in ("srt", "vtt"):
        assert user.download(format.upper())[1] == sonant.format_words(expected, format)


def test_a_drag_selects_text(client, page, user, recognise, write_wav):
    recognise(FIRST, SECOND)
    user.open(client)
    user.choose(write_wav(4))
    user.wait_until_playable()
    first, last = user.words.first.bounding_box(), user.words.last.bounding_box()
    page.mouse.move(first["x"] + 2, first["y"] + 8)
    page.mouse.down()
    page.mouse.move(last["x"] + last["width"] - 2, last["y"] + 8, steps=3)
    page.mouse.up()
    assert page.evaluate("getSelection().toString()").split() == ["One", "too.", "Um", "threefour."]


def test_the_language_goes_with_files_and_dictations(
    client, page, user, stream, dictate, write_wav
):
    user.open(client)
    expect(choice := page.get_by_label("Language")).to_be_hidden()
    models = {"data": [{"id": "polyglot", "languages": ["de", "fr", "nl"]}]}
    page.route("**/v1/models", lambda route: route.fulfill(json=models))
    page.add_init_script("""{
        const set = FormData.prototype.set;
        window.fields = {};
        FormData.prototype.set = function (name, value) {
            set.call(this, name, (fields[name] = value));
        };
    }""")
    page.reload()
    expect(choice.locator("option")).to_have_text(["Server's default", "Dutch", "French", "German"])
    choice.select_option(label="German")
    with page.expect_request("**/v1/audio/transcriptions"):
        user.choose(write_wav(1))
    assert page.evaluate("fields.language") == "de"
    dictate("guten Tag")
    assert stream.sockets[0].url.endswith("&language=de")


def test_a_dropped_folder_is_called_one(client, page, user, recognise, write_wav, tmp_path):
    recognise(FIRST)
    user.open(client)
    data = {"items": [], "files": [str(tmp_path), str(write_wav(4))], "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    for type in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": type, "x": 600, "y": 100, "data": data})
    expect(page.locator("#error")).to_contain_text(f'"{tmp_path.name}" is a folder')
    user.wait_until_playable()
    assert user.cards.count() == 1
