"""Each report, as its command writes it, at a desktop's width and a phone's."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

import sonant
from sonant.errors import TrainingError
from sonant.records import AlignedWord, Alignment, Difference
from sonant.reports.alignment import alignment_page
from sonant.reports.player import encode_audio

pytestmark = [
    pytest.mark.xdist_group("reports"),
    pytest.mark.filterwarnings("ignore::sonant.SonantWarning"),
]

DEMO = Path(__file__).parents[2] / "examples" / "demo-corpus"
STORED = Path(__file__).parents[1] / "store"
CLIPS = sonant.read_corpus(DEMO / "test.jsonl")
HOSTILE = "<img/src=x/onerror=alert(1)>" + "_long" * 20
WIDEST = "Math.max(...[...document.querySelectorAll('html, table')].map((x) => x.scrollWidth))"
# The centre of a word, from left to right.
PLACE_OF = """([line, word]) => {
    const node = [...line.childNodes].find((each) => each.textContent.includes(word));
    const range = new Range(), at = node.textContent.indexOf(word);
    range.setStart(node, at);
    range.setEnd(node, at + word.length);
    return range.getBoundingClientRect().x;
}"""


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def pages(browser):
    """Opens a report at each width. It fails on a script's error, or if the page is too wide."""

    def at_each_width(path):
        for width in (1_280, 360):
            page, faults = browser.new_page(viewport={"width": width, "height": 800}), []
            page.on("pageerror", faults.append)
            page.on("console", lambda line, faults=faults: faults.append(line.text))
            page.goto(path.as_uri())
            assert page.evaluate(WIDEST) <= width
            assert page.locator("img[onerror]").count() == 0
            yield page
            page.close()
            assert not faults

    return at_each_width


def write(path, rows):
    path.write_text("\n".join(json.dumps(row, default=str) for row in rows))
    return path


def wait_for_sound(page, seconds=None):
    page.wait_for_timeout(50)
    for _ in range(200):
        if page.locator("audio").evaluate("(x) => !x.paused && x.played.length > 0"):
            length = page.locator("audio").evaluate("(x) => x.duration")
            assert seconds is None or length == pytest.approx(seconds, abs=0.15)
            return
        page.wait_for_timeout(50)
    pytest.fail("nothing is played")


@pytest.fixture
def scored(tmp_path):
    texts = ["50% R&D was cut by half", "ذهب الولد إلى المدرسة", HOSTILE]
    rows = [
        {
            "id": text,
            "audio": x.audio,
            "text": text,
            "speaker": HOSTILE + text,
            "offset": 0.25,
            "duration": 0.5 + n / 2,
        }
        for n, (x, text) in enumerate(zip(CLIPS, texts, strict=False))
    ]
    written = ["fifty was put", "Hello ذهب الولد إلى المدرسة", HOSTILE]
    hypotheses = [{"id": x, "text": y} for x, y in zip(texts, written, strict=True)]
    extra = [{"id": HOSTILE * 2, "text": ""}]
    return write(tmp_path / "test.jsonl", rows), write(tmp_path / "a.jsonl", hypotheses + extra)


def test_an_evaluation_plays_its_worst_utterances_and_shows_them_as_typed(pages, scored, tmp_path):
    report = tmp_path / "report.html"
    sonant.evaluate(scored[0], hypotheses=scored[1], normalize="basic", report=report)
    for page in pages(report):
        worst, arabic = page.locator("article").all()
        expect(worst).to_contain_text("Reference as typed: 50% R&D was cut by half")
        expect(worst).to_contain_text(f"{CLIPS[0].audio}, at 0.25 s")
        assert {"50", "fifty", "put"} <= {*worst.locator(".words").inner_text().split()}
        line = arabic.locator(".words").element_handle()
        assert page.evaluate(PLACE_OF, [line, "ذهب"]) > page.evaluate(PLACE_OF, [line, "المدرسة"])
        assert arabic.locator("ins").bounding_box()["x"] > page.evaluate(PLACE_OF, [line, "ذهب"])
        expect(page.locator("#warnings")).to_contain_text("are for no utterance")
        worst.get_by_role("button").click()
        wait_for_sound(page, 0.5)
        page.keyboard.press("n")
        wait_for_sound(page, 1.0)


def test_a_comparison_gives_its_verdict_and_plays_where_they_differ(pages, scored, tmp_path):
    sonant.compare(scored[0], [scored[1], scored[0]], report=tmp_path / "report.html")
    for page in pages(tmp_path / "report.html"):
        expect(page.locator(".verdict")).to_contain_text("cannot tell")
        page.get_by_role("button", name="Next").click()
        wait_for_sound(page, 0.5)


