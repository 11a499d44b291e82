"""From `train-voice` to `speak` and `evaluate`, on the bundled synthetic corpus."""

import io
import json
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import sonant as api
from sonant.errors import UsageError
from sonant.store.voice import load_stored_voice, save_voice

pytestmark = pytest.mark.xdist_group("voice")

DEMO = Path(__file__).parents[2] / "examples" / "demo-corpus"
SETTINGS = {f"model.{part}_layers": 1 for part in ("text", "audio", "decoder")} | {
    "model.size": 8, "model.num_mels": 8, "model.vocoder_size": 8, "optimizer.type": "adamw",
    "optimizer.learning_rate": 0.02, "data.num_shapes": 1, "data.valid_share": 0.2,
    "length.validations": 2,
}  # fmt: skip
OPTIONS = {"settings": SETTINGS, "steps": 12, "mesh": (1, 1, 1), "batch_seconds": 8, "pack": True}
MARKUP = "<script>alert</script>"


def write_corpus(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def demo_rows(count):
    rows = map(json.loads, (DEMO / "train.jsonl").read_text().splitlines()[:count])
    return [row | {"audio": str(DEMO / row["audio"])} for row in rows]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The folder that holds a corpus, a lexicon and their run, and what the run warned of."""
    folder, rows = tmp_path_factory.mktemp("voice-run"), demo_rows(14)
    rows = [row | {"id": f"{MARKUP}{n}", "speaker": "ab"[n % 2]} for n, row in enumerate(rows)]
    rows[0]["text"], rows[1]["text"], rows[2]["audio"] = "...", "one " * 200, "missing.wav"
    (folder / "words.dict").write_text(";;; Two words\nONE  W AH1 N\nTWO  T UW1\n")
    corpus = write_corpus(folder / "corpus.jsonl", rows)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", api.SonantWarning)
        api.train_voice(corpus, folder / "run", lexicon=folder / "words.dict", **OPTIONS)
    return folder, " ".join(str(each.message) for each in warned)


def test_what_cannot_be_learned_is_named(run):
    folder, warned = run
    for words in ("without a word", "too short for", "missing.wav", "2 speakers", "lexicon lacks"):
        assert words in warned
    assert len((folder / "run" / "problems.jsonl").read_text().splitlines()) == 3


def test_the_run_learns_and_its_report_shows_it(run):
    lines = [json.loads(x) for x in (run[0] / "run" / "metrics.jsonl").read_text().splitlines()]
    losses = [line["loss"] for line in lines if "loss" in line]
    assert len(losses) == 12
    assert losses[-1] < 0.9 * losses[0]
    assert {"valid_focus", "valid_coverage", "valid_monotonicity"} <= lines[-1].keys()
    page = (run[0] / "run" / "report.html").read_text()
    assert re.findall(r"Attention at step (\d+)", page) == ["6", "12"]
    assert page.count(">data:audio/wav") >= 2
    assert "&lt;script&gt;" in page
    assert MARKUP not in page


def test_the_lexicon_travels_with_the_voice_and_keeps_what_users_add(run, tmp_path):
    folder = shutil.copytree(run[0] / "run" / "model", tmp_path / "voice")
    with (folder / "lexicon.txt").open("a") as file:
        file.write("TOOT  T UW T\nZOO  Z UW1\n")
    save_voice(load_stored_voice(run[0] / "run"), folder, "A later step")
    symbols = api.load(folder).symbols
    reading = symbols.encode_sentences("2 toot zoo", 50)
    assert symbols.names(reading.sentences[0].ids)[1:7] == ["T", "UW1", " ", "T", "UW1", "T"]
    assert reading.oov_words == ["zoo"]


@pytest.mark.parametrize(
    ("train", "options", "message"),
    [
        (api.train_voice, OPTIONS, r"--lexicon was 2 words \(\w+\), and is now none"),
        (api.train, {}, "made by `sonant train-voice`"),
        (api.train, {"recipe": "voice-small"}, "recipe for `sonant train-voice`"),
        (api.train_voice, {"recipe": "conformer-small"}, "recipe for `sonant train`"),
        (api.train_voice, {"recipe": "pretrain-small"}, "recipe for `sonant pretrain`"),
    ],
)
def test_another_run_is_refused(run, train, options, message):
    with pytest.raises(UsageError, match=message):
        train(run[0] / "corpus.jsonl", run[0] / "run", **options)


def test_init_keeps_its_shape_and_symbols(run, sonant, tmp_path):
    command = "train-voice", run[0] / "corpus.jsonl", "--out", tmp_path, "--init", run[0] / "run"
    assert sonant(*command, "--set", "model.size=16")[::2] == (
        2,
        ["error: model.size must stay that of --init."],
    )
    assert "no --lexicon" in sonant(*command, "--lexicon", run[0] / "words.dict")[2][0]


def test_speak_reads_its_argument_or_standard_input(sonant, small_voice, tmp_path, monkeypatch):
    options = "--model", small_voice, "--seed", 5, "--speed", 1.5, "--output", tmp_path / "a.wav"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("\ufeffHello ж\r\n".encode())))
    status, [result], [warning] = sonant("speak", "-", *options)
    assert (status, "a.wav" in result, "'ж'" in warning) == (0, True, True)
    expected = api.load(small_voice).speak("Hello", speed=1.5, seed=5)
    np.testing.assert_allclose(api.read_audio(tmp_path / "a.wav", 16_000), expected, atol=1e-4)
    assert sonant("speak", "!", *options)[::2] == (
        1,
        ["error: There is nothing to say: the text has no words."],
    )


@pytest.mark.parametrize("command", ["transcribe", "stream"])
def test_a_voice_cannot_transcribe(sonant, small_voice, command):
    status, _, [message] = sonant(command, demo_rows(1)[0]["audio"], "--model", small_voice)
    assert (status, "is a voice" in message) == (1, True)


def test_evaluate_scores_a_voice_beside_the_recordings(sonant, small_voice, tmp_path):
    recognizer, rows = Path(__file__).parents[1] / "store" / "format-1", demo_rows(4)
    recorded = api.evaluate(write_corpus(tmp_path / "recorded.jsonl", rows[:2]), recognizer)
    rows[2]["audio"], rows[3]["text"] = "missing.wav", "🙂"
    corpus = write_corpus(tmp_path / "corpus.jsonl", rows)
    options = "--model", small_voice, "--recognizer", recognizer, "--json"
    status, [line], warned = sonant("evaluate", corpus, *options)
    result = json.loads(line)
    assert (status, len(warned), result["utterances"], result["unstopped"]) == (1, 2, 3, [])
    assert result["recordings_cer"] == recorded.cer
    assert {"cer", "vocoder_cer"} <= result.keys()
