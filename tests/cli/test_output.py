"""What `--output-dir` skips, makes again and refuses, and what the other outputs never replace."""

import errno
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pysubs2
import pytest

from sonant.cli import provenance
from sonant.cli.options import InferenceOptions, RecognitionOptions
from sonant.cli.provenance import LOG_NAME, ResultSettings
from sonant.errors import AudioError
from sonant.formats import SUFFIXES
from sonant.records import AlignedWord, Alignment, Transcript, Word

STORED = Path(__file__).parents[1] / "store" / "format-1"
CLIP = Path(__file__).parents[2] / "examples" / "demo-corpus" / "audio" / "test-000.opus"


class FakeRecognizer:
    """Its recordings are text files, and their content is the transcript."""

    def __init__(self):
        self.read, self.meanwhile = [], lambda: None

    def transcribe_all(self, paths, **options):
        self.options = options
        for path in paths:
            self.read.append(path.as_posix())
            if not path.exists():
                yield AudioError(f"{path}: no such file.")
                continue
            text = path.read_text()
            self.meanwhile()
            yield Transcript(str(path), 1.0, text, (Word(text, 0.0, 1.0, 1.0),))

    def align(self, audio, text, **options):
        list(self.transcribe_all([audio], **options))
        word = AlignedWord(text.text.strip(), 0.0, 1.0, 1.0, "aligned")
        return Alignment(str(audio), 1.0, word.word, (word,), ())


@pytest.fixture
def recognizer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED, "model")
    for day in ("mon", "tue"):
        Path(day).mkdir()
        Path(day, "rec.wav").write_text(f"{day}day")
    Path("rec.txt").write_text("typed")
    recognizer = FakeRecognizer()
    monkeypatch.setattr("sonant.loading.load_recognizer", lambda *_, **__: recognizer)
    return recognizer


@pytest.fixture
def run(sonant, recognizer):
    """Returns a command's status, the recordings that it read, and its errors."""

    def run(command):
        recognizer.read = []
        more = {"--model": "model", "--output-dir": "o"}
        more = [f"{name}={value}" for name, value in more.items() if name not in command]
        status, _, err = sonant(*command.split(), *more)
        return status, recognizer.read, [line for line in err if line.startswith("error")]

    return run


SKIPPED, MADE = (0, [], []), (0, ["mon/rec.wav"], [])


@pytest.mark.parametrize(("format", "suffix"), SUFFIXES.items())
def test_a_result_belongs_to_its_recording(run, format, suffix):
    result = Path(f"o/rec{suffix}")
    assert run(f"transcribe mon --format {format}") == MADE
    assert run(f"transcribe mon --format {format}") == SKIPPED
    Path("tue/z.wav").write_text("other")
    status, read, [error] = run(f"transcribe tue --format {format}")
    assert (status, read) == (1, ["tue/z.wav"])
    assert f"{result} is the result of another recording" in error and "tue/rec.wav" in error
    assert "monday" in result.read_text()


def test_output_dir_mirrors_a_folder_and_refuses_an_unknown_file(sonant, hypothesis):
    Path("in/deep").mkdir(parents=True)
    for name in ("a.b.opus", "deep/same.opus", "deep/same.ogg", "done.opus"):
        shutil.copy(CLIP, Path("in", name))
    Path("in/bad.wav").write_text("not audio")
    Path("out").mkdir()
    Path("out/done.srt").write_text("mine")
    status, out, err = sonant(
        "transcribe", "in", "--model", STORED, "--format=SRT", "--output-dir=out"
    )
    assert (status, out, len(err)) == (1, [], 2)
    assert Path("out/done.srt").read_text() == "mine"
    written = sorted(path.as_posix() for path in Path("out").rglob("?*.*") if path.stem != "done")
    assert written == ["out/a.b.srt", "out/deep/same.ogg.srt", "out/deep/same.opus.srt"]
    for path in written:
        assert " ".join(cue.plaintext for cue in pysubs2.load(path)).split() == hypothesis.split()


def test_a_result_that_cannot_be_written_stops_no_other(sonant, hypothesis):
    Path("in/blocked").mkdir(parents=True)
    for name in ("blocked/a.opus", f"{'長' * 80}.opus", f"{'x' * 250}.opus", "z.opus"):
        shutil.copy(CLIP, Path("in", name))
    Path("out").mkdir()
    Path("out/blocked").touch()
    options = "--model", STORED, "--format=textgrid", "--output-dir=out"
    status, _, err = sonant("transcribe", "in", *options)
    assert status == 1 and len(err) == 2 and all("Cannot write" in line for line in err)
    assert {path.stem for path in Path("out").glob("[!.]*")} == {"blocked", "長" * 80, "z"}