def test_a_corpus_report_names_the_file_and_offset_of_each_fault(pages, tmp_path):
    rows = [{"id": x.id, "audio": x.audio, "text": x.text} for x in CLIPS]
    rows += [{"id": HOSTILE, "audio": CLIPS[0].audio, "text": "", "offset": 0.5, "duration": 0.6}]
    rows += [{"audio": "gone.wav", "text": HOSTILE}]
    report = tmp_path / "report.html"
    sonant.check_corpus(write(tmp_path / "c.jsonl", rows), model=STORED / "format-1", report=report)
    for page in pages(report):
        expect(page.locator(".facts")).to_contain_text("--precision float32")
        expect(page.locator("article", has_text="gone.wav").first).to_contain_text("cannot be read")
        empty = page.locator("article", has_text="Its text has no words")
        expect(empty).to_contain_text(f"{CLIPS[0].audio}, at 0.50 s")
        empty.get_by_role("button").click()
        wait_for_sound(page, 0.6)


def test_an_alignment_names_its_inputs_and_repeats_that_the_audio_is_cut_off(pages, tmp_path):
    audio, text = tmp_path / "cut.wav", tmp_path / "said.txt"
    soundfile.write(
        audio, np.concatenate([sonant.read_audio(x.audio, 16_000) for x in CLIPS[:6]]), 16_000
    )
    os.truncate(audio, audio.stat().st_size // 2)
    text.write_text("\n".join(each.text for each in CLIPS[:6]))
    sonant.load(STORED / "format-1").align(audio, text, report=tmp_path / "report.html")
    for page in pages(tmp_path / "report.html"):
        expect(page.locator("#warnings")).to_contain_text("Copy or download it again")
        assert all(x in page.inner_text(".facts") for x in ("cut.wav", "said.txt", "format-1"))


def test_n_and_p_follow_the_playhead_with_a_lead_in(pages, tmp_path):
    words = tuple(AlignedWord(f"w{n}", 100.0 + n, 100.8 + n, 0.9, "aligned") for n in range(60))
    found = (
        Difference(100 + n, 100.8 + n, f"w{n}", HOSTILE, n / 60, n, n + 1) for n in (50, 35, 20, 5)
    )
    text = " ".join(word.word for word in words)
    alignment = Alignment(None, 60, text, words, (), differences=tuple(found), offset=100)
    audio = encode_audio([np.sin(np.arange(60 * 8_000, dtype=np.float32)) / 9], 8_000)
    (tmp_path / "report.html").write_text(alignment_page(alignment, audio, {}, []))
    for page in pages(tmp_path / "report.html"):
        player = page.locator("audio")
        player.evaluate("(x) => (x.playbackRate = 0.1)")

        def after(key, page=page, player=player):
            page.wait_for_timeout(200)
            page.keyboard.press(key)
            return player.evaluate("(x) => Math.floor(x.currentTime)")

        assert page.locator("#differences button").all_inner_texts()[0] == "0:02:30"
        assert [after("n"), after("n"), after("p")] == [4, 19, 4]
        player.click(position={"x": 25, "y": 19})  # Pause.
        assert after("n") == 19
        player.evaluate("(x) => (x.currentTime = 40)")
        assert [after("n"), after("p")] == [49, 34]
        page.get_by_text("w12", exact=True).click()
        expect(page.locator("#text [aria-current]")).to_have_text("w12")
        assert after("n") == 19


def test_a_run_that_is_stopped_and_one_that_fails(pages, tiny_recipe, tmp_path):
    def train(name, **options):
        sonant.train(DEMO / "train.jsonl", tmp_path / name, recipe=tiny_recipe, steps=60, **options)

    def interrupt(stage, done, _):
        if stage.startswith("Training") and done == 25:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train("stopped", progress=interrupt)
    for page in pages(tmp_path / "stopped" / "report.html"):
        expect(page.locator(".verdict h2")).to_have_text("The run was stopped at step 25")
        expect(page.locator(".verdict pre")).to_contain_text(f"--out {tmp_path / 'stopped'}")
    with pytest.raises(TrainingError):
        train("failed", settings={"optimizer.learning_rate": 1e6})
    for page in pages(tmp_path / "failed" / "report.html"):
        expect(page.locator(".verdict h2")).to_contain_text("The run failed")
        expect(page.locator(".verdict pre")).to_contain_text("failed-2")
