"""From `train-voice` to `speak` and `evaluate`, on the bundled synthetic corpus."""

import io
import json
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import sonant as api
from sonant.errors import CorpusError, MissingProgramError, UsageError
from sonant.files import read_records
from sonant.store.voice import load_stored_voice, save_voice

pytestmark = pytest.mark.xdist_group("voice")

DEMO = Path(__file__).parents[2] / "examples" / "demo-corpus"
SETTINGS = {f"model.{part}_layers": 1 for part in ("text", "audio", "decoder")} | {
    "model.size": 8, "model.num_mels": 8, "model.vocoder_size": 8, "optimizer.type": "adamw",
    "optimizer.learning_rate": 0.02, "data.num_shapes": 1, "data.valid_share": 0.2,
    "length.validations": 2, "student.size": 8, "student.teacher_share": 1,
    **{f"student.{part}_layers": 1 for part in ("text", "prosody", "decoder")},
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
    for folder, score in (("run/teacher", "valid_monotonicity"), ("run", "valid_duration_loss")):
        lines = list(read_records(run[0] / folder / "metrics.jsonl"))
        losses = [line["loss"] for line in lines if "loss" in line]
        assert len(losses) == 12
        assert losses[-1] < 0.9 * losses[0]
        assert score in lines[-1]
    page = (run[0] / "run" / "report.html").read_text()
    assert re.findall(r"Attention at step (\d+)", page) == ["6", "12"]
    assert page.count(">data:audio/wav") >= 2
    assert "&lt;script&gt;" in page
    assert MARKUP not in page


@pytest.mark.filterwarnings("ignore::sonant.errors.SonantWarning")
@pytest.mark.parametrize(
    "stopped",
    [
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("Training the teacher", "Aligning")),
        "Training:",
    ],
)
def test_a_run_that_is_stopped_in_any_stage_resumes_exactly(run, tmp_path, stopped):
    class Stop(Exception):
        pass

    def stop(stage, done, _):
        if stage.startswith(stopped) and done == 8:
            raise Stop

    arguments, options = (run[0] / "corpus.jsonl", tmp_path), {"lexicon": run[0] / "words.dict"}
    with pytest.raises(Stop):
        api.train_voice(*arguments, **options, **OPTIONS, progress=stop)
    with pytest.raises(UsageError, match="--seed was 0"):
        api.train_voice(*arguments, **options, **OPTIONS, seed=1)
    if stopped == "Training:":
        shutil.rmtree(tmp_path / "teacher")  # The durations are all that is needed of it.
    result = api.train_voice(*arguments, **options, **OPTIONS)
    assert result.resumed_from == 6 * (stopped == "Training:")
    weights = Path("model") / "model.safetensors"
    assert (tmp_path / weights).read_bytes() == (run[0] / "run" / weights).read_bytes()


class Planned(Exception):
    pass


def symbols_for(rows, tmp_path, monkeypatch, **options):
    def stop(setup, config, corpus, init):
        raise Planned(corpus.symbols)

    monkeypatch.setattr("sonant.runs.train_voice.prepare_student", stop)
    rows = [row | changes for row, changes in zip(demo_rows(3), rows * 3, strict=False)]
    corpus = write_corpus(tmp_path / "corpus.jsonl", [row | {"speaker": "a"} for row in rows])
    with pytest.raises(Planned) as planned:
        api.train_voice(corpus, tmp_path / "run", **options)
    return planned.value.args[0]


ENGLISH, FRENCH = {"text": "It is the 2 of them."}, {"text": "Il y a 2 chats dans la rue."}


@pytest.mark.parametrize(
    ("row", "options", "language", "two"),
    [
        (ENGLISH, {}, "en-us", "tˈuː."),
        (ENGLISH, {"language": "en_GB"}, "en-gb", "tˈuː."),
        (ENGLISH, {"letters": True}, None, "two."),
        (FRENCH | {"language": "French"}, {}, "fr", "dˈø."),
        (FRENCH | {"language": "fra"}, {}, "fr", "dˈø."),
        (FRENCH, {"language": "FR"}, "fr", "dˈø."),
        (FRENCH, {}, None, "2."),
        (FRENCH | {"language": "fr"}, {"letters": True}, None, "2."),
    ],
)
def test_numbers_are_read_in_the_language_of_the_corpus(
    espeak, tmp_path, monkeypatch, row, options, language, two
):
    symbols = symbols_for([row], tmp_path, monkeypatch, **options)
    assert symbols.language == language
    assert symbols.encode_sentences("2", 50).sentences[0].text == two


