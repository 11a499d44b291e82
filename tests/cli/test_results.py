"""What `--output-dir` skips, makes again and refuses, and what the other outputs never replace."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import typer

from sonant import cli
from sonant.cli.ledger import NAME
from sonant.errors import AudioError
from sonant.formats import SUFFIXES
from sonant.records import AlignedWord, Alignment, Transcript, Word

STORED = Path(__file__).parents[1] / "store" / "format-1"


class Reader:
    """Stands in for a recogniser. Its recordings are text files, which it reads out."""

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
        word = AlignedWord(text.strip(), 0.0, 1.0, 1.0, "aligned")
        return Alignment(str(audio), 1.0, word.word, (word,), ())


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED, "model")
    for day in ("mon", "tue"):
        Path(day).mkdir()
        Path(day, "rec.wav").write_text(f"{day}day")
    Path("rec.txt").write_text("typed")
    reader = Reader()
    monkeypatch.setattr("sonant.loading.load_recognizer", lambda *_, **__: reader)
    return reader


@pytest.fixture
def run(sonant, reader):
    """Returns a command's status, the recordings that it read, and its errors."""

    def run(command):
        reader.read = []
        more = {"--model": "model", "--output-dir": "o"}
        more = [f"{name}={value}" for name, value in more.items() if name not in command]
        status, _, err = sonant(*command.split(), *more)
        return status, reader.read, [line for line in err if line.startswith("error")]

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
    with mock.patch("sonant.cli.results.file_digest", wraps=cli.results.file_digest) as digest:
        assert run(command) == SKIPPED
    assert digest.call_args_list == [mock.call(Path("new/o/rec.txt"))]
    Path("new/mon/rec.wav").write_text("monday, whole")
    assert run(command) == (0, ["new/mon/rec.wav"], [])


@pytest.mark.parametrize(
    "option",
    [
        *("--precision int8", "--channels 1", "--track fr", "--beam 4", "--hotword a"),
        *("--lm rec.txt", "--line-width 30", "--cue-seconds 3"),
    ],
)
def test_an_option_that_changes_the_result_has_it_redone(run, option):
    run("transcribe mon --format srt")
    assert run(f"transcribe mon --format srt {option}") == MADE
    assert run(f"transcribe mon --format srt {option}") == SKIPPED
    assert run("transcribe mon --format srt") == MADE


@pytest.mark.parametrize("file", ["model/model.safetensors", "model/config.json", "rec.txt"])
def test_a_model_and_a_language_model_count_by_their_content(run, file):
    run("transcribe mon --lm rec.txt")
    Path("model/README.md").write_text("My notes")
    assert run("transcribe mon --lm rec.txt --line-width 30") == SKIPPED
    Path(file).write_bytes(Path(file).read_bytes() + b" ")
    assert run("transcribe mon --lm rec.txt") == MADE


@pytest.mark.parametrize("options", ["", "--beam 4"])
def test_an_edited_or_unknown_file_is_refused(run, options):
    run("transcribe mon")
    Path("o/rec.txt").write_text("Monday\n")
    status, read, [error] = run(f"transcribe mon {options}")
    assert (status, read) == (1, []) and "o/rec.txt was changed" in error
    Path("o", NAME).unlink()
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
def test_a_file_that_appears_or_is_edited_during_the_run_stays(run, reader, command, is_redone):
    Path("o").mkdir()
    if is_redone:
        run(f"{command} --precision int8")
    reader.meanwhile = lambda: Path("o/rec.txt").write_text("mine")
    status, _, [error] = run(command)
    assert status == 1 and "o/rec.txt" in error and "during the run" in error
    assert Path("o/rec.txt").read_text() == "mine"


@pytest.mark.parametrize(("other", "status"), [("mon", 0), ("tue", 1)])
@pytest.mark.parametrize("moment", ["transcribing", "writing"])
def test_two_runs_share_a_folder(run, reader, monkeypatch, other, status, moment):
    def run_another(*_):
        if waiting:
            assert run(waiting.pop())[0] == 0

    waiting = [f"transcribe {other}"]
    if moment == "transcribing":
        reader.meanwhile = run_another
    else:  # The second flush is that of the result itself, just before it takes its name.
        steps = iter([lambda: None, run_another])
        monkeypatch.setattr(os, "fsync", lambda _: next(steps, lambda: None)())
    assert run("transcribe mon")[0] == status
    assert Path("o/rec.txt").read_text() == f"{other}day\n"
    assert run(f"transcribe {other}") == SKIPPED


def test_a_recording_that_grows_during_the_run_is_not_done(run, reader):
    reader.meanwhile = lambda: Path("mon/rec.wav").write_text("monday, whole")
    run("transcribe mon")
    reader.meanwhile = lambda: None
    assert run("transcribe mon") == MADE
    assert Path("o/rec.txt").read_text() == "monday, whole\n"


def test_a_kill_while_a_result_is_replaced_loses_nothing(run):
    run("transcribe mon")
    record, result = Path("o", NAME).read_bytes(), Path("o/rec.txt").read_bytes()
    Path("mon/rec.wav").write_text("monday, whole")
    run("transcribe mon")
    longer = Path("o", NAME).read_bytes()
    assert not any(word in longer for word in (b"mon", b"rec", b"model"))
    for length in (len(record) + 1, len(record) + 50, len(longer)):
        Path("o", NAME).write_bytes(longer[:length])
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
def test_channels_and_track_reach_the_recogniser(run, reader, command):
    assert run(f"{command} --channels 1 --track FR") == MADE
    assert (reader.options["channels"], reader.options["track"]) == (1, "fr")
    assert run(f"{command} --channels left")[:2] == (2, [])


def test_lines_match_files_and_other_files_are_counted(sonant, reader):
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


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="It needs Linux.")
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_standard_output_gets_one_message(unbuffered):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "sonant", "--version"],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        )
    [message] = done.stderr.splitlines()
    assert done.returncode == 1 and "standard output: No space left on device. Free" in message


def test_lm_writes_through_a_link_and_replaces_nothing_that_must_stay(sonant, reader, monkeypatch):
    from sonant.decode import kneser_ney

    Path("a.arpa").symlink_to("mon/a.arpa")
    command = "lm", "rec.txt", "--output", "a.arpa"
    assert sonant(*command)[0] == sonant(*command, "--order=2")[0] == 0
    assert Path("a.arpa").is_symlink() and "ngram 3" not in Path("mon/a.arpa").read_text()

    def edit(*arguments, estimate=kneser_ney.estimate):
        Path("a.arpa").write_text("mine")
        return estimate(*arguments)

    monkeypatch.setattr(kneser_ney, "estimate", edit)
    status, _, [message] = sonant(*command)
    assert status == 1 and "a.arpa: it was changed" in message
    Path("a.arpa").chmod(0o444)
    status, _, [message] = sonant(*command)
    assert status == 2 and "read-only" in message and Path("a.arpa").read_text() == "mine"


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


@pytest.mark.parametrize("name", typer.main.get_command(cli.app).commands)
def test_a_single_option_given_twice_is_refused(sonant, name):
    options = typer.main.get_command(cli.app).commands[name].params
    single = [
        option.opts[0]
        for option in options
        if option.param_type_name == "option" and not (option.is_flag or option.multiple)
    ]
    for option in single[0], single[-1]:
        status, out, [message] = sonant(name, option, "1", f"{option}=2")
        assert (status, out) == (2, []) and f"{option} was given twice" in message


def test_a_repeatable_option_adds_up_and_a_value_is_no_option(run):
    assert run("transcribe mon --hotword --format --hotword=--format --format text") == MADE
