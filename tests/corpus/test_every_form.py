"""One corpus, written in every form and spelling, gives the same utterances and the same WER."""

import csv
import gzip
import io
import json
import random
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import soundfile

import sonant
from sonant.audio import read_audio
from sonant.corpus import read_corpus
from sonant.corpus.untranscribed import list_recordings
from sonant.errors import CorpusError, SonantWarning

ROOT = Path(__file__).parents[2]
RATE = 16_000
# The demo corpus's first sentences, with the marks that trouble a table.
TEXTS = [
    '"Push green ball right',
    'push box up"',
    '"Move," red cup; one left… now',
]
ROWS = [
    {"id": f"7-1-{n}", "text": text, "speaker": "7", "offset": offset, "duration": duration}
    for n, (text, offset, duration) in enumerate(
        zip(TEXTS, (0.5, 3.25, 5.1), (2.083, 1.526, 2.492), strict=True)
    )
]
LONG_SECONDS = 7.592
CLIP, PART = "{id}.wav", "long/talk.wav"


def lines(template):
    return "".join(
        template.format(**row, end=round(row["offset"] + row["duration"], 3)) + "\n" for row in ROWS
    )


def json_lines(entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def sheet(separator, comma=False, path=PART, text=str, **dialect):
    rows = [["ID", " Audio ", "TEXT", "Speaker ID", "Offset (s)", "Duration"]]
    for row in ROWS:
        times = [str(row[key]).replace(".", ".,"[comma]) for key in ("offset", "duration")]
        rows.append([row["id"], path, text(row["text"]), row["speaker"], *times])
    csv.writer(out := io.StringIO(), delimiter=separator, **dialect).writerows(rows)
    return out.getvalue()


def recording(id, path, duration, channel=0):
    sources = [{"type": "file", "channels": [channel], "source": path}]
    return {"id": id, "sources": sources, "sampling_rate": RATE, "duration": duration}


def supervision(row, recording_id, start):
    kept = {key: row[key] for key in ("id", "text", "speaker", "duration")}
    return kept | {"recording_id": recording_id, "start": start, "channel": 0}


def cut(start, rows):
    parts = [supervision(row, "talk", row["offset"] - start) for row in rows]
    return {"id": f"c{start}", "start": start, "supervisions": parts, "recording": TALK}


TALK = recording("talk", PART, LONG_SECONDS)
SUPERVISIONS = json_lines(supervision(row, "talk", row["offset"]) for row in ROWS)
KALDI = {"text": lines("{id} {text}"), "utt2spk": lines("{id} {speaker}")}
SEGMENTED = KALDI | {"wav.scp": f"talk {PART}", "segments": lines("{id} talk {offset} {end}")}
COMMON_VOICE = "client_id\tpath\tsentence\tup_votes\tage\n" + lines("7\t{id}.wav\t{text}\t2\t")
TABLES = {
    "comma": sheet(",", lineterminator="\n"),
    "semicolon": sheet(";", comma=True),
    "tab": sheet("\t", comma=True),
    "bar": sheet("|"),
    "quoted decimal commas": sheet(",", comma=True),
    "all quoted": sheet(",", quoting=csv.QUOTE_ALL),
    "sep": "sep=;\r\n" + sheet(";"),
    "byte-order mark": "\ufeff" + sheet(","),
    "CR": sheet(",", lineterminator="\r"),
    "empty rows": sheet(";", lineterminator="\r\n;;;;;\r\n\r\n"),
    "title": 'Audio,,,,,\n"Made in May, 2024; v2",,,,,\n,,,,,\n' + sheet(","),
    "empty first column": "\t" + sheet("\t", lineterminator="\n\t"),
    "line breaks": sheet(",", text=lambda text: text.replace(" ", "\n", 2)),
    "line breaks and tabs": sheet("\t", text=lambda text: text.replace(" ", "\r\n", 2)),
    "Windows paths": sheet(",", path=".\\long\\talk.wav"),
    "start and end": "text\tstart\tend\tfile\n" + lines("{text}\t{offset}\t{end}\t" + PART),
}
# The first file of each is the one to name. Whole clips are copied to the folder after it.
FORMS = {
    "manifest": ({"a.jsonl": json_lines(row | {"audio": PART} for row in ROWS)}, None),
    "NeMo": ({"a.json": json_lines(row | {"audio_filepath": PART} for row in ROWS)}, None),
    **{name: ({"a.csv": content}, None) for name, content in TABLES.items()},
    "gzipped table": ({"a.tsv.gz": sheet("\t")}, None),
    "Common Voice": ({"train.tsv": COMMON_VOICE}, "clips"),
    "audio folder": (
        {"metadata.csv": "file_name,transcription\n" + "".join(
            f'data/{row["id"]}.wav,"{row["text"].replace(chr(34), 2 * chr(34))}"\n' for row in ROWS
        )},
        "data",
    ),
    "audio folder in JSON": (
        {"metadata.jsonl": json_lines(
            {"file_name": CLIP.format(**row), "transcription": row["text"]} for row in ROWS
        )},
        ".",
    ),
    "LJSpeech": ({"metadata.csv": lines("{id}|Not {id}|{text}")}, "wavs"),
    "LJSpeech in two columns": ({"metadata.csv": "\ufeff" + lines("{id}|{text}\r")}, "wavs"),
    "LJSpeech, titled": ({"metadata.csv": "sep=|\nMy talk\n||\n" + lines("{id}|{text}|")}, "."),
    "LibriSpeech": ({"7/1/7-1.trans.txt": lines("{id} {text}")}, "7/1"),
    "Kaldi": (KALDI | {"wav.scp": lines("{id}\twav/{id}.wav")}, "wav"),
    "Kaldi segments": (SEGMENTED, None),
    "Kaldi to the end": (
        SEGMENTED | {"segments": SEGMENTED["segments"].replace(str(LONG_SECONDS), "-1")}, None
    ),
    "Lhotse": ({"supervisions.jsonl": SUPERVISIONS, "recordings.json": json.dumps([TALK])}, None),
    "Lhotse clips": (
        {
            "x_recordings_dev.jsonl.gz": json_lines(
                recording(row["id"], CLIP.format(**row), row["duration"]) for row in ROWS
            ),
            "x_supervisions_dev.jsonl.gz": json_lines(supervision(x, x["id"], 0) for x in ROWS),
        },
        ".",
    ),
    "Lhotse cuts": ({"cuts.jsonl.gz": json_lines([cut(0.25, ROWS[:2]), cut(4, ROWS[1:])])}, None),
    ".txt": ({f"{row['id']}.txt": row["text"].replace(" ", "\r\n") for row in ROWS}, "."),
    ".lab": ({f"a/{row['id']}.lab": row["text"] for row in ROWS}, "a"),
    ".txt apart": ({f"txt/{row['id']}.TXT": row["text"] for row in ROWS}, "wav"),
}  # fmt: skip


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, bytes) else content.encode()
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


