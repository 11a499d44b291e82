import gzip
import json
import random
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import soundfile

from sonant.corpus import read_corpus
from sonant.corpus.lines import MAX_LINE_CHARACTERS
from sonant.errors import CorpusError, SonantWarning
from sonant.records import Utterance

FIRST = '{"id": "7", "audio": "clips/a.wav", "text": "Été\u2028là", "speaker": "19"}'
SECOND = '{"audio": "long.mp3", "offset": 2.0, "duration": 1.5}'
CLEAN = f"{FIRST}\n{SECOND}\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="train.jsonl"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_corpus(tmp_path / name)

    return read


SPELLINGS = {
    "clean": CLEAN,
    "byte-order marks": f"\ufeff{FIRST}\n\ufeff{SECOND}\n",
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank lines": f"\n \n  {FIRST} \n\t\n{SECOND}",
    "keys": CLEAN.replace('"audio"', '"Audio"').replace('"text"', '" TEXT "'),
    "NeMo": CLEAN.replace('"audio"', '"audio_filepath"'),
    "backslashes": CLEAN.replace("clips/", ".\\\\clips\\\\"),
    "bare numbers": CLEAN.replace('"7"', "7").replace('"19"', "19").replace("2.0", "2"),
    "quoted numbers": CLEAN.replace("2.0", '"2.0"').replace("1.5", '" 15e-1"'),
    "unknown keys": CLEAN.replace("}", ', "words": [{"text": "x", "id": 1}], "gain": NaN}'),
    "nulls": CLEAN.replace("1.5", '1.5, "text": null, "id": "", "speaker": null'),
    "pandas": CLEAN.replace("1.5", '1.5, "text": NaN').replace('"19"', '"19", "offset": NaN'),
    "array": f"[{FIRST}, {SECOND}]",
    "indented array": json.dumps([json.loads(FIRST), json.loads(SECOND)], indent=2),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("name", ["train.jsonl", "train.txt"])
def test_every_spelling_gives_the_same_utterances(read, tmp_path, content, name):
    assert read(content, name) == [
        Utterance("7", tmp_path / "clips" / "a.wav", "Été\u2028là", "19"),
        Utterance("long.mp3@2.0", tmp_path / "long.mp3", duration=1.5, offset=2.0),
    ]


def test_paths_start_at_the_manifest_and_ids_do_not_depend_on_its_place(tmp_path, monkeypatch):
    (tmp_path / "lists").mkdir()
    lines = [json.dumps({"audio": audio}) for audio in ("a.wav", "/data/b.wav", "~/c.wav")]
    (tmp_path / "lists" / "train.jsonl").write_text("\n".join(lines))
    monkeypatch.chdir(tmp_path)
    assert [(each.id, each.audio) for each in read_corpus("lists/train.jsonl")] == [
        ("a.wav", tmp_path / "lists" / "a.wav"),
        ("/data/b.wav", Path("/data/b.wav")),
        ("~/c.wav", Path.home() / "c.wav"),
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems forbid some of these names")
@pytest.mark.parametrize("name", ["caf\udce9.wav", "a\tb.wav", "a\\b.wav", " a.wav"])
def test_a_file_is_found_under_its_real_name(read, tmp_path, name):
    (tmp_path / name).touch()
    [utterance] = read(json.dumps({"audio": name}))
    assert utterance.audio == tmp_path / name
    assert utterance.id == name.replace("\udce9", r"\udce9")


@pytest.mark.parametrize(
    ("fields", "times"),
    [
        ({"start": 1, "end": 2.5}, (1, 1.5)),
        ({"Start Time": "1", "stop": "2.5", "duration": 1.5}, (1, 1.5)),
        ({"start_ms": 1000, "end_ms": 2500}, (1, 1.5)),
        ({"begin": 1, "length": 1.5}, (1, 1.5)),
        ({"offset": 1, "end": 2.5}, (1, 1.5)),
        ({"offset": 1, "duration": 1.5, "start_ms": 1000, "end": 2.5}, (1, 1.5)),
        ({"offset": 0, "duration": 3, "start": 100.5, "end": 103.5}, (0, 3)),
        ({"offset": 1, "duration": 3, "start_time": "noon"}, (1, 3)),
        ({"from": 1, "to": 2.5}, (1, 1.5)),
        ({"start": 1}, (1, None)),
        ({"start": None, "end": 2}, (0, 2)),
        ({"start": None, "end": None}, (None, None)),
        ({"duration": 2, "duration_ms": 2001}, (None, 2)),
        ({"from": "+15550100", "to": "user2", "length": 40}, (None, None)),
    ],
)
def test_times_are_named_as_in_a_table(read, fields, times):
    [utterance] = read(json.dumps({"audio": "a.wav"} | fields))
    assert (utterance.offset, utterance.duration) == times


@pytest.mark.parametrize("value", ["0:12", "n/a", -1])
def test_a_time_that_is_not_in_seconds_is_refused_as_in_a_table(read, value):
    with pytest.raises(CorpusError, match=r"line 1: .Start_Time. is .*Give seconds"):
        read(json.dumps({"audio": "a.wav", "Start_Time": value, "end": 20}))


@pytest.mark.parametrize("value", ["2024-01-01T10:00:00", "1/2/2024 10:00"])
def test_a_time_that_is_a_date_is_named_and_selects_nothing(read, value):
    with pytest.warns(SonantWarning, match="line 1: the key 'Start_Time' is ignored"):
        [each] = read(json.dumps({"audio": "a.wav", "Start_Time": value, "end": 20, "duration": 3}))
    assert (each.offset, each.duration) == (None, 3)


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3"])
def test_a_clip_that_is_cut_already_is_read_whole(read, tmp_path, suffix):
    clip, talk = f"clip.{suffix}", f"talk.{suffix}"
    for name, seconds in {clip: 2, talk: 5}.items():
        soundfile.write(tmp_path / name, np.zeros(16_000 * seconds), 16_000)
    rows = [
        {"audio": clip, "begin_time": 2081.5, "end_time": 2083.5},
        {"audio": clip, "id": "early", "start": 0.5, "end": 2.5},
        {"audio": clip, "offset": 100, "duration": 2},
        {"audio": talk, "start": 1, "end": 3},
    ]
    assert [(e.id, e.offset, e.duration) for e in read("\n".join(map(json.dumps, rows)))] == [
        (clip, None, 2),
        ("early", None, 2),
        (f"{clip}@100.0", 100, 2),
        (f"{talk}@1.0", 1, 2),
    ]


def test_times_under_other_keys_get_one_warning(read):
    lines = [json.dumps({"file_name": name, "start_frame": 1}) for name in ("a.wav", "b.wav")]
    with pytest.warns(SonantWarning, match="line 1: the key 'start_frame' is ignored") as caught:
        assert [(x.offset, x.duration) for x in read("\n".join(lines))] == [(None, None)] * 2
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("fields", "audio", "text"),
    [
        ({"audio_filename": "a.wav", "normalized_text": "two"}, "a.wav", "two"),
        ({"audio_file": "a.wav", "text": "2", "normalized_text": "two"}, "a.wav", "2"),
        ({"audio": "a.wav", "text_filepath": "a.txt", "normalized_text": "x"}, "a.wav", "one two"),
        ({"audio": "a.wav", "text_filepath": "gone.txt", "text": ""}, "a.wav", ""),
        ({"audio_filepath": "x/b.wav", "audio_filename": "a.wav"}, "a.wav", None),
        ({"audio_filepath": "x/b.wav", "audio_filename": "b.wav"}, "x/b.wav", None),
    ],
)
def test_the_other_keys_of_nemo(read, tmp_path, fields, audio, text):
    (tmp_path / "x").mkdir()
    for name in ("a.wav", "x/b.wav", "a.txt"):
        (tmp_path / name).write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    assert read(json.dumps(fields)) == [Utterance(audio, tmp_path / audio, text)]


def test_numbers_and_empty_text_stay_as_written(read):
    [utterance] = read('{"id": 1.10, "audio": "a.wav", "text": "", "speaker": 0}')
    assert (utterance.id, utterance.text, utterance.speaker) == ("1.10", "", "0")


def test_repeated_ids_are_reported_and_made_unique(read):
    lines = [json.dumps({"id": id, "audio": "a.wav"}) for id in ("a", "a", "b", "a#2", "a")]
    with pytest.warns(SonantWarning, match=r"train\.jsonl repeats these ids: a\."):
        utterances = read("\n".join(lines))
    assert [utterance.id for utterance in utterances] == ["a", "a#3", "b", "a#2", "a#4"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"audio": "a.wav"', "not valid JSON"),
        ("{'audio': 'a.wav'}", "double quotes"),
        ('{"audio": "a.wav"} {"audio": "b.wav"}', "one whole object on each line"),
        ('["a.wav", "hello"]', "not an object"),
        ('{"path": "a.wav"}', "the keys are: 'path'"),
        ('{"audio": " "}', "missing or empty"),
        ('{"audio": {"path": "a.wav"}}', "must be a string"),
        ('{"audio": "a.wav", "text": ["a", "b"]}', "must be a string"),
        ('{"audio": "a.wav", "text": true}', "must be a string"),
        ('{"audio": "a.wav", "text": "a", "Text": "b"}', "given twice"),
        ('{"audio": "a.wav", "audio_filepath": "b.wav"}', "given twice"),
        ('{"audio": "a.wav", "duration": "1,5"}', "decimal point"),
        ('{"audio": "a.wav", "offset": -1}', "from 0 up"),
        ('{"audio": "a.wav", "duration": Infinity}', "from 0 up"),
        ('{"audio": "a.wav", "end": 2}', "gives ends"),
        ('{"audio": "a.wav", "start": 2, "end": 1}', "it ends at 1 s"),
        ('{"audio": "a.wav", "onset": 1, "offset": 3, "duration": 2}', "could both be"),
        ('{"audio": "a.wav", "End_Time": 2}', "'End_Time' gives ends"),
        ('{"audio": "a.wav", "onset": 1, "offset": 2}', "could both be"),
        ('{"audio": "a.wav", "start": 0, "end": 48000, "duration": 3}', "all three in seconds"),
        ('{"audio": "a.wav", "text_filepath": "gone.txt"}', "no such text file"),
        ('{"audio": "a.wav", "text_filepath": "."}', "no such text file"),
        ('{"audio": "a.wav", "channel_selector": "loudest"}', "channel_selector"),
        (r'{"audio": "clips\a.wav"}', "forward slashes"),
        (r'{"audio": "clips\take.wav"}', "forward slashes"),
        (r'{"audio": "C:\\clips\\a.wav"}', "Windows"),
        ('{"audio": "s3://bucket/a.wav"}', "is a URL"),
        (r'{"audio": "a.wav", "text": "\ud83d"}', "surrogate"),
        pytest.param('{"a": ' * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(read, line, cause):
    with pytest.raises(CorpusError, match=rf"train\.jsonl, line 3: .*{cause}"):
        read(f"{FIRST}\n\n{line}\n{SECOND}\n")


def test_faults_in_an_array_are_located(read):
    with pytest.raises(CorpusError, match='entry 2: no "audio"'):
        read(f"[{FIRST}, {{}}]")
    with pytest.raises(CorpusError, match="line 4: not valid JSON"):
        read(f"[\n\n{FIRST}\n{SECOND}\n]")


def test_what_is_too_long_is_refused(read):
    with pytest.raises(CorpusError, match="line 2: longer than"):
        read(f"{FIRST}\n{'x' * (MAX_LINE_CHARACTERS + 1)}")
    with pytest.raises(CorpusError, match="Turn it into JSON Lines"):
        read("[" + f'"{"x" * (MAX_LINE_CHARACTERS // 2)}",\n' * 3)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("text", ["été", "à"])
def test_other_encodings_are_refused_with_the_fix(read, encoding, text):
    with pytest.raises(CorpusError, match=r"train\.jsonl.*as UTF-8"):
        read(f'{{"audio": "a.wav", "text": "{text}"}}'.encode(encoding))


@pytest.mark.parametrize("content", ["", "\n \n", "[]"])
def test_an_empty_manifest_is_refused(read, content):
    with pytest.raises(CorpusError, match="lists no utterances"):
        read(content)


def test_what_is_not_a_corpus_is_told_the_forms(read, tmp_path):
    with pytest.raises(CorpusError, match=r"absent\.jsonl: no such file"):
        read_corpus(tmp_path / "absent.jsonl")
    with pytest.raises(CorpusError, match=r"known form.*JSON Lines.*LibriSpeech"):
        read_corpus(tmp_path)
    with pytest.raises(CorpusError, match="known form"):
        read("audio, text, and video\nare what we keep.", "notes.txt")
    with pytest.raises(CorpusError, match="Save its sheet as CSV"):
        read(b"PK\3\4", "train.xlsx")


def test_gzip_is_read_unless_it_is_damaged_or_a_bomb(read):
    packed = gzip.compress(CLEAN.encode())
    assert read(packed, "train.gz") == read(CLEAN)
    for damaged in (packed[:-9], packed[:20] + bytes(20) + packed[40:]):
        with pytest.raises(CorpusError, match=r"train\.jsonl\.gz is a damaged gzip file"):
            read(damaged, "train.jsonl.gz")
    with pytest.raises(CorpusError, match="unpacks to more than 200 times its size"):
        read(packed + gzip.compress(b" " * 4_000_000), "train.jsonl.gz")


def test_other_keys_do_not_make_a_manifest_another_form(read, tmp_path):
    line = '{"id": "a", "audio": "a.wav", "recording_id": "r", "file_name": "b", "sentence": "c"}'
    assert read(line) == [Utterance("a", tmp_path / "a.wav")]


def test_a_folder_of_manifests_lists_them(read, tmp_path):
    read(CLEAN, "train.jsonl")
    read(CLEAN, "test.json")
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(CorpusError, match=r"holds manifests: test\.json, train\.jsonl\. Name"):
        read_corpus(tmp_path)


def test_random_edits_give_utterances_or_a_corpus_error(read):
    rng = random.Random(0)
    for _ in range(500):
        content = bytearray(rng.choice(list(SPELLINGS.values())).encode())
        for _ in range(2):
            content[rng.randrange(len(content))] = rng.choice(b'{}[]",:\\\n\0-e1 \xff')
        try:
            with warnings.catch_warnings(action="ignore", category=SonantWarning):
                assert all(each.id and each.audio.is_absolute() for each in read(bytes(content)))
        except CorpusError as error:
            assert "train.jsonl" in str(error)


def test_a_manifest_as_nemo_writes_it(data):
    folder = data / "corpus-formats" / "nemo"
    audio = "data/an4/wav/an4test_clstk/fcaw/an406-fcaw-b.wav"
    assert read_corpus(folder / "an4_test_manifest.json")[0] == Utterance(
        audio, folder / audio, "rubout g m e f three nine", duration=4.0
    )