def test_one_ctm_never_gives_two_recordings_one_name(sonant, hypothesis):
    shutil.copy(CLIP, "a.ogg")
    status, out, [err] = sonant("transcribe", ".", "--model", STORED, "--format=ctm")
    assert (status, out) == (2, []) and "the same name" in err


def test_a_truncated_recording_is_redone_once_it_is_whole(run):
    Path("mon/rec.wav").write_text("1: monday mor")
    run("transcribe mon")
    Path("mon/rec.wav").write_text("2: monday morning")
    assert run("transcribe mon") == MADE
    assert Path("o/rec.txt").read_text() == "2: monday morning\n"


@pytest.mark.parametrize("kind", ["cut short", "other words before the same silence"])
def test_a_recording_that_is_not_the_longer_form_of_the_earlier_one_is_refused(run, kind):
    whole = "monday " * 2_000 + " " * 200_000
    Path("mon/rec.wav").write_text(whole)
    run("transcribe mon")
    other = whole[:-100] if kind == "cut short" else whole.replace("mon", "sun") + " "
    Path("mon/rec.wav").write_text(other)
    assert run("transcribe mon")[:2] == (1, [])


def test_another_recording_at_the_same_path_is_refused_whatever_its_size_and_time(run):
    run("transcribe mon")
    before = Path("mon/rec.wav").stat()
    Path("mon/rec.wav").write_text("sunday")
    os.utime("mon/rec.wav", ns=(before.st_atime_ns, before.st_mtime_ns))
    status, read, [error] = run("transcribe mon")
    assert (status, read) == (1, []) and "o/rec.txt is the result of another recording" in error
    assert Path("o/rec.txt").read_text() == "monday\n"
    Path("o/rec.txt").unlink()
    assert run("transcribe mon") == MADE
    assert Path("o/rec.txt").read_text() == "sunday\n"


def test_moving_and_touching_change_nothing(run):
    run("transcribe mon")
    Path("mon/rec.wav").touch()
    assert run("transcribe mon") == SKIPPED
    for folder in ("mon", "model", "o"):
        shutil.copytree(folder, f"new/{folder}")
        shutil.rmtree(folder)
    command = "transcribe new/mon --model new/model --output-dir new/o --batch-seconds 9"
    assert run(command) == SKIPPED
    with mock.patch.object(provenance, "_file_digest", wraps=provenance._file_digest) as digest:
        assert run(command) == SKIPPED
    assert digest.call_args_list == [mock.call(Path("new/o/rec.txt"))]
    Path("new/mon/rec.wav").write_text("monday, whole")
    assert run(command) == (0, ["new/mon/rec.wav"], [])


@pytest.mark.parametrize(
    "option",
    [
        *("--precision int8", "--channels 1", "--track fr", "--beam 4", "--hotword a"),
        *("--lm rec.txt", "--line-width 30", "--cue-seconds 3", "--vad", "--language en"),
    ],
)
def test_an_option_that_changes_the_result_has_it_redone(run, option):
    run("transcribe mon --format srt")
    assert run(f"transcribe mon --format srt {option}") == MADE
    assert run(f"transcribe mon --format srt {option}") == SKIPPED
    assert run("transcribe mon --format srt") == MADE


def test_only_the_options_that_are_set_are_hashed():
    options = RecognitionOptions(batch_seconds=9, lm=Path("a.arpa"), hotwords=["b", "a"])
    settings = ResultSettings("transcribe", "model", n_best=1, later=None, **vars(options))
    assert settings.options == {"hotwords": ["a", "b"], "n_best": 1}
    settings = ResultSettings("align", "model", text="a", **vars(InferenceOptions()))
    assert settings.options == {"text": "a"}


def test_an_unset_option_counts_as_the_default_of_its_family(run):
    run("transcribe mon")
    assert run("transcribe mon --precision float32 --no-vad") == SKIPPED
    shutil.copytree(STORED.parent / "parakeet-tdt", "tdt")
    command = "transcribe mon --model tdt"
    assert run(command) == MADE
    assert run(f"{command} --precision int8 --vad") == SKIPPED
    for option in ("--precision float32", "--no-vad"):
        assert [run(f"{command} {option}"), run(command)] == [MADE, MADE]
    assert [run(f"{command} --language {each}") for each in ("de", "DE-at")] == [MADE, SKIPPED]