@pytest.fixture(scope="module")
def audio(tmp_path_factory):
    """A long recording, and its parts as files of their own."""
    folder, long = tmp_path_factory.mktemp("audio"), np.zeros(round(LONG_SECONDS * RATE))
    for n, row in enumerate(ROWS):
        clip = read_audio(ROOT / f"examples/demo-corpus/audio/test-00{n}.opus", RATE)
        part = long[round(row["offset"] * RATE) :][: round(row["duration"] * RATE)]
        part[: len(clip)] = clip[: len(part)]
        soundfile.write(folder / CLIP.format(**row), part, RATE)
    soundfile.write(folder / "talk.wav", long, RATE)
    return folder


@pytest.fixture(scope="module")
def corpora(audio, tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("corpus") for name in FORMS}
    for name, (files, clips) in FORMS.items():
        write(folders[name], files)
        for path in [f"{clips}/{CLIP}".format(**row) for row in ROWS] if clips else [PART]:
            (folders[name] / path).parent.mkdir(exist_ok=True)
            shutil.copy(audio / Path(path).name, folders[name] / path)
    return folders


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_utterances(audio, corpora, name):
    utterances, first = read_corpus(corpora[name]), next(iter(FORMS[name][0]))
    if not name.startswith("."):
        assert read_corpus(corpora[name] / first) == utterances
    assert [each.text for each in utterances] == TEXTS
    has_speakers = not name.startswith((".", "audio folder", "LJSpeech", "start"))
    for each, row in zip(utterances, ROWS, strict=True):
        assert row["id"] in each.id or each.id == f"{PART}@{row['offset']}"
        assert each.speaker == ("7" if has_speakers else None)
        assert each.duration in (None, row["duration"])
        samples = read_audio(each.audio, RATE, offset=each.offset, duration=each.duration)
        np.testing.assert_array_equal(samples, read_audio(audio / CLIP.format(**row), RATE))