@pytest.mark.parametrize(
    ("rows", "options", "error", "message"),
    [
        ([ENGLISH], {"language": "xx"}, UsageError, "no language 'xx'.*--letters"),
        ([ENGLISH], {"language": "de", "letters": True}, UsageError, "--letters replaces"),
        ([{"language": "en"}, {"language": "fr"}], {}, CorpusError, "several languages"),
    ],
)
def test_a_language_that_will_not_do_is_named(
    espeak, tmp_path, monkeypatch, rows, options, error, message
):
    with pytest.raises(error, match=message):
        symbols_for(rows, tmp_path, monkeypatch, **options)
    assert not (tmp_path / "run").exists()


def test_without_espeak_one_message_says_how_to_install_it(sonant, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.chdir(tmp_path)
    for options in ([], ["--model", Path(__file__).parents[1] / "store" / "format-6"]):
        status, _, [message] = sonant("speak", "Hello", *options)
        assert (status, "apt install espeak-ng" in message) == (1, True)
    with pytest.raises(MissingProgramError, match=r"apt install espeak-ng.*--letters"):
        symbols_for([ENGLISH], tmp_path, monkeypatch)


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
    assert sonant(*command, "--set", "model.num_mels=16")[::2] == (
        2,
        ["error: model.num_mels must stay that of --init."],
    )
    assert "student.size must stay" in sonant(*command, "--set", "student.size=16")[2][0]
    assert "is a Piper voice" in sonant(*command[:-1], "piper:en_US-john-medium")[2][0]
    assert "no --lexicon" in sonant(*command, "--lexicon", run[0] / "words.dict")[2][0]


def test_a_dctts_as_init_goes_on_as_it_is(small_voice, tmp_path, monkeypatch):
    def stop(setup, config, corpus, init):
        raise Planned(config.student, config.model.size, corpus.symbols == init.symbols)

    monkeypatch.setattr("sonant.runs.train_voice.prepare_teacher", stop)
    corpus = write_corpus(tmp_path / "corpus.jsonl", demo_rows(1))
    with pytest.raises(Planned, match="None, 16, True"):
        api.train_voice(corpus, tmp_path / "run", init=small_voice)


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


def test_speak_needs_no_option_overwrites_nothing_and_can_stream(
    save_piper, espeak, tmp_path, monkeypatch
):
    repository = tmp_path / "hub" / "models--rhasspy--piper-voices"
    save_piper(repository / "snapshots/abc/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("SONANT_MODEL", "a/recogniser")
    (tmp_path / "speech.wav").write_text("mine")

    def speak(*options):
        command = [sys.executable, "-X", "importtime", "-m", "sonant", "speak", *options]
        done = subprocess.run([*command, "--", "-5. Loch."], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0
        assert b"latin small letter x" in done.stderr
        assert not re.search(rb"\| +jax\n", done.stderr)
        return done.stdout

    assert speak().endswith(b" speech-2.wav\n")
    assert (tmp_path / "speech.wav").read_text() == "mine"
    saved = api.read_audio(tmp_path / "speech-2.wav", 22_050)
    streamed = speak("--output", "-")
    assert np.array_equal(np.frombuffer(streamed[-2 * len(saved) :], "<i2") / 32_768, saved)


@pytest.mark.parametrize("command", ["transcribe", "stream"])
def test_a_voice_cannot_transcribe(sonant, small_voice, command):
    for voice in (small_voice, "piper:en_US-john-medium"):
        status, _, [message] = sonant(command, demo_rows(1)[0]["audio"], "--model", voice)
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
    assert (result["recordings_wer"], result["recordings_cer"]) == (recorded.wer, recorded.cer)
    assert {"cer", "vocoder_wer", "vocoder_cer"} <= result.keys()


def test_evaluate_scores_a_piper_voice_with_the_default_recogniser(
    save_piper, espeak, tmp_path, monkeypatch
):
    monkeypatch.setenv("SONANT_MODEL", str(Path(__file__).parents[1] / "store" / "format-1"))
    corpus = write_corpus(
        tmp_path / "corpus.jsonl", [demo_rows(1)[0] | {"text": "Push 2024-03-15."}]
    )
    result = api.evaluate(corpus, save_piper(tmp_path / "a.onnx"))
    assert (result.words, result.vocoder_wer) == (
        len(["push", "march", "fifteenth", "twenty", "twenty", "four"]),
        None,
    )