def test_a_log_from_before_vad_and_language_still_holds(run):
    paths = sorted([*Path("model").glob("*.json"), *Path("model").glob("*.safetensors")])
    options = {"channels": "mix", "n_best": 1, "precision": "float32"}
    run("transcribe mon")
    [entry] = provenance.ResultLog(Path("o")).entries("rec.txt").values()
    assert entry.settings == provenance._digest([options, [*map(provenance._file_digest, paths)]])


def test_weights_in_the_hub_cache_equal_their_copy_without_being_read(run):
    run("transcribe mon")
    weights = Path("model/model.safetensors")
    Path("blobs").mkdir()
    blob = weights.rename(Path("blobs", hashlib.sha256(weights.read_bytes()).hexdigest()))
    weights.symlink_to(blob.resolve())
    with mock.patch.object(provenance, "_file_digest", wraps=provenance._file_digest) as digest:
        assert run("transcribe mon") == SKIPPED
    read = {call.args[0].name for call in digest.call_args_list}
    assert "config.json" in read and weights.name not in read


def test_a_model_counts_by_what_its_name_or_the_default_stands_for(sonant, recognizer):
    def reads(*options):
        recognizer.read = []
        sonant("transcribe", "mon", "--output-dir=o", *options)
        return bool(recognizer.read)

    shutil.copytree("model", "wav2vec2")
    shutil.copytree(STORED.parent / "parakeet-tdt", "parakeet")
    os.environ.pop("SONANT_MODEL", None)
    assert [reads("--model=model"), reads("--model=wav2vec2"), reads()] == [True, False, True]
    os.environ["SONANT_MODEL"] = "wav2vec2"
    assert [reads(), reads("--model=model"), reads("--model=parakeet")] == [True, False, True]


@pytest.mark.parametrize("file", ["model/model.safetensors", "model/config.json", "rec.txt"])
def test_a_model_and_a_language_model_count_by_their_content(run, file):
    run("transcribe mon --lm rec.txt")
    Path("model/README.md").write_text("My notes")
    assert run("transcribe mon --lm rec.txt") == SKIPPED
    Path(file).write_bytes(Path(file).read_bytes() + b" ")
    assert run("transcribe mon --lm rec.txt") == MADE


@pytest.mark.parametrize("options", ["", "--beam 4"])
def test_an_edited_or_unknown_file_is_refused(run, options):
    run("transcribe mon")
    Path("o/rec.txt").write_text("Monday\n")
    status, read, [error] = run(f"transcribe mon {options}")
    assert (status, read) == (1, []) and "o/rec.txt was changed" in error
    Path("o", LOG_NAME).unlink()
    status, read, [error] = run(f"transcribe mon {options}")
    assert (status, read) == (1, []) and "o/rec.txt exists, and Sonant has no record" in error
    assert Path("o/rec.txt").read_text() == "Monday\n"


def test_a_read_only_result_is_refused_before_the_work(run):
    run("transcribe mon")
    Path("o/rec.txt").chmod(0o444)
    assert run("transcribe mon") == SKIPPED
    status, read, [error] = run("transcribe mon --beam 4")
    assert (status, read) == (1, []) and "read-only" in error


@pytest.mark.parametrize("command", ["transcribe mon", "align mon/rec.wav rec.txt --format text"])
@pytest.mark.parametrize("is_redone", [False, True])
def test_a_file_that_appears_or_is_edited_during_the_run_stays(run, recognizer, command, is_redone):
    Path("o").mkdir()
    if is_redone:
        run(f"{command} --precision int8")
    recognizer.meanwhile = lambda: Path("o/rec.txt").write_text("mine")
    status, _, [error] = run(command)
    assert status == 1 and "o/rec.txt" in error and "during the run" in error
    assert Path("o/rec.txt").read_text() == "mine"


@pytest.mark.parametrize(("other", "status"), [("mon", 0), ("tue", 1)])
@pytest.mark.parametrize("moment", ["transcribing", "writing"])
def test_two_runs_share_a_folder(run, recognizer, monkeypatch, other, status, moment):
    def run_another(*_):
        if waiting:
            assert run(waiting.pop())[0] == 0

    waiting = [f"transcribe {other}"]
    if moment == "transcribing":
        recognizer.meanwhile = run_another
    else:  # The second flush is that of the result itself, just before it takes its name.
        steps = iter([lambda: None, run_another])
        monkeypatch.setattr(os, "fsync", lambda _: next(steps, lambda: None)())
    assert run("transcribe mon")[0] == status
    assert Path("o/rec.txt").read_text() == f"{other}day\n"
    assert run(f"transcribe {other}") == SKIPPED