def test_every_form_gives_the_same_word_error_rate(corpora):
    model = sonant.load(ROOT / "tests" / "store" / "format-1")
    results = [sonant.evaluate(folder, model) for folder in corpora.values()]
    [(wer, cer, words)] = {(each.wer, each.cer, each.words) for each in results}
    assert words == 13 and 0 < cer < wer < 1


def test_every_form_gives_the_same_language_model(corpora, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(TEXTS))
    expected = sonant.build_lm(tmp_path / "text.txt", tmp_path / "lm.arpa").path.read_bytes()
    write(tmp_path, {"table.txt": TABLES["title"], PART: b""})
    for source in (*corpora.values(), tmp_path / "table.txt"):
        assert sonant.build_lm(source, tmp_path / "lm.arpa").path.read_bytes() == expected, source


@pytest.mark.parametrize(
    "text",
    [
        "audio, text, speaker\nfile, sentence, word",
        "path;text\nyes;no",
        "a|b c\nd|e f",
        "listen to talk.mp3 | news\nmore words",
        "audio\nplay intro.mp3",
    ],
)
def test_prose_is_not_taken_for_a_table(tmp_path, text):
    (tmp_path / "text.txt").write_text(text)
    assert sonant.build_lm(tmp_path / "text.txt", tmp_path / "lm.arpa").sentences == 2


def test_a_table_that_is_taken_for_prose_gets_a_warning(tmp_path):
    (tmp_path / "text.txt").write_text("audio,text\na.wav,hello")
    with pytest.warns(SonantWarning, match=r"read as plain text.*\.csv"):
        assert sonant.build_lm(tmp_path / "text.txt", tmp_path / "lm.arpa").sentences == 2


def test_pretraining_takes_a_folder_or_what_a_listing_names(corpora, tmp_path):
    for name in ("LJSpeech", ".txt"):
        assert [(x.audio.stem, x.text) for x in list_recordings(corpora[name])] == [
            (row["id"], None) for row in ROWS
        ]
    write(tmp_path, SEGMENTED)
    listings = corpora["Lhotse cuts"] / "cuts.jsonl.gz", corpora["tab"] / "a.csv"
    for source in (tmp_path, corpora["Kaldi segments"], *listings):
        assert [(each.offset, each.text) for each in list_recordings(source)] == [
            (row["offset"], None) for row in ROWS
        ]


@pytest.mark.parametrize("name", ["semicolon", "LJSpeech", "Kaldi", "Lhotse", ".txt"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_with_the_fix(tmp_path, name, encoding):
    files = {file: text.replace("\\u2026", "…") for file, text in FORMS[name][0].items()}
    faulty = next(file for file, text in files.items() if "…" in text)
    write(tmp_path, files | {faulty: files[faulty].encode(encoding), "7-1-2.wav": b""})
    with pytest.raises(CorpusError, match=f"{faulty}.*as UTF-8"):
        read_corpus(tmp_path if name == ".txt" else tmp_path / faulty)


def test_random_edits_give_utterances_or_a_corpus_error(tmp_path):
    rng = random.Random(0)
    for index, (files, _) in enumerate(FORMS.values()):
        write(folder := tmp_path / str(index), {"7-1-0.wav": b""})
        for _ in range(10):
            content = bytearray(files[name := rng.choice(list(files))].encode())
            for _ in range(rng.randint(1, 4)):
                at = rng.randrange(len(content) + 1)
                content[at : at + rng.randrange(3)] = [rng.choice(b'{}[]",;|\t:\\/\n\0-e1. \xff')]
            write(folder, files | {name: bytes(content)})
            try:
                with warnings.catch_warnings(action="ignore", category=SonantWarning):
                    assert all(each.id and each.audio.is_absolute() for each in read_corpus(folder))
            except CorpusError as error:
                assert str(folder) in str(error)