def test_a_recording_that_grows_during_the_run_is_not_done(run, recognizer):
    recognizer.meanwhile = lambda: Path("mon/rec.wav").write_text("monday, whole")
    run("transcribe mon")
    recognizer.meanwhile = lambda: None
    assert run("transcribe mon") == MADE
    assert Path("o/rec.txt").read_text() == "monday, whole\n"


def test_a_kill_while_a_result_is_replaced_loses_nothing(run):
    run("transcribe mon")
    record, result = Path("o", LOG_NAME).read_bytes(), Path("o/rec.txt").read_bytes()
    Path("mon/rec.wav").write_text("monday, whole")
    run("transcribe mon")
    longer = Path("o", LOG_NAME).read_bytes()
    assert not any(word in longer for word in (b"mon", b"rec", b"model"))
    for length in (len(record) + 1, len(record) + 50, len(longer)):
        Path("o", LOG_NAME).write_bytes(longer[:length])
        Path("o/rec.txt").write_bytes(result)
        assert run("transcribe mon") == MADE
        assert run("transcribe mon") == SKIPPED


@pytest.mark.parametrize("model", ["model", "some/model"])
def test_a_rerun_with_nothing_to_do_imports_no_jax(run, model):
    cached, commit = Path("hub/models--some--model"), "0" * 40
    snapshot = shutil.copytree("model", cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    run(f"transcribe mon --model {'model' if model == 'model' else snapshot}")
    command = f"-X importtime -m sonant transcribe mon --model {model} --output-dir o"
    environment = os.environ | {"HF_HUB_CACHE": "hub", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [sys.executable, *command.split()], capture_output=True, text=True, env=environment
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "Skipping 1" in done.stderr
    assert "typer" in imported and "jax" not in imported


def test_an_alignment_depends_on_its_text_and_replaces_no_transcript(run):
    command = "align mon/rec.wav rec.txt"
    assert [run(command), run(command), run(f"{command} --report a.html")] == [MADE, SKIPPED, MADE]
    Path("rec.txt").write_text("corrected")
    assert run(command) == MADE and "corrected" in Path("o/rec.json").read_text()
    assert run("align tue/rec.wav rec.txt")[:2] == (1, [])
    run("transcribe mon --format srt")
    status, read, [error] = run(f"{command} --format srt")
    assert (status, read) == (1, []) and "a result of `sonant transcribe`" in error


@pytest.mark.parametrize("command", ["transcribe mon", "align mon/rec.wav rec.txt"])
def test_channels_and_track_reach_the_recogniser(run, recognizer, command):
    assert run(f"{command} --channels 1 --track FR") == MADE
    assert (recognizer.options["channels"], recognizer.options["track"]) == (1, "fr")
    assert run(f"{command} --channels left")[:2] == (2, [])


def test_lines_match_files_and_other_files_are_counted(sonant, recognizer):
    for name in ("a.txt", "b.TXT", "c.pdf"):
        Path("tue", name).touch()
    status, out, err = sonant("transcribe", "mon", "missing.wav", "tue")
    assert (status, out, len(err)) == (1, ["monday", "", "tueday"], 2)
    assert "Passed over 3 files in tue" in err[0] and "(2 .txt, 1 .pdf)" in err[0]
    assert len(sonant("transcribe", "mon", "missing.wav", "--format=json")[1]) == 1


def test_a_full_disk_stops_the_run_with_one_message(run, monkeypatch):
    Path("mon/z.wav").write_text("other")
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    monkeypatch.setattr(os, "fsync", mock.Mock(side_effect=full))
    status, read, [error] = run("transcribe mon")
    assert (status, read) == (1, ["mon/rec.wav"])
    assert "Cannot write o/rec.txt: No space left on device. Free some space" in error


@pytest.mark.parametrize(
    "command",
    [
        "transcribe a.wav --output-dir gs://bucket/o",
        "align mon/rec.wav rec.txt --clips gs://bucket/o",
        "evaluate a.jsonl --report gs://bucket/o.html",
        "check a.jsonl --write-clean gs://bucket/o.jsonl",
        "lm rec.txt --output gs://bucket/o.arpa",
        "speak hello --model model --output gs://bucket/o.wav",
        "export model --output gs://bucket/o",
    ],
)
def test_a_url_is_no_output(sonant, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("a.jsonl").write_text('{"audio": "mon/rec.wav", "text": "a"}\n')
    status, _, [message] = sonant(*command.split())
    assert status == 2 and f"{' '.join(command.split()[-2:])} is a URL" in message
    assert not Path("gs:").exists()


def test_a_repeatable_option_adds_up_and_a_value_is_no_option(run):
    assert run("transcribe mon --hotword --format --hotword=--format --format text") == MADE
